"""Which positions of a batch become rows."""

from collections.abc import Sequence

import numpy as np

from pfa_onnx.samples import Batch


def real_rows(batch: Batch, count: int, most: float, seed: Sequence[int]) -> np.ndarray:
    """At most `most` of a tensor's `count` rows, at random, leaving out padded tokens and filler samples."""
    rows, mask = np.arange(count), batch.mask()
    if mask is not None and mask.size == count and mask.any():
        rows = rows[mask.ravel()]
    if batch.count < batch.width and count % batch.width == 0:
        rows = rows[rows < count // batch.width * batch.count]
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(seed).choice(rows, int(np.ceil(most)), replace=False, shuffle=False))


def evenly_loud(rows: np.ndarray) -> float:
    """The weight that makes these rows count like any others, whatever the scaling of their samples."""
    return 1 / (float(np.mean(np.square(rows, dtype=np.float64))) or 1) if rows.size else 1
