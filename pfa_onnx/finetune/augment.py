"""Variations of an image that leave its answer as it is."""

from collections.abc import Callable, Sequence

import numpy as np

from pfa_onnx.graph import Feed
from pfa_onnx.samples import Batch

SHIFT = 1 / 8  # of an image's shorter side, at most

Classifier = Callable[[Feed], np.ndarray]  # the likeliest class of each row, [rows, heads]


def shifted(images: np.ndarray, channel_axis: int, random: np.random.Generator) -> np.ndarray:
    """Each image moved by a few pixels, with its edge repeated."""
    each = np.moveaxis(images.reshape(-1, *images.shape[-3:]), 1 + channel_axis, 1)
    height, width = each.shape[2:]
    reach = int(SHIFT * min(height, width))
    padded = np.pad(each, [(0, 0), (0, 0), (reach, reach), (reach, reach)], "edge")
    corners = random.integers(2 * reach + 1, size=(len(each), 2))
    moved = np.stack([image[:, top : top + height, left : left + width] for image, (top, left) in zip(padded, corners)])
    return np.moveaxis(moved, 1, 1 + channel_axis).reshape(images.shape)


def mirrored(images: np.ndarray, channel_axis: int, chosen: np.ndarray) -> np.ndarray:
    """With left and right swapped in the `chosen` samples: a mask along the first axis."""
    flipped = np.flip(images, -1 if channel_axis == 0 else -2)
    return np.where(chosen.reshape(-1, *[1] * (images.ndim - 1)), flipped, images)


def mirrorable(batches: Sequence[Batch], channel_axis: int, classify: Classifier) -> np.ndarray:
    """The rows of the table whose mirror image gets the same class. A cat's does; an arrow's or a digit's does not."""
    rows = [np.zeros(0, int)]
    for batch in batches:
        ((name, images),) = batch.feed().items()
        before = classify({name: images})
        if len(before) != batch.width:  # answers by position, such as text, have a direction
            break
        after = classify({name: mirrored(images, channel_axis, np.array(True))})
        rows.append(batch.rows[(before == after).all(axis=1)])
    return np.concatenate(rows)
