"""Find the boxes, scores and labels in a detector's decoded outputs, by their shapes and values."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from pfa_onnx.quality.detectors import BOX
from pfa_onnx.quality.head import BoxLayout

type Columns = tuple[str, tuple[int, ...]]
type Runs = Sequence[Mapping[str, np.ndarray]]


def table(array: np.ndarray, axis: int) -> np.ndarray:
    """[images, detections, columns], of an output whose detections lie along `axis`."""
    moved = array[None] if axis == 0 else np.moveaxis(array, min(axis, array.ndim - 1), 1)
    return moved.reshape(*moved.shape[:2], int(np.prod(moved.shape[2:])))


def find_layout(runs: Runs, samples: Sequence[int], known: Collection[str]) -> BoxLayout | None:
    """`runs` holds the outputs on a few batches of `samples`. Boxes and scores in one output look like any table, so
    only those that are `known` to hold detections are taken apart."""
    first, count = max(zip(runs, samples), key=lambda pair: sum(value.size for value in pair[0].values()))
    for name, value in sorted(first.items(), key=lambda pair: (pair[1].shape[-1:] != (BOX,), "box" not in pair[0])):
        if value.dtype.kind != "f" or not 2 <= value.ndim <= 4 or not value.size:
            continue
        for axis in _list_axes(value.shape, count, name in known):
            length = value.shape[axis]
            lists = [each for each, other in first.items() if each == name or _lists(other.shape, length, axis)]
            rows = {each: _rows(runs, each, axis) for each in lists}
            hinted = rows[name].shape[1] == BOX and ("box" in name.lower() or any(map(_named_as_scores, lists)))
            if (hinted or name in known) and (layout := _layout(name, rows, axis)):
                return layout
    return None


def _list_axes(shape: tuple[int, ...], samples: int, known: bool) -> list[int]:
    if len(shape) == 2:
        return [0] if known or shape[0] != samples else []  # one row a sample is a regression
    if len(shape) == 4:
        return [axis for axis in (1, 2) if shape[3 - axis] == 1]
    return [2, 1] if BOX <= shape[1] < shape[2] and known and shape[2] > 300 else [1] * (shape[1] > 1)


def _lists(shape: tuple[int, ...], length: int, axis: int) -> bool:
    return len(shape) > min(axis, 1) and shape[min(axis, len(shape) - 1)] == length


def _rows(runs: Runs, name: str, axis: int) -> np.ndarray:
    tables = [table(run[name], axis) for run in runs]
    return np.concatenate([each.reshape(-1, each.shape[2]) for each in tables]).astype(np.float32)


def _layout(name: str, rows: Mapping[str, np.ndarray], axis: int) -> BoxLayout | None:
    whole = {each: (values == values.round()).all(0) for each, values in rows.items()}
    box, rest = _box_columns(rows[name], whole[name])
    if len(box) < BOX:
        return None
    measured: list[Columns] = [(name, rest)] * bool(rest)
    measured += [(each, tuple(range(len(whole[each])))) for each in rows if each != name and not whole[each].all()]
    if not measured:
        return None
    scored = min(measured, key=lambda part: (part[0] != name, not _named_as_scores(part[0]), len(part[1])))
    labels = [(each, (0,)) for each in rows if whole[each].tolist() == [True]]
    labels += [(name, (column,)) for column in np.flatnonzero(whole[name]).tolist() if column not in box]

    found, corners = rows[scored[0]][:, scored[1]], rows[name][:, box]
    ordered = (corners[:, 2:] >= corners[:, :2]).all(1).mean() > 0.98
    if not ordered and (corners[:, 2:] < 0).any():  # offsets from anchors, which only the caller can decode
        return None
    logits = bool(found.min() < 0 or found.max() > 1)
    wins = np.bincount(found.argmax(1))
    empty = found.shape[1] > 1 and wins.max() > 0.5 * wins.sum() and wins.argmax() in (0, found.shape[1] - 1)
    exclusive = bool(empty and (np.median(found.max(1)) > 0 if logits else np.allclose(found.sum(1), 1, atol=0.01)))
    squash = ("softmax" if exclusive else "sigmoid") if logits else None
    if logits and scored[0] == name:
        return None
    return BoxLayout(
        (name, box),
        scored,
        tuple(labels),
        tuple(each for each, _ in measured if each not in (name, scored[0])),
        axis,
        bool(ordered),
        squash,
        int(wins.argmax()) if exclusive else None,
        # Classes that are sure where there is nothing only say which it would be.
        bool(not exclusive and found.shape[1] > 1 and np.median(found[:, 1:].sum(1)) > 0.5 > np.median(found[:, 0])),
    )


def _box_columns(rows: np.ndarray, whole: np.ndarray) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The box's columns, and the other ones that hold no whole numbers."""
    if rows.shape[1] == BOX:
        return tuple(range(BOX)), ()
    columns = tuple(np.flatnonzero(~whole).tolist())
    if len(columns) == BOX + 1:  # the score is the first or the last, and lists are sorted by it
        first, last = ((np.diff(rows[:, column]) <= 0).sum() for column in (columns[0], columns[-1]))
        if rows[:, columns[-1]].max() > 1 or (first > last and rows[:, columns[0]].max() <= 1):
            return columns[1:], columns[:1]
    return columns[:BOX], columns[BOX:]


def _named_as_scores(name: str) -> bool:
    return any(word in name.lower() for word in ("score", "logit", "conf", "prob", "class"))
