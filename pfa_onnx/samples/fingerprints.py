"""A few numbers per sample, such that near-duplicates get nearly the same ones."""

import numpy as np

from pfa_onnx.samples.inputs import Slot

CYCLES = 10  # across an image, at the highest frequency used
GRID = 4
THUMBNAIL_WEIGHT = 0.5
SIZE = (2 * CYCLES + 1) * (CYCLES + 1) + GRID * GRID


def fingerprint(rows: np.ndarray, slot: Slot) -> np.ndarray:
    """float32 [len(rows), at most SIZE]"""
    if slot.channel_axis is not None:
        return _image_print(np.moveaxis(rows, 1 + slot.channel_axis, 1).astype(np.float32, copy=False))
    flat = rows.reshape(len(rows), -1)
    if rows.dtype.kind in "iu":
        return _unit(_word_pairs(flat))
    return _pooled(flat, SIZE)


def is_measurements(slot: Slot) -> bool:
    """Neither an image nor tokens: its fingerprint is in the input's own units, and needs standardising."""
    return slot.channel_axis is None and slot.input.dtype.kind not in "iu"


def _image_print(images: np.ndarray) -> np.ndarray:
    """The strength of each low frequency, which a shift does not change, and a glance at where things are."""
    height, width = images.shape[2:]
    grey = _without_padding(images.sum(axis=1))
    thumbnail = _averages(height) @ grey @ _averages(width).T
    thumbnail -= thumbnail.mean((1, 2), keepdims=True)
    down, across = _waves(height), _waves(width)
    grey -= (grey @ across[0].real @ down[0].real)[:, None, None]
    rows = (grey @ np.ascontiguousarray(across.T).view(np.float32)).view(np.complex64)  # half a complex product's work
    strengths = abs(np.concatenate([down, down[1:].conj()]) @ rows)
    # Photographs fade with frequency. Undoing that lets detail, which tells look-alikes apart, count too.
    cycles = np.hypot(np.r_[: len(down), 1 : len(down)][:, None], np.arange(len(across)))
    strengths = (strengths * cycles**1.25).reshape(len(images), -1)
    strengths -= strengths.mean(axis=1, keepdims=True)
    return np.hstack([_unit(strengths), THUMBNAIL_WEIGHT * _unit(thumbnail.reshape(len(images), -1))])


def _without_padding(grey: np.ndarray) -> np.ndarray:
    """In place: flat rows and columns take the mean of the rest. Their edge would make all padded images alike."""
    rows, columns = (grey != grey[:, :, :1]).any(axis=2), (grey != grey[:, :1]).any(axis=1)
    for index in np.flatnonzero(rows.any(axis=1) & columns.any(axis=1) & ~(rows.all(axis=1) & columns.all(axis=1))):
        content = rows[index, :, None] & columns[index]
        grey[index][~content] = grey[index][content].mean()
    return grey


def _waves(length: int) -> np.ndarray:
    """[frequencies, length]: the Fourier basis, faded at both ends, where a shift brings in new things."""
    places = (np.arange(length) + 0.5) / length
    window = np.sin(2 * np.pi * np.minimum(0.25, np.minimum(places, 1 - places))) ** 2
    cycles = np.arange(min(CYCLES, length // 2) + 1)[:, None]
    return (window / window.sum() * np.exp(2j * np.pi * cycles * places)).astype(np.complex64)


def _averages(length: int) -> np.ndarray:
    """[GRID, length]: overlapping triangular windows."""
    places = (np.arange(length) + 0.5) * GRID / length
    weights = np.maximum(1e-6, 1 - abs(places - np.arange(GRID)[:, None] - 0.5))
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
