"""Estimate, without labels, how many right answers a classifier has lost.

Counting changed answers is too noisy on a hundred samples, and too kind on training data, where no answer is close.
So both models' logits are softened until near misses count too, each by its own mean margin: logits that only shrink
change no answer. The factors below were chosen against true drops on the benchmark.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import softmax

from pfa_onnx.quality.rows import Rows

ANSWER_MARGIN = 3.0  # what the mean margin is scaled to
SUREST_MARGIN = 6.0  # a model that is surer than this is overconfident, or was trained on the samples
SMALL_MOVE = 0.25  # the Brier score of a move of about two logits: the proportion below holds no further
STEP_MARGIN = 8.0  # what it is scaled to for the steps of a line, whose doubts multiply
ENOUGH_SCENES = 32  # for some of them to be near misses
POINTS_PER_PERCENT = 0.4  # of the logits' variance lost: what the estimate usually comes to on varied samples
FEWEST_POSITIONS = 64  # a class with fewer in all samples is too small for its IoU to mean anything


def answers_lost(rows: Rows, values: np.ndarray) -> Iterator[np.ndarray]:
    """Two estimates for each row, from 0 to 1. The second is the higher for a sure model with few classes."""
    before, after = (_softened(each, ANSWER_MARGIN, rows.weight) for each in (rows.values, values))
    lean = _lean(rows, before, after)
    yield _distance(before, after) + lean
    # At a border, a model whose confidence is right loses about its Brier score. Softening lowers that score in
    # proportion but spreads it over more samples, so scaling it back gives the same mean with far less noise.
    # A larger move counts in full in the first estimate.
    sureness = min(_mean_margin(rows.values, rows.weight), SUREST_MARGIN) / ANSWER_MARGIN
    yield np.minimum(SMALL_MOVE, sureness * np.square(before - after).sum(1)) + lean


def _lean(rows: Rows, before: np.ndarray, after: np.ndarray) -> np.ndarray | float:
    """For each row, what a lean towards some classes costs.

    Between even classes, what one loses at their border the other gains. A rare class loses recall at once when the
    border moves in, and precision when it moves out.
    """
    if rows.classes is not None:
        return 0
    answers = rows.answers(rows.values)
    found = np.bincount(answers, rows.unbalanced * (rows.weight > 0), before.shape[1])
    worth = np.bincount(answers, rows.weight, before.shape[1]) / np.maximum(found, 1e-30)
    worth = np.where(found > 0, worth, worth.max())
    usual = before @ worth
    lean = ((worth - usual[:, None]) * before * (before - after)).sum(1) / usual
    return lean if rows.weight @ lean >= 0 else -lean


def overlap_lost(rows: Rows, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean IoU lost, as shares of each row and of each class. The original's probabilities are the labels.

    There are rows enough to count the answers that change. To first order, a class's IoU changes by what its
    intersection gains, less the IoU times what its union gains, over the union.
    """
    weight = rows.unbalanced
    truth, classes = softmax(rows.values, axis=1), np.arange(values.shape[1])
    before, after = (each.argmax(1)[:, None] == classes for each in (rows.values, values))
    union = weight @ np.where(before, 1, truth)
    iou, shown = weight @ (before * truth) / np.maximum(union, 1e-30), before.any(0) | after.any(0)
    enough = np.maximum(weight @ np.where(after, 1, truth), FEWEST_POSITIONS)
    lost = weight[:, None] * (before.astype(np.float32) - after) * (truth - iou * (1 - truth)) / enough / shown.sum()
    return lost.sum(1), lost.sum(0)


def lines_lost(rows: Rows, values: np.ndarray, blank: int) -> tuple[np.ndarray, np.ndarray]:
    """The samples, and each one's loss: how far the chance of the line that the original reads has moved.

    A character that only slips to the next step leaves that chance as it was.
    """
    order = np.argsort(rows.sample, kind="stable")
    samples, starts = np.unique(rows.sample[order], return_index=True)
    classes = np.broadcast_to(np.arange(values.shape[1]), values.shape) if rows.classes is None else rows.classes
    answers = rows.answers(rows.values)
    both = np.stack([_softened(rows.values, STEP_MARGIN), _softened(values, STEP_MARGIN)])
    chances = np.array(
        [_line_chance(both[:, line], classes[line], answers[line], blank) for line in np.split(order, starts[1:])]
    )
    before, after = (np.column_stack([chance, 1 - chance]) for chance in chances.clip(0, 1).T)
    return samples, _distance(before, after)


def from_few_scenes(points: float, variance_lost: float, scenes: int) -> float:
    """A few scenes may all be easy, and keep their answers however far the logits move. Then that distance counts."""
    doubt = max(0, 1 - scenes / ENOUGH_SCENES)
    return points + doubt * max(0, min(100, POINTS_PER_PERCENT * variance_lost) - points)


def _mean_margin(logits: np.ndarray, weight: np.ndarray | None) -> float:
    second, first = np.partition(logits, -2, axis=1)[:, -2:].T
    return max(float(np.average(first - second, weights=weight)), 1e-4)


def _softened(logits: np.ndarray, margin: float, weight: np.ndarray | None = None) -> np.ndarray:
    return softmax(logits * np.float32(margin / _mean_margin(logits, weight)), axis=1)


def _distance(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The mean of two squared distances: Brier's, which understates the drop with many classes, and Hellinger's."""
    return np.minimum(1, (np.square(before - after) + np.square(np.sqrt(before) - np.sqrt(after))).sum(1) / 2)


def _line_chance(probabilities: np.ndarray, classes: np.ndarray, answers: np.ndarray, blank: int) -> np.ndarray:
    """CTC's forward algorithm: for each of [models, steps, columns], the chance of the line that `answers` spell."""
    line = answers[(answers != blank) & (np.diff(answers, prepend=blank) != 0)]
    states = np.full(2 * len(line) + 1, blank)
    states[1::2] = line
    may_skip = states != np.concatenate([[blank, blank], states])[:-2]
    symbols, symbol = np.unique(states, return_inverse=True)
    emitted = np.einsum("msc,sck->smk", probabilities, classes[:, :, None] == symbols)
    reached = np.zeros((len(probabilities), 2 + len(states)))
    reached[:, 2] = 1
    for step in emitted:
        reached[:, 2:] = (reached[:, 2:] + reached[:, 1:-1] + reached[:, :-2] * may_skip) * step[:, symbol]
    return reached[:, -2:].sum(1)
