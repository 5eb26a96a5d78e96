"""Find a second feed that the model accepts, with another size on every dynamic axis."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from pfa_onnx.graph.running import Feed
from pfa_onnx.samples import Input

R = TypeVar("R")
Axis = tuple[str, int]

STRIDE = 64  # a change of this much survives a network's downsampling, and keeps a picture divisible by it


def second_run(
    inputs: Sequence[Input], feeds: Sequence[Feed], attempt: Callable[[Feed], R | None]
) -> tuple[Feed, R] | None:
    """The feed with the most axes changed for which `attempt` gives a result, and that result."""
    sizes = _dynamic_sizes(inputs, feeds[0])
    together = defaultdict(list)  # axes of one size are often bound to one another, whatever their names
    for axis, size in sizes.items():
        together[size].append(axis)
    tried: dict[tuple[object, ...], R | None] = {}
    best: tuple[Feed, R] | None = None

    def accepts(source: Feed, wanted: Mapping[Axis, int]) -> bool:
        nonlocal best
        feed = _resized(source, sizes | dict(wanted))
        key = (id(source), *(array.shape for array in feed.values()))
        if key in tried or (result := attempt(feed)) is None:
            tried[key] = None
            return False
        best = feed, result
        return True

    options = {size: _other_sizes(size, any(index == 0 for _, index in axes)) for size, axes in together.items()}
    usual = {axis: options[size][0] for axis, size in sizes.items()}
    real = _dynamic_sizes(inputs, feeds[-1])
    if real.keys() == sizes.keys():
        changed = {axis: size for axis, size in real.items() if size not in (1, sizes[axis])}
        if (sizes or len(feeds) > 1) and accepts(feeds[-1], usual | changed):
            return best
    # Doubling keeps sums right, as in a mask that covers both past and new tokens.
    if not sizes or accepts(feeds[0], usual) or accepts(feeds[0], {axis: 2 * size for axis, size in sizes.items()}):
        return best

    settled: dict[Axis, int] = {}

    def settle(axes: Sequence[Axis], size: int) -> bool:
        for other in options[size]:
            if accepts(feeds[0], settled | dict.fromkeys(axes, other)):
                settled.update(dict.fromkeys(axes, other))
                return True
        return False

    for size, axes in together.items():
        if not settle(axes, size):
            for index in dict.fromkeys(index for _, index in axes):
                settle([axis for axis in axes if axis[1] == index], size)
    return best


def _dynamic_sizes(inputs: Sequence[Input], feed: Feed) -> dict[Axis, int]:
    return {
        (value.name, index): size
        for value in inputs
        for index, size in enumerate(feed[value.name].shape)
        if value.shape is None or not isinstance(value.shape[index], int)
    }


def _other_sizes(size: int, leads: bool) -> list[int]:
    """Sizes to try, best first. A short leading axis is a batch, and any change to it shows."""
    if size == 1:
        return [3, 2]
    if leads and size < STRIDE:
        return [size + 1, 2 * size]
    near = size - STRIDE if 2 * STRIDE <= size <= 16 * STRIDE else size + STRIDE
    sizes = [near, 2 * size, size // 2, size + STRIDE // 2, size + 1, size - 1]
    return [other for other in dict.fromkeys(sizes[1:] if size > 16 * STRIDE else sizes) if other > 1]


def _resized(feed: Feed, sizes: Mapping[Axis, int]) -> Feed:
    """Cropped or repeated, so that tokens and masks stay valid."""
    feed = dict(feed)
    for (name, axis), size in sizes.items():
        array = feed[name]
        if array.shape[axis] == 0:
            feed[name] = np.zeros((*array.shape[:axis], size, *array.shape[axis + 1 :]), array.dtype)
        elif array.shape[axis] != size:
            feed[name] = array.take(np.arange(size), axis, mode="wrap")
    return feed
