"""Walk back from a model's outputs to the tensors that its last layers compute."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto

from pfa_onnx.graph import Graph, Layer, attribute

RELAYS = {"Identity", "Cast", "Dropout", "QuantizeLinear", "DequantizeLinear"}
RESHAPES = RELAYS | {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"}
MOVES = RESHAPES | {"Concat", "Split", "Slice", "Gather"}
SQUASHES = {"Softmax": "softmax", "LogSoftmax": "softmax", "ArgMax": "softmax", "TopK": "softmax", "Sigmoid": "sigmoid"}
SUMS = {"Conv", "MatMul", "ReduceSum"}
CHOOSERS = {"TopK", "NonMaxSuppression", "NonZero", "Compress", "Unique"}
MOST_JOINED = 8  # more are the steps of an unrolled loop


@dataclass(frozen=True)
class End:
    """An output with its last Softmax, Sigmoid and choice of label taken off."""

    tensor: str
    squash: str | None = None
    axis: int | None = None  # that a Softmax acts on
    squashed: str | None = None  # the result of that Softmax or Sigmoid


def reordered(graph: Graph, layers: Iterable[Layer]) -> set[str]:
    """The tensors whose rows are chosen or sorted by what the layers compute, so differently in two models."""
    computed, found = {layer.name for layer in layers}, set[str]()
    for node in graph.nodes:
        operands = _data_operands(graph, node)
        if not computed.isdisjoint(operands):
            computed.update(node.output)
            if node.op_type in CHOOSERS or not found.isdisjoint(operands):
                found.update(node.output)
    return found


def is_float(graph: Graph, name: str) -> bool:
    return name in graph.tensors and np.issubdtype(graph.tensors[name].dtype, np.floating)


def find_end(graph: Graph, output: str) -> End | None:
    """None if no real number that depends on the data lies behind `output`."""
    end, name = None, output
    while node := graph.producer.get(name):
        if end is None and is_float(graph, name) and name not in graph.hidden:
            end = End(name)
        operands = _data_operands(graph, node)
        if not operands:
            break
        if node.op_type in SQUASHES and is_float(graph, operands[0]) and operands[0] not in graph.hidden:
            end = End(operands[0], SQUASHES[node.op_type], _squashed_axis(graph, node), name)
        elif is_float(graph, name) and node.op_type not in RESHAPES:
            break
        name = operands[0]
    return end


def joined_ends(graph: Graph, end: End) -> list[End]:
    """The ends of what a last Concat joins. Measured as one, large values would hide the loss of small ones."""
    node = computed_by(graph, end.tensor, {})
    if end.squash or not isinstance(node, NodeProto) or node.op_type != "Concat" or len(node.input) > MOST_JOINED:
        return [end]
    parts = [part for name in dict.fromkeys(node.input) if (part := find_end(graph, name))]
    return [inner for part in parts for inner in joined_ends(graph, part)] or [end]


def _squashed_axis(graph: Graph, node: NodeProto) -> int | None:
    if node.op_type == "Sigmoid":
        return None
    default = 0 if node.op_type == "ArgMax" else 1 if node.op_type != "TopK" and graph.opset < 13 else -1
    shape = graph.tensors[node.input[0]].shape
    axis = attribute(node, "axis", default) % len(shape)
    return axis if shape[axis] > 1 else None


def _data_operands(graph: Graph, node: NodeProto) -> list[str]:
    """The operands whose values, not only sizes, reach the node's result."""
    if node.op_type in ("Shape", "Size"):
        return []
    return [name for name in graph.reads(node) if not graph.is_constant(name)]


def computed_by(graph: Graph, name: str, writers: Mapping[str, Layer]) -> Layer | NodeProto | None:
    """The layer, or else the node, whose result `name` is but for its shape."""
    while name not in writers and (node := graph.producer.get(name)):
        if node.op_type not in RESHAPES:
            return node
        name = node.input[0]
    return writers.get(name)


def last_layers(graph: Graph, output: str, writers: Mapping[str, Layer]) -> dict[str, dict[str, int]]:
    """The outputs of the layers that feed `output`, each with what is first done to it on its ways there.

    That is "moved" (nothing), "sigmoid", "softmax" (mapped to its number of classes) or "decoded".
    """
    found: dict[str, dict[str, int]] = {}
    pending, seen = [(output, "moved", 0, False)], set()
    while pending:
        if (state := pending.pop()) in seen:
            continue
        seen.add(state)
        name, use, classes, summed = state
        if name in writers and not _is_expectation(graph, writers[name], writers):
            found.setdefault(name, {})[use] = classes
        elif node := graph.producer.get(name):
            summed |= node.op_type in SUMS
            if node.op_type == "Softmax" and not summed and (axis := _squashed_axis(graph, node)) is not None:
                use, classes = "softmax", graph.tensors[name].shape[axis]
            elif node.op_type not in MOVES:
                use, classes = "sigmoid" if node.op_type == "Sigmoid" else "decoded", 0
            pending += [(operand, use, classes, summed) for operand in _data_operands(graph, node)]
    return found


def _is_expectation(graph: Graph, layer: Layer, writers: Mapping[str, Layer]) -> bool:
    """Some detectors decode a box's side as the mean of a Softmax over bins, written as a layer."""
    source = computed_by(graph, layer.input, writers)
    return layer.out_channels == 1 and isinstance(source, NodeProto) and source.op_type == "Softmax"
