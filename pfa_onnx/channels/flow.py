"""What a rule can do with labels, and the record of what the rules did."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
from onnx import NodeProto

from pfa_onnx.channels.cut import Cut, Take
from pfa_onnx.channels.labels import Labels, Shape, collapse, conform, first, stretch, varying
from pfa_onnx.graph import Graph, Layer

AS_POSITIONS = "takes them as positions, not as channels"


class Mark(Enum):
    """Facts about labels that do not decide whether they can be cut."""

    RESIDUAL = auto()
    HEADS = auto()
    NORMALISED = auto()
    OUTPUT = auto()


@dataclass(frozen=True)
class LineUp:
    """An operand with no labels that meets `labels`. `axes` maps their axes to its own; None broadcasts."""

    node: NodeProto
    index: int
    labels: Labels
    axes: Mapping[int, int] | None


def describe(node: NodeProto) -> str:
    return f"{node.op_type} '{node.name or _first_output(node)}'"


def _first_output(node: NodeProto) -> str:
    return next(filter(None, node.output))


class Flow:
    """The labels of a graph's tensors. A tensor that has none keeps its shape.

    Every `why` completes a sentence that starts with the operator and the node, and calls the channels "them".
    """

    def __init__(self, graph: Graph, layers: Sequence[Layer]) -> None:
        self.graph = graph
        self.layers = {layer.name: layer for layer in layers}
        self.count = 1  # label 0 is never given out: it comes to stand for all that are pinned
        self.labels: dict[str, Labels] = {}
        self.from_shapes: set[str] = set()  # tensors computed from sizes and constants alone
        self.covered: set[str] = set()  # outputs of the nodes that a layer has labelled as a part of itself
        self.writes: dict[str, Labels] = {}  # layer name -> a label for each filter
        self.inputs: dict[str, Labels] = {}  # layer name -> a label for each input channel, if its input has any
        self.unions: list[tuple[Labels, Labels]] = []
        self.pins: list[tuple[Labels, str]] = []
        self.ties: list[tuple[Labels, str]] = []
        self.marks: dict[Mark, list[Labels]] = defaultdict(list)
        self.line_ups: list[LineUp] = []
        self.takes: list[Take] = []
        self.fixes: list[tuple[str, Callable[[Cut], None]]] = []

    @property
    def reads(self) -> dict[str, Labels]:
        return {name: labels for name, labels in self.inputs.items() if not self.layers[name].depthwise}

    def layer_at(self, node: NodeProto) -> Layer | None:
        return self.layers.get(_first_output(node))

    def shape(self, tensor: str) -> Shape:
        return self.graph.tensors[tensor].shape

    def rank(self, tensor: str) -> int:
        return len(self.shape(tensor))

    def is_dynamic(self, tensor: str, axis: int) -> bool:
        return self.graph.tensors[tensor].dynamic[axis]

    def fresh(self, *shape: int) -> Labels:
        labels = np.arange(self.count, self.count + int(np.prod(shape)), dtype=np.int32).reshape(shape)
        self.count += labels.size
        return labels

    def give(self, node: NodeProto, labels: Labels | None, index: int = 0) -> None:
        """Label an output of `node`. One that would have a single label cannot lose it, so that label is pinned."""
        if labels is None:
            return
        collapsed = collapse(labels)
        if collapsed.size == 1:
            self.pin(node, collapsed, "makes a tensor of a single channel")
        else:
            self.labels[node.output[index]] = collapsed

    def pin(self, node: NodeProto, labels: Labels | None, why: str) -> None:
        if labels is not None:
            self.pins.append((labels, f"{describe(node)} {why}"))

    def union(self, arrays: Sequence[Labels]) -> Labels:
        """Make the labels that meet go together. Returns labels for the result."""
        distinct = conform(list({id(labels): labels for labels in arrays}.values()))
        result = distinct[0]
        for labels in distinct[1:]:
            self.unions.append((result, labels))
            result = np.minimum(result, labels)
        return result

    def tie(self, node: NodeProto, labels: Labels | None, axes: Iterable[int], why: str) -> Labels | None:
        """Make the labels along `axes` go together. Returns what is left, or None if that pinned them all."""
        if labels is None:
            return None
        tied = [axis % labels.ndim for axis in axes if labels.shape[axis] > 1]
        if not tied:
            return labels
        head = first(labels, tied)
        self.unions.append((np.broadcast_to(head, labels.shape), labels))
        self.ties.append((head, f"{describe(node)} {why}"))
        head = collapse(head)
        if head.size == 1:
            self.pin(node, head, why)
            return None
        return head

    def tie_runs(self, node: NodeProto, vector: Labels | None, runs: int, why: str) -> Labels | None:
        """Divide a vector of labels into equal runs that each go together. Returns one label for each run."""
        if vector is None:
            return None
        heads = self.tie(node, vector.reshape(runs, -1), [1], why)
        return None if heads is None else stretch(heads, 0, runs).ravel()

    def channels(self, node: NodeProto, axis: int, index: int = 0, why: str = AS_POSITIONS) -> Labels | None:
        """One label for each entry along `axis` of an input, whose other axes the node needs whole."""
        name = node.input[index]
        if (labels := self.labels.get(name)) is None:
            return None
        axis %= labels.ndim
        others = [other for other in varying(labels) if other != axis]
        if (left := self.tie(node, labels, others, why)) is None:
            return None
        return stretch(left, axis, self.shape(name)[axis]).ravel()

    def mark(self, mark: Mark, labels: Labels | None) -> None:
        if labels is not None:
            self.marks[mark].append(labels)

    def line_up(
        self, node: NodeProto, index: int, labels: Labels | None, axes: Mapping[int, int] | None = None
    ) -> None:
        """Once the axis of the cut is known: cut this operand with `labels`, ignore it, or pin them."""
        if labels is not None and has_input(node, index):
            self.line_ups.append(LineUp(node, index, labels, axes))

    def take(self, node: NodeProto, index: int, axis: int, vector: Labels, at_run_time: bool = False) -> None:
        """Cut an operand, whose slices along `axis` have the labels in `vector`."""
        self.takes.append(Take(node, index, axis, vector, at_run_time))

    def on_cut(self, tensor: str, fix: Callable[[Cut], None]) -> None:
        """Call `fix` in every cut that changes the shape of `tensor`."""
        self.fixes.append((tensor, fix))


def has_input(node: NodeProto, index: int) -> bool:
    return index < len(node.input) and node.input[index] != ""
