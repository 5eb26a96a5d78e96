"""Estimate, without labels, how many right answers a classifier has lost.

Counting changed answers is too noisy on a hundred samples, and too kind on training data, where no answer is close.
So both models' logits are softened until near misses count too, each by its own mean margin: logits that only shrink
change no answer. The factors below were chosen against true drops on the benchmark.
"""

import numpy as np
from scipy.special import softmax

from pfa_onnx.quality.rows import Rows

ANSWER_MARGIN = 3.0  # what the mean margin is scaled to
STEP_MARGIN = 8.0  # the same for the steps of a line, whose doubts multiply
ENOUGH_SCENES = 32  # for some of them to be near misses
POINTS_PER_PERCENT = 0.4  # of the logits' variance lost: what the estimate usually comes to on varied samples


def answers_lost(rows: Rows, values: np.ndarray) -> np.ndarray:
    """For each row, from 0 to 1."""
    return _distance(_softened(rows.values, ANSWER_MARGIN), _softened(values, ANSWER_MARGIN))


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


def _softened(logits: np.ndarray, margin: float) -> np.ndarray:
    second, first = np.partition(logits, -2, axis=1)[:, -2:].T
    return softmax(logits * np.float32(margin / max(float((first - second).mean()), 1e-4)), axis=1)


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
