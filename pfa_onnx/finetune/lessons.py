"""The batches that training sees: shuffled again for each pass, and shifted if they are images."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import numpy as np

from pfa_onnx.graph import Feed, Graph
from pfa_onnx.samples import Batch, Samples

LARGE_STEP, USUAL_STEP = 64, 16  # samples
SMALL_ACTIVATIONS = 6 * 2**20  # bytes a sample, below which a large step costs little
ACTIVATION_BUDGET = 2 * 2**30
SHIFT = 1 / 8  # of an image's shorter side, at most


@dataclass(frozen=True)
class Lesson:
    feed: Feed
    mask: np.ndarray | None
    labels: np.ndarray | None  # one for each sample of the feed, fillers too

    @staticmethod
    def of(batch: Batch) -> "Lesson":
        labels = batch.labels
        if labels is None or labels.ndim != 1 or labels.dtype.kind not in "iu":  # not one class for each sample
            return Lesson(batch.feed(), batch.mask(), None)
        return Lesson(batch.feed(), batch.mask(), np.resize(labels, batch.width))


def batch_size(graph: Graph, samples: Samples) -> int:
    """Samples in a step. The traced activations tell how much memory each needs for the backward pass."""
    traced = [graph.tensors[name] for node in graph.nodes for name in node.output if name in graph.tensors]
    per_value = 4 * sum(prod(t.shape) for t in traced) / sum(prod(graph.tensors[name].shape) for name in graph.inputs)
    batches = samples[:USUAL_STEP].batches(1)
    per_sample = per_value * max(sum(array.size for array in b.feed().values()) / b.width for b in batches)
    if per_sample <= SMALL_ACTIVATIONS:
        return LARGE_STEP
    return int(np.clip(ACTIVATION_BUDGET // per_sample, 1, USUAL_STEP))


def endless(samples: Samples, size: int, seed: int) -> Iterator[list[Lesson]]:
    """The lessons of one step after another. There are several where the model's batch is fixed, or shapes differ."""
    random = np.random.default_rng(seed)
    size = min(size, len(samples))
    images = {slot.input.name: slot.channel_axis for slot in samples.table.slots if slot.channel_axis is not None}
    while True:
        order = random.permutation(len(samples))
        for start in range(0, len(order) - size + 1, size):
            lessons = [Lesson.of(batch) for batch in samples[order[start : start + size]].batches(size)]
            for lesson in lessons:
                # Two images, or an image and coordinates in it, would no longer match.
                if len(lesson.feed) == 1 and images:
                    ((name, channel_axis),) = images.items()
                    lesson.feed[name] = shifted(lesson.feed[name], channel_axis, random)
            yield lessons


def shifted(images: np.ndarray, channel_axis: int, random: np.random.Generator) -> np.ndarray:
    """Each image moved by a few pixels, with its edge repeated. A flip would change what text and digits say."""
    each = np.moveaxis(images.reshape(-1, *images.shape[-3:]), 1 + channel_axis, 1)
    height, width = each.shape[2:]
    reach = int(SHIFT * min(height, width))
    padded = np.pad(each, [(0, 0), (0, 0), (reach, reach), (reach, reach)], "edge")
    corners = random.integers(2 * reach + 1, size=(len(each), 2))
    moved = np.stack([image[:, top : top + height, left : left + width] for image, (top, left) in zip(padded, corners)])
    return np.moveaxis(moved, 1, 1 + channel_axis).reshape(images.shape)
