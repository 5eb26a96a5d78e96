"""The batches that training sees: shuffled again for each pass, and varied if they are images."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from math import prod

import numpy as np

from pfa_onnx.finetune.augment import SHIFTS, Classifier, bearable_shift, mirrorable, mirrored, shifted
from pfa_onnx.graph import Feed, Graph
from pfa_onnx.samples import Batch, Samples

LARGE_STEP, USUAL_STEP = 64, 16  # samples
SMALL_ACTIVATIONS = 6 * 2**20  # bytes a sample, below which a large step costs little
ACTIVATION_BUDGET = 2 * 2**30
SHIFT_TRIALS = 64  # samples


@dataclass(frozen=True)
class Lesson:
    feed: Feed
    mask: np.ndarray | None
    labels: np.ndarray | None  # one for each sample of the feed, fillers too

    @staticmethod
    def of(batch: Batch) -> Lesson:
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


def endless(samples: Samples, size: int, seed: int, classify: Classifier | None = None) -> Iterator[list[Lesson]]:
    """The lessons of one step after another. There are several where the model's batch is fixed, or shapes differ.

    `classify` limits the shifts, and finds the images that may be mirrored. That takes two passes, so it waits until
    every sample has been seen: a run that never repeats one has no use for mirrors.
    """
    random, size = np.random.default_rng(seed), min(size, len(samples))
    slot, *others = samples.table.slots
    # Two images, or an image and coordinates in it, would no longer match.
    channel_axis = None if others else slot.channel_axis
    shift, symmetric = SHIFTS[0], np.zeros(0, int)
    if classify and channel_axis is not None:
        shift = bearable_shift(samples[:SHIFT_TRIALS].batches(size), channel_axis, classify, random)

    def varied(batch: Batch) -> Lesson:
        lesson, name = Lesson.of(batch), slot.input.name
        if channel_axis is not None:
            if (chosen := np.isin(batch.rows, symmetric) & (random.random(batch.width) < 0.5)).any():
                lesson.feed[name] = mirrored(lesson.feed[name], channel_axis, chosen)
            lesson.feed[name] = shifted(lesson.feed[name], channel_axis, shift, random)
        return lesson

    for lap in count():
        if lap == 1 and classify and channel_axis is not None and not slot.batch_axis:
            symmetric = mirrorable(samples.batches(size), channel_axis, classify)
        order = random.permutation(len(samples))
        for start in range(0, len(order) - size + 1, size):
            yield [varied(batch) for batch in samples[order[start : start + size]].batches(size)]
