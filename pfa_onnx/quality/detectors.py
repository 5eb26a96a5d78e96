"""Tell a detector's scores from its boxes, at the layers that compute them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod

import numpy as np
from scipy.special import expit, softmax

from pfa_onnx.graph import Graph, Layer
from pfa_onnx.quality.head import Head, as_rows

RARE_LOGIT = -2.5  # most positions hold nothing, so a score's median lies below this
BOX = 4
MOST_ANCHORS = 9
# A score that lies near its threshold crosses it with a chance in proportion to how far it moves. So below this share
# of its size, a change counts in proportion, and not by its square. Chosen against the true drops of two detectors.
SCORE_CROSSING = 0.6

Uses = Mapping[str, int]


def may_hold_scores(graph: Graph, tensor: str, uses: Uses) -> bool:
    return tensor not in graph.hidden and len(graph.tensors[tensor].shape) > 2 and list(uses) != ["decoded"]


def detector_heads(
    graph: Graph,
    writers: Mapping[str, Layer],
    sources: Mapping[str, Mapping[str, Uses]],
    values: Mapping[str, np.ndarray],
) -> list[Head]:
    """The last layers that lie on a grid with both scores and boxes. `sources` gives each output's last layers."""
    grids: dict[tuple[int, ...], list[Head]] = {}
    for output, found in sources.items():
        for tensor, uses in found.items():
            axis, shape = writers[tensor].output_axis, graph.tensors[tensor].shape
            positions = shape[:axis] + shape[axis + 1 :]
            if tensor not in graph.hidden and prod(positions[1:]) > 1:
                head = Head(tensor, output, "detections", axis)
                if may_hold_scores(graph, tensor, uses):
                    head = _with_role(head, uses, as_rows(values[tensor], axis))
                grids.setdefault(positions, []).append(head)

    heads = []
    for number, grid in enumerate(grids.values()):
        roles = {head.role for head in grid}
        boxes = any(head.role == "boxes" and writers[head.tensor].out_channels >= BOX for head in grid)
        if "sigmoid" in roles:  # beside an objectness, the commonest class is a real one
            grid = [replace(head, blank=None) for head in grid]
        scored = any(head.role == "sigmoid" or head.blank is not None for head in grid)
        if "yolo" in roles or (boxes and scored):
            heads += [replace(head, grid=number) for head in grid]
    return heads


def _with_role(head: Head, uses: Uses, rows: np.ndarray) -> Head:
    usual, width = np.median(rows, axis=0), rows.shape[1]
    for anchors in range(MOST_ANCHORS, 0, -1):
        if width % anchors == 0 and width // anchors > BOX:
            each = usual.reshape(anchors, -1)
            if (each[:, :BOX] > RARE_LOGIT).all() and (each[:, BOX] < 2 * RARE_LOGIT).all() and "softmax" not in uses:
                return replace(head, role="yolo", anchors=anchors)
    rare = np.median(usual) < RARE_LOGIT and usual.max() < 0
    if "softmax" in uses and width % uses["softmax"] == 0 and "sigmoid" not in uses:
        wins = np.bincount(rows.reshape(-1, uses["softmax"]).argmax(1))
        blank = int(wins.argmax()) if wins.max() > wins.sum() / 2 else None
        return replace(head, role="softmax", anchors=width // uses["softmax"], blank=blank)
    if rare or (list(uses) == ["sigmoid"] and width != BOX):
        return replace(head, role="sigmoid")
    return head


def scores(heads: Sequence[Head], rows: Sequence[np.ndarray]) -> np.ndarray:
    """[positions, candidates]: the detection scores that the rows of one grid's heads give."""
    factors = [factor for head, block in zip(heads, rows) for factor in _factors(head, block)]
    factors.sort(key=lambda factor: -factor.shape[1])
    total = factors[0]
    for factor in factors[1:]:  # an objectness or a centredness, one for each anchor
        repeats, rest = divmod(total.shape[1], factor.shape[1])
        total = total * (factor.max(1, keepdims=True) if rest else factor.repeat(repeats, axis=1))
    return total


def score_loss(before: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row of scores: what is lost, and out of how much."""
    moved = np.abs(after - before)
    return (moved * np.maximum(moved, SCORE_CROSSING * before)).sum(1), (np.square(before) + np.square(after)).sum(1)


def _factors(head: Head, rows: np.ndarray) -> list[np.ndarray]:
    each = rows.reshape(len(rows), head.anchors, rows.shape[1] // head.anchors)
    if head.role == "sigmoid":
        parts = [expit(each)]
    elif head.role == "softmax":
        parts = [np.delete(softmax(each, axis=2), [] if head.blank is None else head.blank, axis=2)]
    elif head.role == "yolo":
        parts = np.split(expit(each[..., BOX:]), [1], axis=2)
    else:
        parts = []
    return [part.reshape(len(rows), prod(part.shape[1:])) for part in parts if part.shape[2]]


def box_columns(heads: Sequence[Head], widths: Sequence[int]) -> np.ndarray:
    """Which of a grid's channels, head after head, place a box."""
    return np.concatenate(
        [
            np.arange(width) % (width // head.anchors) < BOX
            if head.role == "yolo"
            else np.full(width, head.role == "boxes")
            for head, width in zip(heads, widths)
        ]
    )
