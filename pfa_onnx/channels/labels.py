"""Label arrays, and the numpy that keeps them small.

An entry of a tensor is deleted exactly when its label is. A label array has its tensor's rank, and each of its lengths
divides the tensor's: a label stands for a run of equal entries, and a length of 1 for the whole axis.
"""

from collections.abc import Sequence
from math import gcd, lcm, prod

import numpy as np

Labels = np.ndarray
Shape = tuple[int, ...]
Segment = tuple[slice, slice]


def varying(labels: Labels) -> list[int]:
    return [axis for axis, length in enumerate(labels.shape) if length > 1]


def first(labels: Labels, axes: Sequence[int]) -> Labels:
    """The first slice along each of `axes`, which stay as axes of length 1."""
    return labels[tuple(slice(1 if axis in axes else None) for axis in range(labels.ndim))]


def collapse(labels: Labels) -> Labels:
    """The same labels, with length 1 along every axis on which they do not change."""
    for axis in varying(labels):
        head = first(labels, [axis])
        if (labels == head).all():
            labels = head.copy()
    return labels


def stretch(labels: Labels, axis: int, length: int) -> Labels:
    """The same labels, spelled out to `length` along `axis`."""
    return labels if labels.shape[axis] == length else np.repeat(labels, length // labels.shape[axis], axis)


def conform(arrays: Sequence[Labels], skip: int | None = None) -> list[Labels]:
    """Label arrays of one rank, stretched to equal lengths along every axis but `skip`."""
    result = list(arrays)
    for axis, lengths in enumerate(zip(*(labels.shape for labels in arrays))):
        if axis != skip and min(lengths) != max(lengths):
            result = [stretch(labels, axis, lcm(*lengths)) for labels in result]
    return result


def lying_along(vector: Labels, axis: int, rank: int) -> Labels:
    return vector.reshape([-1 if index == axis % rank else 1 for index in range(rank)])


def segments(sources: Sequence[Shape], targets: Sequence[Shape]) -> list[Segment]:
    """Split a reshape into runs of axes that hold the same elements before and after, in each of the traced runs."""
    ends = {tuple(prod(shape[:end]) for shape in targets): end for end in range(len(targets[0]) + 1)}
    meetings = {tuple(prod(shape[:end]) for shape in sources): end for end in range(len(sources[0]) + 1)}
    borders = [(0, 0), *((end, ends[sizes]) for sizes, end in meetings.items() if sizes in ends)]
    return [(slice(a, c), slice(b, d)) for (a, b), (c, d) in zip(borders, borders[1:])]  # noqa: RUF007


def reshape(labels: Labels, source: Shape, target: Shape, parts: Sequence[Segment], limit: int) -> Labels | None:
    """The labels of a tensor reshaped from `source` to `target`, or None if they would number more than `limit`."""
    before, after = list(labels.shape), [1] * len(target)
    for old, new in parts:
        changing = [axis for axis in varying(labels) if old.start <= axis < old.stop]
        if not changing:
            continue
        # The elements that follow the last change of label are one run, which need not be spelled out.
        last = changing[-1]
        run = prod(source[last : old.stop]) // labels.shape[last]
        before[old.start : last] = source[old.start : last]
        after[new] = target[new]
        for axis in reversed(range(new.start, new.stop)):
            shared = gcd(run, after[axis])
            after[axis] //= shared
            run //= shared
            if after[axis] > 1:
                break
        before[last] *= run
    if prod(before) > limit:
        return None
    for axis, length in enumerate(before):
        labels = stretch(labels, axis, length)
    return collapse(labels.reshape(after))
