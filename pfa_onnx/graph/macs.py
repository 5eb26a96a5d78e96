"""The multiply-accumulates of each operator, and the axes that they are proportional to."""

import math
from collections.abc import Callable

from onnx import NodeProto

from pfa_onnx.graph.nodes import WEIGHT_OPERAND, attribute, operand
from pfa_onnx.graph.view import Graph

Axes = tuple[tuple[str, int], ...]  # (activation, axis)
Work = tuple[int, Axes]


def _shape(graph: Graph, name: str) -> tuple[int, ...]:
    return graph.tensors[name].shape


def _axes(graph: Graph, name: str) -> Axes:
    return tuple((name, axis) for axis in range(len(_shape(graph, name))))


def _convolution(graph: Graph, node: NodeProto) -> Work:
    source, result = node.input[0], node.output[0]
    weight = _shape(graph, node.input[WEIGHT_OPERAND[node.op_type]])
    positions = _shape(graph, source if node.op_type == "ConvTranspose" else result)
    depthwise = 1 < attribute(node, "group", 1) == _shape(graph, source)[1]  # its groups go with its channels
    return math.prod(positions) * math.prod(weight[1:]), ((result, 1),) if depthwise else ((source, 1), (result, 1))


def _product(graph: Graph, node: NodeProto) -> Work:
    left, right, result = node.input[0], node.input[WEIGHT_OPERAND.get(node.op_type, 1)], node.output[0]
    summed_left = _axes(graph, left)[0 if attribute(node, "transA") else -1]
    summed_right = _axes(graph, right)[-2:][-1 if attribute(node, "transB") else 0]
    macs = math.prod(_shape(graph, result)) * _shape(graph, left)[summed_left[1]]
    axes = _axes(graph, result)
    if graph.is_constant(right):
        return macs, (summed_left, *axes[-1:]) if len(_shape(graph, right)) > 1 else (summed_left,)
    if graph.is_constant(left):
        return macs, (summed_right, *axes[-2:][:1])
    return macs, (summed_left, *axes)


def _einsum(graph: Graph, node: NodeProto) -> Work:
    axes: dict[str | int, tuple[str, int]] = {}
    for term, name in zip(attribute(node, "equation").replace(" ", "").split("->")[0].split(","), node.input):
        before, _, after = term.partition("...")
        unnamed = len(_shape(graph, name)) - len(before) - len(after)
        for axis, letter in enumerate([*before, *range(-unnamed, 0), *after]):
            if letter not in axes or graph.is_constant(axes[letter][0]) or _size(graph, axes[letter]) == 1:
                axes[letter] = name, axis
    macs = math.prod(_size(graph, axis) for axis in axes.values()) if len(node.input) > 1 else 0
    return macs, tuple(axis for axis in axes.values() if not graph.is_constant(axis[0]))


def _size(graph: Graph, axis: tuple[str, int]) -> int:
    return _shape(graph, axis[0])[axis[1]]


def _attention(graph: Graph, node: NodeProto) -> Work:
    query, result = _shape(graph, node.input[0]), _shape(graph, node.output[0])
    if node.domain:  # onnxruntime's also projects its input to queries, keys and values
        projection = math.prod(query) * _shape(graph, node.input[1])[-1]
        return projection + 2 * math.prod(result) * query[1], ()
    keys = sum(_shape(graph, name)[-2] for name in (node.input[1], operand(node, 4)) if name)
    return (math.prod(query) + math.prod(result)) * keys, ((node.output[0], 1 if len(result) == 4 else 2),)


def _fused_attention(graph: Graph, node: NodeProto) -> Work:
    result = _shape(graph, node.output[0])
    return 2 * math.prod(result) * result[1], ()


def _packed_product(graph: Graph, node: NodeProto) -> Work:
    return math.prod(_shape(graph, node.output[0])) * _shape(graph, node.input[0])[-1], ()


def _recurrent(graph: Graph, node: NodeProto) -> Work:
    return steps(graph, node) * math.prod(_shape(graph, node.input[1])), ((node.input[0], 2),)


def steps(graph: Graph, node: NodeProto) -> int:
    """How often a recurrent node applies its weights."""
    return math.prod(_shape(graph, node.input[0])[:2])


RECURRENT = ("LSTM", "GRU", "RNN")
CONVOLUTIONS = ("Conv", "ConvTranspose", "ConvInteger", "QLinearConv")
WORK: dict[str, Callable[[Graph, NodeProto], Work]] = {
    **dict.fromkeys(CONVOLUTIONS, _convolution),
    **dict.fromkeys(["Gemm", "MatMul", "MatMulInteger", "QLinearMatMul"], _product),
    **dict.fromkeys(RECURRENT, _recurrent),
    **dict.fromkeys(["MultiHeadAttention", "GroupQueryAttention"], _fused_attention),
    **dict.fromkeys(["MatMulNBits", "FusedMatMul", "DynamicQuantizeMatMul", "MatMulIntegerToFloat"], _packed_product),
    "Einsum": _einsum,
    "Attention": _attention,
}
