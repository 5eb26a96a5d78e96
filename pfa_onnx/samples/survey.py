"""The one pass over new samples: refuse NaN, see which can share a batch, and find the near-duplicates."""

import zlib

import numpy as np
from threadpoolctl import threadpool_limits

from pfa_onnx.errors import BadInput
from pfa_onnx.samples.fingerprints import SIZE, fingerprint, is_measurements
from pfa_onnx.samples.found import Found
from pfa_onnx.samples.inputs import Slot, main_input
from pfa_onnx.samples.masks import MASK_NAME, POSITION_NAME, SEGMENT_NAME
from pfa_onnx.samples.scenes import LOOSE, TIGHT, find_scenes
from pfa_onnx.samples.sets import Table

MOST_COMPARED = 2  # inputs
FEWEST_FEATURES = 16  # with fewer, distinct samples lie close together by chance


def survey(found: Found, labels: np.ndarray | None) -> Table:
    compared = _compared(found)
    with threadpool_limits(1):  # the products are tiny, and threads would spend their time waiting for one another
        kinds, points = _scan(found, compared)
        if np.count_nonzero(points.any(axis=0)) < FEWEST_FEATURES:
            scenes = np.unique(points, axis=0, return_inverse=True)[1].ravel()
        else:
            scenes = find_scenes(points, TIGHT if is_measurements(compared[0]) else LOOSE)
    return Table(found.slots, found.columns, kinds, scenes, labels)


def _scan(found: Found, compared: list[Slot]) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's kind and fingerprint."""
    count = len(found)
    batched = any(slot.batch_axis is not None for slot in found.slots)
    kinds = np.zeros(count, np.int64)
    points = np.zeros((count, len(compared), SIZE), np.float32)
    for slot in found.slots:
        start = 0
        for rows in found.columns[slot.input.name].pieces():
            span = slice(start, start + len(rows))
            _check_finite(rows, start, slot, found)
            if slot is compared[0] and not rows.size:
                raise BadInput(f"Sample {start} (counting from 0) is empty for {slot.input}. Remove it.")
            kinds[span] = kinds[span] * 1_000_003 + hash(rows.shape[1:])
            if batched and slot.batch_axis is None:
                kinds[span] += [zlib.crc32(row.tobytes()) for row in rows]
            if slot in compared and rows.size:
                prints = fingerprint(rows, slot)
                points[span, compared.index(slot), : prints.shape[1]] = prints
            start += len(rows)
    for index, slot in enumerate(compared):
        if is_measurements(slot):
            _standardise(points[:, index])
    return kinds, points.reshape(count, -1)


def _compared(found: Found) -> list[Slot]:
    """The inputs that say what a sample shows: the main one, and the next that is no mask or setting."""
    main = main_input([slot.input for slot in found.slots])
    helpers = (MASK_NAME, POSITION_NAME, SEGMENT_NAME)
    others = [
        slot
        for slot in found.slots
        if slot.input is not main
        and np.prod(found.columns[slot.input.name].blocks[0].shape) >= FEWEST_FEATURES
        and not any(pattern.search(slot.input.name) for pattern in helpers)
    ]
    return [*(slot for slot in found.slots if slot.input is main), *others][:MOST_COMPARED]


def _standardise(features: np.ndarray) -> None:
    """In place: every feature counts alike, whatever its unit, and a sample's length is about 1."""
    features -= features[0].copy()  # makes a constant feature exactly zero
    features -= features.mean(axis=0)
    spread = features.std(axis=0)
    features /= np.where(spread > 0, spread, 1) * max(1, int(np.count_nonzero(spread))) ** 0.5


def _check_finite(rows: np.ndarray, start: int, slot: Slot, found: Found) -> None:
    if rows.dtype.kind != "f" or np.isfinite(rows).all():
        return
    index = start + int(np.isfinite(rows).reshape(len(rows), -1).all(axis=1).argmin())
    which = f"The sample from {found.files[index]}" if found.files else f"Sample {index} (counting from 0)"
    raise BadInput(
        f"{which} holds NaN, infinity or a value too large for {slot.input}. "
        "Remove it, or fix the preprocessing that made it."
    )
