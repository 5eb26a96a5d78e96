"""Variations of an image, and how far the original's answers bear them."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from pfa_onnx.graph import Feed
from pfa_onnx.samples import Batch

SHIFTS = (1 / 8, 1 / 16, 1 / 32)  # the farthest, as a share of an image's shorter side
MOST_CHANGED = 1 / 3  # of the answers, by a shift. Any model changes a few that were close calls

Classifier = Callable[[Feed], np.ndarray]  # the likeliest class of each row, [rows, heads]


def shifted(images: np.ndarray, channel_axis: int, shift: float, random: np.random.Generator) -> np.ndarray:
    """Each image moved by a few pixels, with its edge repeated."""
    each = np.moveaxis(images.reshape(-1, *images.shape[-3:]), 1 + channel_axis, 1)
    height, width = each.shape[2:]
    reach = int(shift * min(height, width))
    padded = np.pad(each, [(0, 0), (0, 0), (reach, reach), (reach, reach)], "edge")
    corners = random.integers(2 * reach + 1, size=(len(each), 2))
    moved = np.stack([image[:, top : top + height, left : left + width] for image, (top, left) in zip(padded, corners)])
    return np.moveaxis(moved, 1, 1 + channel_axis).reshape(images.shape)


def mirrored(images: np.ndarray, channel_axis: int, chosen: np.ndarray) -> np.ndarray:
    """With left and right swapped in the `chosen` samples: a mask along the first axis."""
    flipped = np.flip(images, -1 if channel_axis == 0 else -2)
    return np.where(chosen.reshape(-1, *[1] * (images.ndim - 1)), flipped, images)


def bearable_shift(
    batches: Sequence[Batch], channel_axis: int, classify: Classifier, random: np.random.Generator
) -> float:
    """The farthest that images may move. A classifier that tells where something is bears little, or nothing."""
    for shift in SHIFTS:
        kept = _class_kept(batches, partial(shifted, channel_axis=channel_axis, shift=shift, random=random), classify)
        if kept is None or kept.mean() >= 1 - MOST_CHANGED:
            return shift
    return 0


def mirrorable(batches: Sequence[Batch], channel_axis: int, classify: Classifier) -> np.ndarray:
    """The rows of the table whose mirror image gets the same class. A cat's does; an arrow's or a digit's does not."""
    kept = _class_kept(batches, partial(mirrored, channel_axis=channel_axis, chosen=np.array(True)), classify)
    return np.zeros(0, int) if kept is None else np.concatenate([batch.rows for batch in batches])[kept]


def _class_kept(
    batches: Sequence[Batch], vary: Callable[[np.ndarray], np.ndarray], classify: Classifier
) -> np.ndarray | None:
    """For each image. None if the answers are not one to an image: text or boxes move with it, and have a direction."""
    kept = []
    for batch in batches:
        ((name, images),) = batch.feed().items()
        before = classify({name: images})
        if len(before) != batch.width:
            return None
        kept.append((before == classify({name: vary(images)})).all(axis=1))
    return np.concatenate(kept)
