"""What one move alone does to the heads, measured on a few samples from the cached input of its first layer."""

import math
from collections.abc import Mapping, Sequence
from functools import cache

from pfa_onnx.plan import Key
from pfa_onnx.quality import Reference
from pfa_onnx.runtime import RunError
from pfa_onnx.subject import Subject
from pfa_onnx.walk import Program, Swaps, Walk

SHARED_SPANS = 8  # the graph after a move runs in sessions that all probes share


def probe(subject: Subject, references: Sequence[Reference], moves: Mapping[Key, Swaps]) -> dict[Key, float]:
    """The share of the heads' variance that each move loses, averaged over the references."""
    stages = subject.stages
    spans = stages.spans(0, stages.count, lambda stage: SHARED_SPANS / stages.count)
    small = sum(map(stages.weight_bytes, range(stages.count))) < subject.memory / 4
    shared = cache(stages.program) if small else stages.program
    places = [(reference, index) for reference in references for index in range(len(reference.batches))]
    walk = Walk(stages, [reference.batches[index] for reference, index in places])
    reach = {key: [stages.of_layer[name] for name in swaps] for key, swaps in moves.items()}

    def error(key: Key) -> float:
        first, last = min(reach[key]), max(reach[key])
        walk.advance(first, len(places))
        states = [walk.state(place) for place in range(len(places))]
        rest = [span for span in spans if span.start > last]
        own = stages.spans(first, rest[0].start if rest else stages.count)
        try:
            for span in (*own, *rest):
                program: Program = shared(span) if span in rest else stages.program(span, moves[key])
                states = list(subject.runtime.map(program, states))
        except RunError as failure:  # such as a length that the model computes, and that now makes no sense
            if failure.out_of_memory:
                raise
            return math.inf
        return sum(reference.error(index, state) for (reference, index), state in zip(places, states)) / len(references)

    return {key: error(key) for key in subject.progress(sorted(moves, key=lambda key: min(reach[key])), "Probing")}
