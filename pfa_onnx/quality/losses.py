"""What a model has lost against the original, without labels, for each kind of head."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from pfa_onnx.quality.detectors import box_columns, scores
from pfa_onnx.quality.head import Head
from pfa_onnx.quality.rows import Rows

NOTHING_VARIES = 1e-9  # a variance below this share of the mean square is rounding
NEIGHBOURS = 10
MOST_COMPARED = 2048  # samples among which neighbours are sought


@dataclass(frozen=True)
class Loss:
    """Its points are 100 × sum(lost) / sum(out_of). Both have one entry for each of `sample`."""

    measure: str
    sample: np.ndarray
    lost: np.ndarray
    out_of: np.ndarray

    @property
    def points(self) -> float:
        return 100 * float(self.lost.sum() / (self.out_of.sum() or 1))


def pooled(losses: Sequence[Loss]) -> Loss:
    arrays = zip(*((loss.sample, loss.lost, loss.out_of) for loss in losses))
    return Loss(losses[0].measure, *map(np.concatenate, arrays))


def variances(rows: Rows) -> np.ndarray:
    """Of each channel; their mean squares where nothing varies, or where a column is not one channel."""
    share = rows.weight / (rows.weight.sum() or 1)
    mean = np.einsum("r,rc->c", share, rows.values)
    square = np.einsum("r,rc,rc->c", share, rows.values, rows.values)
    variance = np.maximum(square - mean**2, 0)
    if rows.classes is None and variance.sum() > NOTHING_VARIES * square.sum():
        return variance
    return square if square.any() else np.ones_like(square)


def variance_lost(rows: Rows, values: np.ndarray, measure: str, columns: slice | np.ndarray = slice(None)) -> Loss:
    difference = (values - rows.values)[:, columns]
    squares = np.einsum("rc,rc->r", difference, difference, dtype=np.float64)
    return Loss(measure, rows.sample, rows.weight * squares, rows.weight * variances(rows)[columns].sum())


def answers_lost(rows: Rows, values: np.ndarray) -> Loss:
    """The chance that the original is right, less the chance that the other is, by the original's probabilities."""
    each = np.arange(len(values))
    probabilities = softmax(rows.values, axis=1)
    lost = probabilities.max(1) - probabilities[each, values.argmax(1)]
    return Loss("accuracy lost, estimated without labels", rows.sample, rows.weight * lost, rows.weight)


def lines_lost(rows: Rows, values: np.ndarray) -> Loss:
    steps = answers_lost(rows, values)
    samples, line = np.unique(rows.sample, return_inverse=True)
    kept = np.exp(np.bincount(line, np.log1p(-np.minimum(steps.lost, 1 - 1e-9))))
    return Loss("exact lines lost, estimated without labels", samples, 1 - kept, np.ones(len(samples)))


def scores_lost(heads: Sequence[Head], rows: Rows, values: np.ndarray) -> Loss:
    before, after = scores(heads, rows.by_head(rows.values)), scores(heads, rows.by_head(values))
    lost, out_of = ((after - before) ** 2).sum(1), (before**2).sum(1)
    return Loss("percent of detection scores lost", rows.sample, rows.stands_for * lost, rows.stands_for * out_of)


def losses(heads: Sequence[Head], rows: Rows, values: np.ndarray) -> list[Loss]:
    """Of one head, or of the heads of one grid."""
    head = heads[0]
    if head.kind == "classes":
        return [lines_lost(rows, values) if head.lines else answers_lost(rows, values)]
    if head.kind == "detections":
        boxes = variance_lost(
            rows, values, "percent of confident boxes' variance lost", box_columns(heads, rows.widths)
        )
        return [scores_lost(heads, rows, values), boxes]
    return [variance_lost(rows, values, f"percent of the variance of {head.output} lost")]


def embedding_details(rows: Rows, values: np.ndarray) -> dict[str, float]:
    """On each sample's mean over its real tokens."""
    before, after = _directions(rows, rows.values), _directions(rows, values)
    details = {"cosine": float((before * after).sum(1).mean())}
    if len(before) > 2 * NEIGHBOURS:
        same = _neighbours(before)[:, :, None] == _neighbours(after)[:, None, :]
        details["percent_of_top_10_neighbours_kept"] = 100 * float(same.any(2).mean())
    return details


def _directions(rows: Rows, values: np.ndarray) -> np.ndarray:
    order = np.argsort(rows.sample, kind="stable")
    sums = np.add.reduceat(values[order], np.unique(rows.sample[order], return_index=True)[1])[:MOST_COMPARED]
    return sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-30)


def _neighbours(directions: np.ndarray) -> np.ndarray:
    similarity = directions @ directions.T
    np.fill_diagonal(similarity, -np.inf)
    return np.argsort(-similarity, axis=1, kind="stable")[:, :NEIGHBOURS]
