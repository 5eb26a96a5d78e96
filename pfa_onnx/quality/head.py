"""A head: a tensor near the end of a model, on which the drop is measured."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

KINDS = ("classes", "detections", "embedding", "values", "ignore")


@dataclass(frozen=True)
class Head:
    tensor: str
    output: str  # the graph output it was found from
    kind: str
    axis: int  # of the channels or classes; the tensor's rank if it has no such axis
    also: tuple[str, ...] = ()  # further outputs that come from it, such as labels beside probabilities

    # Classes:
    probabilities: bool = False  # it holds them in place of logits, because its Softmax cannot be walked past
    blank: int | None = None  # the class that means nothing: CTC's blank, or a detector's background

    # Detections:
    grid: int = 0  # heads on one grid describe the same positions; negative for a map of scores without boxes
    role: str = "boxes"  # or how its channels become scores: "sigmoid", "softmax", or "yolo" (box, objectness, classes)
    anchors: int = 1

    @property
    def pool(self) -> str:
        """Heads of one pool count together, as one of a detector's grids may hold nothing that is confident."""
        return "" if self.kind == "detections" and self.grid >= 0 else self.tensor


def output_kinds(outputs: Sequence[str], heads: Sequence[Head]) -> dict[str, str]:
    """The kind of each of a model's outputs."""
    ordered = sorted(heads, key=lambda head: -KINDS.index(head.kind))  # of an output's heads, the most telling names it
    kinds = {output: head.kind for head in ordered for output in (head.output, *head.also)}
    return {output: kinds.get(output, "ignore") for output in outputs}


def channels_last(array: np.ndarray, axis: int) -> np.ndarray:
    """A view with at least one axis of positions, then the channels."""
    return np.atleast_2d(array[..., None] if axis >= array.ndim else np.moveaxis(array, axis, -1))


def as_rows(array: np.ndarray, axis: int) -> np.ndarray:
    """float32 [positions, channels]."""
    array = channels_last(array, axis)
    return array.reshape(-1, array.shape[-1]).astype(np.float32, copy=False)


def targets(heads: Sequence[Head]) -> list[list[Head]]:
    """The heads that are measured together: those of one detection grid, or else each alone."""
    together: dict[int | str, list[Head]] = {}
    for head in heads:
        together.setdefault(head.grid if head.kind == "detections" else head.tensor, []).append(head)
    return list(together.values())
