"""The model under study, with all that is known of it before any statistics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from math import prod

import numpy as np

from pfa_onnx.channels import Channels, Group
from pfa_onnx.graph import Charge, Graph, Layer, charges
from pfa_onnx.progress import Progress
from pfa_onnx.quality import MOST_QUANTITIES, Feedback, Focus, Head, find_focus, last_layers, reordered
from pfa_onnx.runtime import MOST_WORKERS, Runtime
from pfa_onnx.samples import Batch, Samples
from pfa_onnx.walk import Stages

BATCH_BYTES = 2**27  # all layers' inputs together
LARGEST_CPU_BATCH = 16
CACHE_BYTES = 2**18  # a batch may be larger if it stays this small, as calls then cost more than arithmetic


@dataclass(frozen=True, eq=False)
class Subject:
    graph: Graph
    traced_samples: int  # in the traced run
    layers: dict[str, Layer]
    channels: Channels
    heads: list[Head]
    feedback: Feedback
    runtime: Runtime
    memory: int
    seed: int
    progress: Progress
    largest_batch: int = 64

    @cached_property
    def stages(self) -> Stages:
        return Stages(self.graph, list(self.layers.values()), [head.tensor for head in self.heads], self.runtime)

    @cached_property
    def charges(self) -> list[Charge]:
        return charges(self.graph, self.traced_samples)

    @cached_property
    def focus(self) -> Focus:
        return find_focus(self.graph, self.heads, self.traced_samples, self.runtime)

    @cached_property
    def reordered(self) -> set[str]:
        return reordered(self.graph, self.layers.values())

    @cached_property
    def own_units(self) -> dict[str, np.ndarray]:
        """The last layers whose filters are judged each in its own units, with the share of each that counts."""
        writers = {layer.output: layer for layer in self.layers.values() if layer.output is not None}
        found = {}
        for head in self.heads:
            for tensor in (
                last_layers(self.graph, head.tensor, writers) if head.kind == "values" and not head.use else ()
            ):
                layer = writers[tensor]
                if layer.out_channels <= MOST_QUANTITIES:
                    own = tensor == head.tensor and len(head.added) == layer.out_channels
                    found[layer.name] = np.array(head.added) if own else np.ones(layer.out_channels)
        return found

    @cached_property
    def groups(self) -> dict[str, Group]:
        return {group.key: group for group in self.channels.groups}

    @cached_property
    def groups_read(self) -> dict[str, list[Group]]:
        return self._by_layer("reads")

    @cached_property
    def groups_written(self) -> dict[str, list[Group]]:
        return self._by_layer("writes")

    def _by_layer(self, role: str) -> dict[str, list[Group]]:
        found: dict[str, list[Group]] = {name: [] for name in self.layers}
        for group in self.channels.groups:
            for name in getattr(group, role):
                found[name].append(group)
        return found

    def lost_inputs(self, layer: Layer, removed: Mapping[str, np.ndarray]) -> np.ndarray:
        """A mask of the channels that go with the `removed` units of each group."""
        return _lost(layer.in_channels, {g.key: g.reads[layer.name] for g in self.groups_read[layer.name]}, removed)

    def lost_outputs(self, layer: Layer, removed: Mapping[str, np.ndarray]) -> np.ndarray:
        return _lost(
            layer.out_channels, {g.key: g.writes[layer.name] for g in self.groups_written[layer.name]}, removed
        )

    def positions(self, tensor: str, channels: int) -> float:
        """Rows per sample."""
        return max(1, prod(self.graph.tensors[tensor].shape)) / channels / self.traced_samples

    def rows_per_sample(self, layer: Layer) -> float:
        if layer.output is None:
            return self.positions(layer.input, layer.in_channels)
        return self.positions(layer.output, layer.out_channels)

    @cached_property
    def batch_size(self) -> int:
        per_sample = sum(4 * self.positions(layer.input, 1) for layer in self.layers.values())
        fitting = min(BATCH_BYTES, self.memory // 8) / max(per_sample, 1)
        wanted = (
            min(fitting, max(LARGEST_CPU_BATCH, CACHE_BYTES / max(per_sample, 1)))
            if self.runtime.device == "cpu"
            else 4 * fitting
        )
        return int(np.clip(2 ** np.round(np.log2(wanted)), 1, self.largest_batch))

    def batches(self, samples: Samples) -> list[Batch]:
        """At least a few, so that they can run side by side. The number of threads must not change the result."""
        return samples.batches(min(self.batch_size, -(-len(samples) // MOST_WORKERS)))

    def samples_that_fit(self, stage: int, room: float) -> float:
        """How many samples' states fit in `room` bytes, at `stage` and all the way from there."""
        return room * self.traced_samples / max(1, self._largest_state_from[stage])

    @cached_property
    def _largest_state_from(self) -> list[int]:
        sizes = [self.stages.state_bytes(stage) for stage in range(self.stages.count)]
        return list(accumulate(reversed(sizes), max))[::-1]


def _lost(width: int, channels: Mapping[str, np.ndarray], removed: Mapping[str, np.ndarray]) -> np.ndarray:
    lost = np.zeros(width, bool)
    for key in channels.keys() & removed.keys():
        lost[channels[key][removed[key]]] = True
    return lost


def interleaved(sets: Sequence[Sequence[Batch]]) -> list[Batch]:
    """In turns by their samples, so that the first batches hold as much of each set."""
    starts = [
        (start, batch) for each in sets for start, batch in zip(accumulate((b.count for b in each), initial=0), each)
    ]
    return [batch for _, batch in sorted(starts, key=lambda pair: pair[0])]


def batches_holding(batches: Sequence[Batch], samples: float) -> int:
    """How many of the first batches it takes to hold `samples`, or all of them."""
    return min(len(batches), int(np.searchsorted(np.cumsum([batch.count for batch in batches]), samples)) + 1)
