"""Which positions of a batch become rows."""

from collections.abc import Sequence

import numpy as np

from pfa_onnx.graph import Layer
from pfa_onnx.samples import Batch
from pfa_onnx.subject import Subject


def fitting_rows(
    subject: Subject, layer: Layer, batch: Batch, x: np.ndarray, per_sample: float, seed: Sequence[int]
) -> np.ndarray:
    """The rows that the layer is judged and fitted on, for its input `x`."""
    return real_rows(batch, layer.row_count(x), batch.count * per_sample, seed, subject.focus(batch, layer, x))


def real_rows(
    batch: Batch, count: int, most: float, seed: Sequence[int], importance: np.ndarray | None = None
) -> np.ndarray:
    """At most `most` of a tensor's `count` rows, at random, leaving out padded tokens and filler samples.

    With `importance`, each is drawn in proportion to it, and may come up more than once.
    """
    rows, mask = np.arange(count), batch.mask()
    if mask is not None and mask.size == count and mask.any():
        rows = rows[mask.ravel()]
    if batch.count < batch.width and count % batch.width == 0:
        rows = rows[rows < count // batch.width * batch.count]
    if importance is not None and len(rows):
        total, draws = np.cumsum(importance[rows], dtype=np.float64), int(np.ceil(min(most, len(rows))))
        points = (np.arange(draws) + np.random.default_rng(seed).random(draws)) * (total[-1] / draws)
        return rows[np.searchsorted(total[:-1], points)]
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(seed).choice(rows, int(np.ceil(most)), replace=False, shuffle=False))


def evenly_loud(rows: np.ndarray) -> float:
    """The weight that makes these rows count like any others, whatever the scaling of their samples."""
    return 1 / (float(np.mean(np.square(rows, dtype=np.float64))) or 1) if rows.size else 1
