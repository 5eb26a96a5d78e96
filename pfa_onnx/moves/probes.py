"""What one move alone does to the heads, measured on a few samples from the cached input of its first layer."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import chain

from pfa_onnx.plan import Key
from pfa_onnx.quality import Reference
from pfa_onnx.runtime import RunError
from pfa_onnx.subject import Subject
from pfa_onnx.walk import Program, State, Swaps, Walk

SHARED_SPANS = 8  # the graph after a move runs in sessions that all probes share


def probe(subject: Subject, references: Sequence[Reference], moves: Mapping[Key, Swaps]) -> dict[Key, float]:
    """The share of the heads' variance that each move loses, averaged over the references."""
    return dict(subject.progress(_Probes(subject, references, moves).errors(), "Probing", len(moves)))


class _Probes:
    def __init__(self, subject: Subject, references: Sequence[Reference], moves: Mapping[Key, Swaps]) -> None:
        self._subject, self._stages, self._references, self._moves = subject, subject.stages, references, moves
        self._places = [(reference, index) for reference in references for index in range(len(reference.batches))]
        batches = [reference.batches[index] for reference, index in self._places]
        self._walk = Walk(self._stages, batches)
        self._spans = self._stages.spans(0, self._stages.count, lambda stage: SHARED_SPANS / self._stages.count)
        self._reach = {key: sorted(self._stages.of_layer[name] for name in swaps) for key, swaps in moves.items()}
        # A small model stays loaded. A large one is loaded a span at a time, for as many probes as memory holds.
        room = subject.memory / 4
        small = sum(map(self._stages.weight_bytes, range(self._stages.count))) < room
        self._shared = cache(self._stages.program) if small else self._stages.program
        fitting = subject.samples_that_fit(0, room / 2) / sum(batch.width for batch in batches)
        self._together = 1 if small else max(1, int(fitting))

    def errors(self) -> Iterator[tuple[Key, float]]:
        keys = sorted(self._moves, key=lambda key: self._reach[key][0])
        for start in range(0, len(keys), self._together):
            yield from self._flight(keys[start : start + self._together])

    def _flight(self, keys: Sequence[Key]) -> Iterator[tuple[Key, float]]:
        waiting: dict[int, list[tuple[Key, list[State] | None]]] = {}  # by the stage that they have reached
        for span in self._spans:
            arrived = waiting.pop(span.start, [])
            program = self._shared(span) if arrived else dict
            passed = ((key, span.stop, self._run(program, states)) for key, states in arrived)
            started = (self._start(key) for key in keys if self._reach[key][0] in span)
            for key, stage, states in chain(passed, started):
                if stage < self._stages.count:
                    waiting.setdefault(stage, []).append((key, states))
                else:
                    yield key, self._error(states)

    def _start(self, key: Key) -> tuple[Key, int, list[State] | None]:
        """Through the move's own layers, and on to the next shared span."""
        first, stop = self._reach[key][0], next(span.stop for span in self._spans if self._reach[key][-1] in span)
        self._walk.advance(first, len(self._places))
        states: list[State] | None = [self._walk.state(place) for place in range(len(self._places))]
        for span in self._stages.spans(first, stop):
            states = self._run(self._stages.program(span, self._moves[key]), states)
        return key, stop, states

    def _run(self, program: Program, states: list[State] | None) -> list[State] | None:
        """None once the model fails, as when a length that it computes no longer makes sense."""
        try:
            return None if states is None else list(self._subject.runtime.map(program, states))
        except RunError as failure:
            if failure.out_of_memory:
                raise
            return None

    def _error(self, states: list[State] | None) -> float:
        if states is None:
            return math.inf
        errors = (reference.error(index, state) for (reference, index), state in zip(self._places, states))
        return sum(errors) / len(self._references)
