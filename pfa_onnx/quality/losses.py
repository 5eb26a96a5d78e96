"""What a model has lost against the original, without labels, for each kind of head."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from pfa_onnx.quality.answers import answers_lost, lines_lost
from pfa_onnx.quality.detectors import box_columns, scores
from pfa_onnx.quality.head import Head
from pfa_onnx.quality.rows import Rows

NOTHING_VARIES = 1e-9  # a variance below this share of the mean square is rounding
BLANK_STEP = 0.1  # of a character, so that lines of nothing but blanks still count
LEAST_SURENESS = 0.5  # a detector that is sure of nothing in the samples must not lose its scores for free
# A score or an overlap that lies near its threshold crosses it with a chance in proportion to how far it moves.
# So below these shares of its size, a change counts in proportion, and not by its square.
SCORE_CROSSING, BOX_CROSSING = 0.6, 0.3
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

    def interval(self, scenes: np.ndarray) -> tuple[float, float]:
        """95%. Near-duplicates are not independent, so the spread is taken between the samples' scenes."""
        scene = np.unique(scenes[self.sample], return_inverse=True)[1]
        lost, out_of = np.bincount(scene, self.lost), np.bincount(scene, self.out_of)
        count, points = len(lost), self.points
        if count < 2:
            return min(points, 0), max(points, 100)
        spread = np.linalg.norm(100 * lost - points * out_of) / (out_of.sum() or 1) * math.sqrt(count / (count - 1))
        reach = float(stdtrit(count - 1, 0.975) * spread)
        return points - reach if (self.lost < 0).any() else max(0, points - reach), points + reach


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


def losses(heads: Sequence[Head], rows: Rows, values: np.ndarray) -> list[Loss]:
    """Of one head, or of the heads of one grid. The worst is its drop."""
    head = heads[0]
    if head.kind == "detections":
        return _detection_losses(heads, rows, values)
    if head.kind != "classes":
        return [variance_lost(rows, values, f"percent of the variance of {head.output} lost")]
    lost = rows.weight * answers_lost(rows, values)
    if head.blank is None:
        return [Loss("accuracy lost, estimated without labels", rows.sample, lost, rows.weight)]
    samples, lines = lines_lost(rows, values, head.blank)
    # A long line is seldom wholly right even in the original, so its characters count too.
    characters = np.where(rows.answers(rows.values) == head.blank, BLANK_STEP, 1)
    return [
        Loss("exact lines lost, estimated without labels", samples, lines, np.ones(len(samples))),
        Loss("characters lost, estimated without labels", rows.sample, lost, characters),
    ]


def _detection_losses(heads: Sequence[Head], rows: Rows, values: np.ndarray) -> list[Loss]:
    """Each is a share of the detections, and counts as far as the original was sure of them."""
    before, after = scores(heads, rows.by_head(rows.values)), scores(heads, rows.by_head(values))
    sureness = np.maximum(before.max(1), LEAST_SURENESS)
    moved, out_of = np.abs(after - before), (np.square(before) + np.square(after)).sum(1)
    lost = (moved * np.maximum(moved, SCORE_CROSSING * before)).sum(1)
    boxes = variance_lost(rows, values, "detections lost, estimated from their boxes", box_columns(heads, rows.widths))
    return [
        Loss(
            "detections lost, estimated from their scores",
            rows.sample,
            rows.stands_for * lost * sureness,
            rows.stands_for * out_of,
        ),
        replace(boxes, lost=np.maximum(boxes.lost, BOX_CROSSING * np.sqrt(boxes.lost * boxes.out_of)) * sureness),
    ]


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
