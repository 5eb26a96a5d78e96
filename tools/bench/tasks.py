"""How each kind of model is scored."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from scipy.special import expit, logsumexp
from scipy.stats import spearmanr

from bench import boxes
from bench.dataset import Feed


@dataclass(frozen=True)
class Reference:
    """What a model's answers are held against."""

    labels: np.ndarray
    original: np.ndarray
    metadata: dict[str, str]


@dataclass(frozen=True)
class Task:
    metric: str
    answer: Callable[[np.ndarray, Feed], np.ndarray]
    """Reduces a batch's first output to one small row per sample, which is all that is kept."""
    score: Callable[[np.ndarray, Reference], float]
    higher_is_better: bool = True
    neighbours: bool = False


def neighbours_kept(embeddings: np.ndarray, original: np.ndarray) -> float:
    """Percent of each sample's ten nearest neighbours that are still among its ten nearest."""

    def nearest(vectors: np.ndarray) -> np.ndarray:
        similarity = vectors @ vectors.T
        np.fill_diagonal(similarity, -np.inf)
        return np.argsort(-similarity, axis=1, kind="stable")[:, :10]

    return 100 * float((nearest(embeddings)[:, :, None] == nearest(original)[:, None, :]).any(2).mean())


def _best_class(output: np.ndarray, feed: Feed) -> np.ndarray:
    return output.argmax(-1)


def _accuracy(answers: np.ndarray, reference: Reference) -> float:
    return 100 * float(np.mean(answers == reference.labels))


def _sentence_embedding(output: np.ndarray, feed: Feed) -> np.ndarray:
    total = np.einsum("btc,bt->bc", output, feed["attention_mask"].astype(output.dtype))
    return total / np.linalg.norm(total, axis=1, keepdims=True)


def _spearman(embeddings: np.ndarray, reference: Reference) -> float:
    return 100 * float(spearmanr((embeddings[0::2] * embeddings[1::2]).sum(1), reference.labels).statistic)


def _same_ranks(scores: np.ndarray, reference: Reference) -> float:
    return 100 * float(spearmanr(scores, reference.original).statistic)


def _exact_lines(answers: np.ndarray, reference: Reference) -> float:
    alphabet = ["", *reference.metadata["character"].splitlines(), " "]
    lines = ["".join(alphabet[index] for index, _ in groupby(steps)) for steps in answers]
    same = [a.upper().replace(" ", "") == b.upper().replace(" ", "") for a, b in zip(lines, reference.labels)]
    return 100 * float(np.mean(same))


def _fastestdet_boxes(output: np.ndarray, feed: Feed) -> np.ndarray:
    side = output.shape[-1]
    corners = np.indices((side, side))[::-1].reshape(2, -1).T

    def decode(cells: np.ndarray) -> np.ndarray:
        centres = (np.tanh(cells[:, 1:3]) + corners) / side
        return boxes.best(cells[:, :1] ** 0.6 * cells[:, 5:] ** 0.4, np.hstack([centres, expit(cells[:, 3:5])]))

    return np.array([decode(maps.reshape(len(maps), -1).T) for maps in output])


def _average_precision(answers: np.ndarray, reference: Reference) -> float:
    found = [rows[rows[:, boxes.SCORE] > 0] for rows in answers]
    truth = reference.labels
    hits = np.concatenate([boxes.matches(rows, truth[truth[:, 0] == photo]) for photo, rows in enumerate(found)])
    hits = hits[np.argsort(-np.concatenate(found)[:, boxes.SCORE], kind="stable")]
    precision = hits.cumsum() / np.arange(1, len(hits) + 1)
    return 100 * float(np.maximum.accumulate(precision[::-1])[::-1][hits].sum() / len(truth))


def _yolov8_boxes(output: np.ndarray, feed: Feed) -> np.ndarray:
    return np.array([boxes.best(cells[4:].T, cells[:4].T) for cells in output])


def _confident_kept(answers: np.ndarray, reference: Reference) -> float:
    """Of the original's detections over 0.5, those still found over 0.25, the threshold that Ultralytics uses."""
    confident = [rows[rows[:, boxes.SCORE] > 0.5] for rows in reference.original]
    kept = [boxes.matches(rows[rows[:, boxes.SCORE] > 0.25], wanted).sum() for rows, wanted in zip(answers, confident)]
    return 100 * float(sum(kept) / sum(map(len, confident)))


def _surprise(output: np.ndarray, feed: Feed) -> np.ndarray:
    """For each sentence: the summed negative log-likelihood of its next tokens, and how many there are."""
    logits, following, real = output[:, :-1], feed["input_ids"][:, 1:], feed["attention_mask"][:, 1:]
    surprise = logsumexp(logits, axis=-1) - np.take_along_axis(logits, following[..., None], -1)[..., 0]
    return np.column_stack([(surprise * real).sum(1), real.sum(1)])


def _perplexity(answers: np.ndarray, reference: Reference) -> float:
    return float(np.exp(answers[:, 0].sum() / answers[:, 1].sum()))


def _variance_lost(answers: np.ndarray, reference: Reference) -> float:
    rows = reference.original.reshape(-1, answers.shape[-1])
    return 100 * float(np.mean((answers - reference.original) ** 2) / rows.var(0).mean())


CLASSES = Task("top-1", _best_class, _accuracy)
SIMILARITY = Task("Spearman × 100", _sentence_embedding, _spearman, neighbours=True)
RANKS = Task("Spearman × 100 with the original", lambda output, feed: output[:, 0], _same_ranks)
TEXT_LINES = Task("exact lines", _best_class, _exact_lines)
FASTESTDET = Task("AP50", _fastestdet_boxes, _average_precision)
YOLOV8 = Task("% of confident detections kept", _yolov8_boxes, _confident_kept)
NEXT_TOKEN = Task("perplexity", _surprise, _perplexity, higher_is_better=False)
VALUES = Task("% of variance lost", lambda output, feed: output, _variance_lost, higher_is_better=False)
