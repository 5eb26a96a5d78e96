"""Run the uncut graph a stretch at a time, on cached activations, with some layers' weights swapped.

A removed input is a zero column and a factorised layer is the product of its factors, so no shape ever changes here.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from itertools import accumulate, groupby
from math import prod
from typing import Any

from pfa_onnx.graph import Graph, Layer, Model, Weights, fragments
from pfa_onnx.runtime import Runtime
from pfa_onnx.samples import Batch

State = dict[str, Any]
Program = Callable[[State], State]
Swaps = Mapping[str, Callable[[], Weights]]  # by layer name; fetched when needed, as they may be on disk

MOST_WEIGHT_BYTES = 2**28  # in one session


class Stages:
    """The graph in stages. Each layer that mixes channels starts one, and every other node runs as early as it can.

    A state is the tensors that are alive where a stage starts. After the last stage, those are the `ends`.
    """

    def __init__(self, graph: Graph, layers: Sequence[Layer], ends: Iterable[str], runtime: Runtime) -> None:
        self.graph, self.runtime = graph, runtime
        self.layers = dict(enumerate((layer for layer in layers if not layer.depthwise), start=1))
        self.of_layer = {layer.name: stage for stage, layer in self.layers.items()}
        self.count = len(self.layers) + 1
        self.of_tensor = dict.fromkeys(graph.inputs, 0)
        last_use: dict[str, int] = {}
        for node in graph.nodes:
            reads = [name for name in graph.reads(node) if name in self.of_tensor]
            stage = self.of_layer.get(node.output[0]) or max((self.of_tensor[name] for name in reads), default=0)
            self.of_tensor.update(dict.fromkeys(filter(None, node.output), stage))
            last_use.update({name: max(stage, last_use.get(name, 0)) for name in reads})
        for stage, layer in self.layers.items():
            last_use[layer.input] = max(stage, last_use.get(layer.input, 0))
        last_use.update(dict.fromkeys(ends, self.count))
        self.alive: list[list[str]] = [list(graph.inputs)] + [[] for _ in range(self.count)]
        for name, last in last_use.items():
            for stage in range(self.of_tensor.get(name, self.count) + 1, last + 1):
                self.alive[stage].append(name)

    def state_bytes(self, stage: int) -> int:
        """In the traced run."""
        traced = (self.graph.tensors[name] for name in self.alive[stage] if name in self.graph.tensors)
        return sum(prod(tensor.shape) * tensor.dtype.itemsize for tensor in traced)

    def weight_bytes(self, stage: int) -> int:
        layer = self.layers.get(stage)
        return 4 * layer.out_channels * layer.patch_width // layer.groups if layer else 0

    def spans(self, start: int, stop: int, load: Callable[[int], float] = lambda stage: 0) -> list[range]:
        """The stages in runs that each fit one session, and whose `load` adds up to about 1."""
        stages = range(start, stop)
        loads = accumulate(max(load(stage), self.weight_bytes(stage) / MOST_WEIGHT_BYTES) for stage in stages)
        runs = (list(run) for _, run in groupby(zip(stages, loads), key=lambda pair: int(pair[1])))
        return [range(run[0][0], run[-1][0] + 1) for run in runs]

    def part(self, span: range, outputs: Sequence[str], swaps: Swaps | None = None) -> Model:
        swapped = {}
        for stage in span:
            if swaps and (layer := self.layers.get(stage)) and layer.name in swaps:
                swapped.update(fragments(self.graph, layer, swaps[layer.name]()))
        return self.graph.part(self.alive[span.start], outputs, swapped)

    def program(self, span: range, swaps: Swaps | None = None) -> Program:
        """From the state at the start of `span` to the one after it."""
        before, after = set(self.alive[span.start]), self.alive[span.stop]
        passed, computed = [name for name in after if name in before], [name for name in after if name not in before]
        if not computed:
            return lambda state: {name: state[name] for name in passed}
        part = self.part(span, computed, swaps)
        session = self.runtime.open(part.proto, part.folder)

        def run(state: State) -> State:
            # Copies, because a result would keep all of its session's memory alive.
            return {name: state[name] for name in passed} | deepcopy(session(state))

        return run


class Walk:
    """Batches on their way through the stages. Each runs every stage once, and need not set out with the others."""

    def __init__(self, stages: Stages, batches: Sequence[Batch], swaps: Swaps | None = None) -> None:
        self._stages, self._batches, self._swaps = stages, batches, swaps
        self._reached = [0] * len(batches)
        self._states: dict[int, State] = {}

    def state(self, batch: int) -> State:
        return self._states[batch] if batch in self._states else self._batches[batch].feed()

    def advance(self, stage: int, count: int) -> None:
        """Bring the first `count` batches to the start of `stage`."""
        for start in sorted(set(self._reached[:count]), reverse=True):  # those ahead first: they give back memory
            behind = [batch for batch in range(count) if self._reached[batch] == start]
            for span in self._stages.spans(start, stage):
                self._run(self._stages.program(span, self._swaps), behind)
        self._reached[:count] = [stage] * count

    def _run(self, program: Program, batches: Sequence[int]) -> None:
        for batch, state in zip(batches, self._stages.runtime.map(lambda batch: program(self.state(batch)), batches)):
            self._states[batch] = state
