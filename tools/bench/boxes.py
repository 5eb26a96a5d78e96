"""Detections as arrays. A row is score, class, centre x, centre y, width, height."""

import numpy as np

MOST = 100
SCORE, CLASS, BOX = 0, 1, slice(2, 6)


def overlaps(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Intersection over union of one box with each of the others."""
    low = np.maximum(box[:2] - box[2:] / 2, others[:, :2] - others[:, 2:] / 2)
    high = np.minimum(box[:2] + box[2:] / 2, others[:, :2] + others[:, 2:] / 2)
    shared = np.clip(high - low, 0, None).prod(1)
    return shared / np.maximum(box[2:].prod() + others[:, 2:].prod(1) - shared, 1e-12)


def best(scores: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """The best cells of a cells × classes table, best first. Per-class NMS sets a duplicate's score to zero."""
    rows = np.column_stack([scores.max(1), scores.argmax(1), boxes])
    rows = rows[np.argsort(-rows[:, SCORE], kind="stable")[:MOST]]
    for index, row in enumerate(rows):
        if row[SCORE] > 0:
            later = rows[index + 1 :]
            later[(later[:, CLASS] == row[CLASS]) & (overlaps(row[BOX], later[:, BOX]) > 0.45), SCORE] = 0
    return rows


def matches(found: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Which detections, taken in order, claim a wanted box of their class at IoU 0.5. A box is claimed once."""
    hits, free = np.zeros(len(found), bool), np.ones(len(wanted), bool)
    for index, row in enumerate(found):
        overlap = overlaps(row[BOX], wanted[:, BOX]) * (free & (wanted[:, CLASS] == row[CLASS]))
        if overlap.max(initial=0) >= 0.5:
            hits[index], free[overlap.argmax()] = True, False
    return hits
