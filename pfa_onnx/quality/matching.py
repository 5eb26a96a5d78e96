"""Score a list of detections against the original's, in whatever order they come."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from pfa_onnx.quality.balance import Coverage
from pfa_onnx.quality.box_lists import table
from pfa_onnx.quality.detectors import score_loss
from pfa_onnx.quality.head import BoxLayout
from pfa_onnx.quality.loss import Loss, worst_class
from pfa_onnx.samples import Batch

MOST_DETECTIONS = 100  # of an image, as COCO scores them
RAW_LIST = 1000  # a longer list has a box for every anchor, and its caller suppresses the duplicates
FOUND = 0.5  # the IoU at which a box is taken for the same object
NEAR_THE_END = 0.1  # a full list may drop a detection whose score is within this share of its lowest


@dataclass(frozen=True)
class Detections:
    """Of one image, the best first."""

    corners: np.ndarray
    scores: np.ndarray  # [detections, classes], or one column beside `labels`
    labels: np.ndarray  # [detections, any]
    others: list[np.ndarray]

    @property
    def best(self) -> np.ndarray:
        return self.scores.max(1)

    @property
    def classes(self) -> np.ndarray:
        return self.labels[:, -1].clip(0, 2**16).astype(int) if self.labels.shape[1] else self.scores.argmax(1)


def decode(layout: BoxLayout, values: Mapping[str, np.ndarray], batch: Batch) -> list[Detections]:
    """For each image. A list without a batch axis is one image's."""

    def part(name: str, columns: Sequence[int] | slice = slice(None)) -> np.ndarray:
        return table(values[name], layout.axis)[: batch.count, :, columns].astype(np.float32)

    boxes, scores = part(*layout.boxes), part(*layout.scores)
    if not layout.corners:
        boxes = np.concatenate([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], axis=2)
    if layout.squash:
        scores = softmax(scores, axis=2) if layout.squash == "softmax" else expit(scores)
    if layout.background is not None:
        scores[..., layout.background] = 0
    if layout.objectness:
        scores = scores[..., :1] * scores[..., 1:]
    labels = np.concatenate([boxes[..., :0], *(part(*each) for each in layout.labels)], axis=2)
    others, found = [part(name) for name in layout.others], []
    for image, (corners, score) in enumerate(zip(boxes, scores)):
        kept = np.argsort(-score.max(1), kind="stable")[:MOST_DETECTIONS]
        if len(corners) > RAW_LIST:
            kept = kept[_unsuppressed(corners[kept], score[kept].argmax(1))]
        found.append(Detections(corners[kept], score[kept], labels[image, kept], [o[image, kept] for o in others]))
    return found


def overlaps(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Intersection over union of each pair. Equal boxes have 1, even with no area."""
    (low, high), (other_low, other_high) = np.split(some[:, None], 2, axis=2), np.split(others, 2, axis=1)
    sides = np.minimum(high, other_high) - np.maximum(low, other_low)
    shared = sides.clip(min=0).prod(2)
    union = (high - low).prod(2) + (other_high - other_low).prod(1) - shared
    return np.where((some[:, None] == others).all(2), 1, shared / union.clip(min=1e-30))


def _unsuppressed(corners: np.ndarray, classes: np.ndarray) -> np.ndarray:
    repeats = np.triu((overlaps(corners, corners) > FOUND) & (classes[:, None] == classes), 1)
    kept = np.ones(len(corners), bool)
    for index in range(len(kept)):
        if kept[index]:
            kept &= ~repeats[index]
    return kept


def box_losses(
    layout: BoxLayout, samples: Sequence[int], before: Sequence[Detections], after: Sequence[Detections]
) -> list[Loss]:
    """A detection counts by its score, and every class the same. `samples` numbers the images."""
    if not all(np.isfinite(part).all() for each in after for part in (each.corners, each.scores)):
        return [Loss("the outputs are not finite", layout.boxes[0], np.zeros(1, int), np.full(1, np.inf), np.ones(1))]
    longest = max(len(each.scores) for each in before)
    pairs = [_pairs(old, new) for old, new in zip(before, after)]
    parts = [_compared(old, new, pair, longest) for old, new, pair in zip(before, after, pairs)]
    classes, lost, out_of = map(np.concatenate, zip(*parts))
    if not len(classes):
        return []
    sample = np.repeat(samples, [len(part[0]) for part in parts])
    weight = Coverage.of(np.bincount(classes, out_of / 2), len(samples)).weights[classes]
    worst = worst_class(layout.boxes[0], classes, weight * lost)
    losses = [Loss("detections lost or moved, matched by their overlap", worst, sample, weight * lost, weight * out_of)]
    sample = np.repeat(samples, [len(pair[0]) for pair in pairs])
    weight = np.concatenate([old.best[pair[0]] ** 2 for old, pair in zip(before, pairs)])
    for index, name in enumerate(layout.others if len(sample) else ()):
        old, new = (
            np.concatenate([each.others[index][pair[side]] for each, pair in zip(found, pairs)])
            for side, found in enumerate((before, after))
        )
        error, variance = np.square(new - old).mean(1), old.var() or 1
        losses.append(Loss("variance lost on matched detections", name, sample, weight * error, weight * variance))
    return losses


def _pairs(old: Detections, new: Detections) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The matched detections of each, and their IoU."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and only detectors need it

    iou = overlaps(old.corners, new.corners) * (old.labels[:, None] == new.labels).all(2)
    alike = 1 - np.abs(old.scores[:, None] - new.scores).max(2)
    rows, columns = linear_sum_assignment(iou * (iou > FOUND) * alike, maximize=True)
    found = iou[rows, columns] > FOUND
    return rows[found], columns[found], iou[rows[found], columns[found]]


def _compared(
    old: Detections, new: Detections, pairs: tuple[np.ndarray, np.ndarray, np.ndarray], longest: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The class, the loss and the worth of each match, each detection that was lost, and each that is new."""
    rows, columns, iou = pairs
    lost, out_of = score_loss(old.scores[rows], new.scores[columns])
    # A small shift adds to a box's own error in quadrature, and at FOUND the object is lost.
    parts = [(old.classes[rows], lost + (out_of - lost).clip(min=0) * ((1 - iou) / (1 - FOUND)) ** 2, out_of)]
    for own, other, matched in ((old, new, rows), (new, old, columns)):
        alone = np.delete(np.arange(len(own.scores)), matched)
        worth, best = np.square(own.scores[alone]).sum(1), own.best[alone]
        lowest = other.best.min() if len(other.scores) >= max(longest, 2) else 0
        missed = ((best - lowest) / (NEAR_THE_END * best + 1e-30)).clip(0, 1) if best.size and best[0] > lowest else 1
        parts.append((own.classes[alone], worth * missed, worth))
    classes, lost, out_of = map(np.concatenate, zip(*parts))
    return classes, lost, out_of
