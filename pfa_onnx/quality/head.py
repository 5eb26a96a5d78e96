"""A head: a tensor near the end of a model, on which the drop is measured."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

KINDS = ("classes", "detections", "embedding", "values", "ignore")
MOST_QUANTITIES = 64  # more columns are one quantity, such as a spectrum or a feature vector

type Use = Literal["labels", "scores", "lines", "words", "positions", "sentences", "features"]


@dataclass(frozen=True)
class BoxLayout:
    """Where a list of detections keeps what. Each part is an output, and some columns of its rows."""

    boxes: tuple[str, tuple[int, ...]]
    scores: tuple[str, tuple[int, ...]]
    labels: tuple[tuple[str, tuple[int, ...]], ...]
    others: tuple[str, ...]  # outputs with something more for each box, such as its mask
    axis: int  # along which the detections lie: 0 where there is no batch axis
    corners: bool  # else centre and size
    squash: str | None  # what turns the scores into probabilities: "sigmoid" or "softmax"
    background: int | None  # the column of the scores that means nothing
    objectness: bool  # the first column of the scores multiplies the others


@dataclass(frozen=True)
class Head:
    """A tensor whose kind is in doubt has a head for each kind, and so the stricter one holds."""

    tensor: str
    output: str  # the graph output it was found from
    kind: str
    axis: int  # of the channels or classes; the tensor's rank if it has no such axis
    also: tuple[str, ...] = ()  # further outputs that come from it, such as labels beside probabilities
    # Classes are one label a sample, a ranker's score, CTC lines, a language model's words, or a label a position.
    # Embeddings are of sentences if their tokens get pooled. Values are features if no column has its own meaning.
    use: Use | None = None

    # Classes:
    probabilities: bool = False  # it holds them in place of logits, because its Softmax cannot be walked past
    blank: int | None = None  # the class that means nothing: CTC's blank, or a detector's background

    # Values:
    added: tuple[float, ...] = ()  # of each column's variance, the share that a copy of the input does not explain

    # Detections:
    grid: int = 0  # heads on one grid describe the same positions; negative for a map of scores without boxes
    role: str = "boxes"  # or how its channels become scores: "sigmoid", "softmax", or "yolo" (box, objectness, classes)
    anchors: int = 1
    layout: BoxLayout | None = None  # of a list of decoded boxes, whose order means nothing

    @property
    def pool(self) -> str:
        """Heads of one pool count together, as one of a detector's grids may hold nothing that is confident."""
        return "" if self.kind == "detections" and self.grid >= 0 else f"{self.kind} {self.tensor}"


def output_kinds(outputs: Sequence[str], heads: Sequence[Head]) -> dict[str, str]:
    """The kind of each of a model's outputs."""
    ordered = sorted(heads, key=lambda head: -KINDS.index(head.kind))  # of an output's heads, the most telling names it
    kinds = {output: head.kind for head in ordered for output in (head.output, *head.also)}
    return {output: kinds.get(output, "ignore") for output in outputs}


def in_doubt(heads: Sequence[Head]) -> list[str]:
    """The outputs that are held to be values as well as something else."""
    values = {head.output for head in heads if head.kind == "values"}
    return list(dict.fromkeys(head.output for head in heads if head.kind != "values" and head.output in values))


def as_classifier(heads: Sequence[Head]) -> list[Head]:
    """For a user who has said that the model classifies. One doubtful output does so, if no other surely does."""
    doubtful = in_doubt(heads)
    classes = [head.output for head in heads if head.kind == "classes"]
    chosen = classes[:1] if set(classes) <= set(doubtful) else []
    return [
        head for head in heads if head.output not in doubtful or (head.kind == "classes") == (head.output in chosen)
    ]


def channels_last(array: np.ndarray, axis: int) -> np.ndarray:
    """A view with at least one axis of positions, then the channels."""
    return np.atleast_2d(array[..., None] if axis >= array.ndim else np.moveaxis(array, axis, -1))


def as_rows(array: np.ndarray, axis: int) -> np.ndarray:
    """float32 [positions, channels]."""
    array = channels_last(array, axis)
    return array.reshape(-1, array.shape[-1]).astype(np.float32, copy=False)


def in_order(heads: Sequence[Head]) -> list[Head]:
    """The heads that two models fill in the same order, and that can be compared position by position."""
    return [head for head in heads if head.layout is None]


def targets(heads: Sequence[Head]) -> list[list[Head]]:
    """Of the heads in order, those that are measured together: those of one detection grid, or else each alone."""
    together: dict[int | str, list[Head]] = {}
    for head in in_order(heads):
        together.setdefault(head.grid if head.kind == "detections" else head.pool, []).append(head)
    return list(together.values())
