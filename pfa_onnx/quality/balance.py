"""Weigh rows so that every class counts the same, and augmented samples stand in where real ones are lacking."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pfa_onnx.quality.detectors import scores
from pfa_onnx.quality.head import Head
from pfa_onnx.quality.rows import Rows

ENOUGH_OF_A_CLASS = 16  # samples
AUGMENTED_WORTH = 8  # all augmented samples together count as this many real ones, beside the classes they stand in for


@dataclass(frozen=True)
class Coverage:
    """How well some real samples cover the classes of a task."""

    weights: np.ndarray  # by class, of one real row
    lacking: np.ndarray  # by class, the share of its say that the real rows cannot fill

    @classmethod
    def of(cls, counts: np.ndarray, samples: int, rows_per_sample: float = 1) -> Coverage:
        """`counts` holds the rows of each class."""
        total, classes = counts.sum(), len(counts)
        rows_per_draw = np.sqrt(max(1, rows_per_sample))  # the rows of one sample are alike, but not the same
        expected = _expected(counts / rows_per_draw) * rows_per_draw
        enough = min(ENOUGH_OF_A_CLASS * rows_per_draw, total / classes) or 1
        weights = 1 / np.maximum(expected, enough)
        return cls(weights, 1 - expected * weights * samples / (samples + AUGMENTED_WORTH))


def _expected(counts: np.ndarray) -> np.ndarray:
    """Counts shrunk towards their mean, by the share of their variance that chance explains (empirical Bayes).

    So 128 photos of a thousand even classes lack none of them, though they show few, and 128 photos of dogs lack most.
    """
    mean = counts.mean()
    chance = mean * (1 + 2 * np.sqrt(2 / len(counts)))  # with two standard errors to spare
    shrunk = counts + (mean - counts) * min(1, chance / (counts.var() or 1))
    return np.minimum(shrunk, counts + 2 * np.sqrt(counts + 1))  # one missing class hardly shows in the variance


def classes_of(heads: Sequence[Head], rows: Rows) -> tuple[np.ndarray, int]:
    """The class of each row, and how many there are. A task that is not scored by class has one."""
    head = heads[0]
    if head.kind == "detections":
        found = scores(heads, rows.by_head(rows.values))
        count = max(1, found.shape[1] // max(each.anchors for each in heads))
        return found.argmax(1) % count, count
    if head.kind == "classes" and head.use not in ("lines", "words"):
        return rows.answers(rows.values), rows.class_count
    return np.zeros(len(rows.sample), int), 1


def balanced(heads: Sequence[Head], rows: Rows, scenes: np.ndarray, augmented: np.ndarray) -> tuple[Rows, Coverage]:
    """Given each sample's scene, and whether it is augmented."""
    real = ~augmented[rows.sample]
    classes, count = classes_of(heads, rows)
    counts, distinct = np.bincount(classes, rows.weight * real, count), len(np.unique(scenes[rows.sample[real]]))
    covered = Coverage.of(counts, distinct, counts.sum() / max(distinct, 1))
    lacking, found = covered.lacking.mean(), np.bincount(classes, rows.weight * ~real, count)
    # A class that the augmented samples barely reach must not rest on its one row: the others stand in for it too.
    standing_in = covered.lacking / np.maximum(found, found.mean() / 2 or 1)
    factor = np.zeros(len(real))
    for side, weights, share in ((real, covered.weights, 1 - lacking), (~real, standing_in, lacking)):
        factor[side] = weights[classes[side]]
        factor[side] *= share / (factor[side] @ rows.weight[side] or 1)
    weighted = replace(rows, weight=rows.weight * factor, stands_for=rows.stands_for * factor)
    return weighted, covered
