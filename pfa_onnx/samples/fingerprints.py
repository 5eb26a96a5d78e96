"""A few numbers per sample, such that near-duplicates get nearly the same ones."""

import numpy as np

from pfa_onnx.samples.inputs import Slot

GRID = 6
SIZE = 3 * GRID * GRID


def fingerprint(rows: np.ndarray, slot: Slot) -> np.ndarray:
    """float32 [len(rows), at most SIZE]"""
    if slot.channel_axis is not None:
        return _unit(_thumbnail(rows, slot.channel_axis))
    flat = rows.reshape(len(rows), -1)
    if rows.dtype.kind in "iu":
        return _unit(_word_pairs(flat))
    return _pooled(flat, SIZE)


def is_unit_length(slot: Slot) -> bool:
    return slot.channel_axis is not None or slot.input.dtype.kind in "iu"


def _thumbnail(images: np.ndarray, channel_axis: int) -> np.ndarray:
    """Coarse enough to forgive noise and small shifts; centred, to forgive a change of exposure."""
    images = np.moveaxis(images, 1 + channel_axis, 1).astype(np.float32, copy=False)
    grid = GRID if images.shape[1] == 3 else 10
    small = _averages(images.shape[2], grid) @ images @ _averages(images.shape[3], grid).T
    return (small - small.mean((2, 3), keepdims=True)).reshape(len(images), -1)


def _averages(length: int, cells: int) -> np.ndarray:
    """[cells, length]: overlapping triangular windows."""
    places = (np.arange(length) + 0.5) * cells / length
    weights = np.maximum(1e-6, 1 - abs(places - np.arange(cells)[:, None] - 0.5))
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def _word_pairs(ids: np.ndarray) -> np.ndarray:
    """Signed counts of hashed pairs of neighbours. Runs of one id, which is what padding is, do not count."""
    ids = np.pad(ids.astype(np.uint64) + np.uint64(1), ((0, 0), (1, 0)))
    hashes = ids[:, :-1] * np.uint64(0x9E3779B97F4A7C15) + ids[:, 1:]
    hashes = (hashes ^ (hashes >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9) >> np.uint64(33)
    signs = np.where(hashes & np.uint64(1), 1, -1) * (ids[:, :-1] != ids[:, 1:])
    cells = (hashes >> np.uint64(1)).astype(np.int64) % SIZE + SIZE * np.arange(len(ids))[:, None]
    return np.bincount(cells.ravel(), signs.ravel(), len(ids) * SIZE).reshape(-1, SIZE).astype(np.float32)


def _pooled(flat: np.ndarray, size: int) -> np.ndarray:
    length = flat.shape[1]
    if length <= size:
        return flat.astype(np.float32)
    return np.add.reduceat(flat, np.arange(size) * length // size, axis=1, dtype=np.float32) / (length / size)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-20)
