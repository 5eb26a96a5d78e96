"""Find a second feed that the model accepts, with another size on every dynamic axis."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from pfa_onnx.graph.running import Feed
from pfa_onnx.samples import Input

Axis = tuple[str, int]

STRIDE = 64  # a change of this much survives a network's downsampling, and keeps a picture divisible by it
MOST_BATCH = 32


def second_run[R](
    inputs: Sequence[Input], feeds: Sequence[Feed], attempt: Callable[[Feed], R | None]
) -> tuple[Feed, R] | None:
    """The feed with the most axes changed for which `attempt` gives a result, and that result.

    Every axis grows if it can, so that no product of sizes, such as height times width, stays the same by chance.
    """
    sizes, real = _dynamic_sizes(inputs, feeds[0]), _dynamic_sizes(inputs, feeds[-1])
    if real.keys() != sizes.keys():
        feeds, real = feeds[:1], sizes
    together = defaultdict(list)  # axes of one size are often bound to one another, whatever their names
    for axis, size in sizes.items():
        together[size].append(axis)
    options = {size: _other_sizes(size, any(index == 0 for _, index in axes)) for size, axes in together.items()}
    settled, tried = dict(sizes), set()
    best: tuple[Feed, R] | None = None

    def settle(wanted: Mapping[Axis, int], source: Feed = feeds[0]) -> bool:
        nonlocal best
        candidate = {**settled, **wanted}
        key = (id(source), *candidate.values())
        if key in tried or (candidate == sizes and source is feeds[0]):
            return False
        tried.add(key)
        feed = _resized(source, candidate)
        if (result := attempt(feed)) is None:
            return False
        settled.update(wanted)
        best = feed, result
        return True

    usual = {axis: options[size][0] for axis, size in sizes.items()}
    if settle(usual, feeds[-1]) or (len(inputs) > 1 and settle(usual)):
        return best
    # Doubling keeps sums right, as in a mask that covers both past and new tokens.
    if len(inputs) > 1 and settle({axis: 2 * size for axis, size in sizes.items()}):
        return best
    settle(real, feeds[-1])
    for size, axes in reversed(together.items()):  # the batch last, since it makes every attempt dearer
        alike = [[axis for axis in axes if axis[1] == index] for index in dict.fromkeys(index for _, index in axes)]
        for bound in [axes, *alike]:
            if all(settled[axis] in (1, size) for axis in bound):
                any(settle(dict.fromkeys(bound, other)) for other in options[size])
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
    if size <= 1:
        return [3, 2]
    if size <= MOST_BATCH and leads:
        return [size + 1, 2 * size]
    step = STRIDE * max(1, size // (8 * STRIDE))
    sizes = [size + step, 2 * size, size + STRIDE // 2, size - step, size // 2, size + 1, size - 1]
    return [other for other in dict.fromkeys(sizes) if other > 1]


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
