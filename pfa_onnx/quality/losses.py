"""What a model has lost against the original, without labels, for each kind of head."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import log_softmax

from pfa_onnx.quality.answers import answers_lost, lines_lost, overlap_lost
from pfa_onnx.quality.balance import classes_of
from pfa_onnx.quality.detectors import box_columns, score_loss, scores
from pfa_onnx.quality.head import MOST_QUANTITIES, Head
from pfa_onnx.quality.loss import Loss, worst_class
from pfa_onnx.quality.neighbours import neighbours_lost, ranks_lost
from pfa_onnx.quality.rows import Rows

NOTHING_VARIES = 1e-9  # a variance below this share of the mean square is rounding
QUIET_COLUMN = 0.01  # of the mean variance: no column of one wide quantity counts as quieter
BLANK_STEP = 0.1  # of a character, so that lines of nothing but blanks still count
LEAST_SURENESS = 0.5  # a detector that is sure of nothing in the samples must not lose its scores for free
BOX_CROSSING = 0.3  # as detectors.SCORE_CROSSING, for an overlap near its threshold


def variances(rows: Rows) -> np.ndarray:
    """Of each channel; their mean squares where nothing varies, or where a column is not one channel."""
    share = rows.weight / (rows.weight.sum() or 1)
    mean = np.einsum("r,rc->c", share, rows.values)
    square = np.einsum("r,rc,rc->c", share, rows.values, rows.values)
    variance = np.maximum(square - mean**2, 0)
    if rows.classes is None and variance.sum() > NOTHING_VARIES * square.sum():
        return variance
    return square if square.any() else np.ones_like(square)


def yardsticks(head: Head, rows: Rows) -> np.ndarray:
    """For each column, the squared error that would be all of it lost: that of the best trivial guess."""
    variance = variances(rows)
    if head.kind != "values" or head.use == "features":
        return np.full(len(variance), variance.mean())
    square = np.square(rows.values, dtype=np.float64).mean(0)
    if len(head.added) == len(variance):
        variance = variance * head.added
    if len(variance) > MOST_QUANTITIES:
        return np.maximum(variance, QUIET_COLUMN * variance.mean())
    constant = variances(rows) <= NOTHING_VARIES * square
    return np.where(constant, np.where(square > 0, square, variance.mean()), variance)


def losses(heads: Sequence[Head], rows: Rows, values: np.ndarray) -> Iterator[Loss]:
    """Of one head, or of the heads of one grid. The worst is its drop."""
    by_kind = {"classes": _classes, "detections": _detections, "embedding": _embeddings, "values": _values}
    return by_kind[heads[0].kind](heads, rows, values)


def _of_rows(measure: str, worst: str, rows: Rows, lost: np.ndarray) -> Loss:
    return Loss(measure, worst, rows.sample, rows.weight * lost, rows.weight)


def _values(heads: Sequence[Head], rows: Rows, values: np.ndarray) -> Iterator[Loss]:
    (head,) = heads
    shares = np.square(values - rows.values) / yardsticks(head, rows)
    measure = "percent lost of what the model adds to its input" if head.added else "percent of the variance lost"
    if head.use == "features" or not 1 < shares.shape[1] <= MOST_QUANTITIES:
        yield _of_rows(measure, head.output, rows, shares.mean(1))
    else:
        for column, share in enumerate(shares.T):
            yield _of_rows(measure, f"column {column} of {head.output}", rows, share)


def _embeddings(heads: Sequence[Head], rows: Rows, values: np.ndarray) -> Iterator[Loss]:
    for before, after in zip(rows.by_head(rows.values), rows.by_head(values)):  # each way to pool the tokens
        lost, out_of = neighbours_lost(before, after)
        sample, weight = rows.sample[: len(lost)], rows.weight[: len(lost)]
        yield Loss(
            "search quality lost, estimated from the nearest neighbours",
            heads[0].output,
            sample,
            weight * lost,
            weight * out_of,
        )


def _classes(heads: Sequence[Head], rows: Rows, values: np.ndarray) -> Iterator[Loss]:
    (head,) = heads
    if head.use == "words":
        before, after = log_softmax(rows.values, axis=1), log_softmax(values, axis=1)
        divergence = (np.exp(before) * (before - after)).sum(1).clip(min=0)
        mean = float(np.average(divergence, weights=rows.weight))
        compounded = np.expm1(mean) / mean if mean else 1
        yield _of_rows("percent of perplexity gained, against the original", head.output, rows, compounded * divergence)
        return
    estimates, answers = answers_lost(rows, values), rows.answers(rows.values)
    if head.blank is not None:
        samples, lines = lines_lost(rows, values, head.blank)
        weight = np.bincount(rows.sample, rows.weight)[samples] / np.bincount(rows.sample)[samples]
        yield Loss("exact lines lost, estimated without labels", head.output, samples, weight * lines, weight)
        # A long line is seldom wholly right even in the original, so its characters count too.
        lost = next(estimates)
        characters = rows.weight * np.where(answers == head.blank, BLANK_STEP, 1)
        yield Loss(
            "characters lost, estimated without labels", head.output, rows.sample, rows.weight * lost, characters
        )
        return
    for lost in estimates:
        worst = worst_class(head.output, answers, rows.weight * lost)
        yield _of_rows("mean accuracy of the classes lost, estimated without labels", worst, rows, lost)
    if head.use == "scores":
        ranks = ranks_lost(rows.values[:, 1], values[:, 1])
        yield _of_rows("Spearman's correlation with the original's ranks lost", head.output, rows, ranks)
    if head.use == "positions" and rows.classes is None:
        lost, by_class = overlap_lost(rows, values)
        worst = worst_class(head.output, np.arange(len(by_class)), by_class)
        measure = "mean IoU of the classes lost, estimated without labels"
        yield Loss(measure, worst, rows.sample, lost, rows.weight / rows.weight.sum())


def _detections(heads: Sequence[Head], rows: Rows, values: np.ndarray) -> Iterator[Loss]:
    """Position by position. Each is a share of the detections, and counts as far as the original was sure of them."""
    before, after = scores(heads, rows.by_head(rows.values)), scores(heads, rows.by_head(values))
    sureness = np.maximum(before.max(1), LEAST_SURENESS)
    lost, out_of = (rows.stands_for * each for each in score_loss(before, after))
    worst = worst_class(heads[0].output, classes_of(heads, rows)[0], lost * sureness)
    yield Loss("detections lost, estimated from their scores", worst, rows.sample, lost * sureness, out_of)
    columns = box_columns(heads, rows.widths)
    moved = np.square(values - rows.values)[:, columns].sum(1) / (variances(rows)[columns].sum() or 1)
    moved = np.maximum(moved, BOX_CROSSING * np.sqrt(moved)) * sureness
    boxes = _of_rows("detections lost, estimated from their boxes", heads[0].output, rows, moved.clip(max=1))
    yield replace(boxes, out_of=boxes.out_of * columns.any())
