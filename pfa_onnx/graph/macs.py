"""The multiply-accumulates of each operator, and the axes that they are proportional to."""

import math
import re
from collections.abc import Callable, Iterator

from onnx import NodeProto

from pfa_onnx.graph.nodes import WEIGHT_OPERAND, attribute, operand, subgraphs
from pfa_onnx.graph.signatures import MICROSOFT, SIGNATURES, operator_of
from pfa_onnx.graph.view import Graph

Axes = tuple[tuple[str, int], ...]  # (activation, axis)
Work = tuple[int, Axes]
Counting = Callable[[Graph, NodeProto], Work]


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
    left, right, result = node.input[0], node.input[WEIGHT_OPERAND[node.op_type]], node.output[0]
    rows = 0 if attribute(node, "transBatchA") else -2
    summed_left = _axes(graph, left)[rows if attribute(node, "transA") and len(_shape(graph, left)) > 1 else -1]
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
    keys = _tokens(graph, node, 1) + _tokens(graph, node, PAST_KEYS[node.op_type])
    if len(query) == 5 or not operand(node, 1):  # the keys and values are packed with the queries
        query, keys = result, keys + result[1]
    return (math.prod(query) + math.prod(result)) * keys, ((node.output[0], 1 if len(result) == 4 else 2),)


def _projecting_attention(graph: Graph, node: NodeProto) -> Work:
    source, result = _shape(graph, node.input[0]), _shape(graph, node.output[0])
    projected = _shape(graph, node.input[1])[-1]
    keys = source[1] + _tokens(graph, node, PAST_KEYS[node.op_type])
    return math.prod(source[:2]) * (source[2] * projected + keys * (projected + result[2]) // 2), ()


def _tokens(graph: Graph, node: NodeProto, index: int) -> int:
    return _shape(graph, node.input[index])[-2] if operand(node, index) else 0


def _packed_product(graph: Graph, node: NodeProto) -> Work:
    return math.prod(_shape(graph, node.output[0])) * _shape(graph, node.input[0])[-1], ()


def _recurrent(graph: Graph, node: NodeProto) -> Work:
    return steps(graph, node) * math.prod(_shape(graph, node.input[1])), ((node.input[0], 2),)


def _quantized_recurrent(graph: Graph, node: NodeProto) -> Work:
    return steps(graph, node) * sum(math.prod(_shape(graph, name)) for name in node.input[1:3]), ()


def steps(graph: Graph, node: NodeProto) -> int:
    """How often a recurrent node applies its weights."""
    return math.prod(_shape(graph, node.input[0])[:2])


RECURRENT = ("LSTM", "GRU", "RNN")
CONVOLUTIONS = ("Conv", "ConvTranspose", "ConvInteger", "QLinearConv", "FusedConv")
PAST_KEYS = {"Attention": 4, "QAttention": 8, "MultiHeadAttention": 6, "GroupQueryAttention": 3}  # which operand


def _each(names: str, work: Counting, domain: str = "") -> dict[str, Counting]:
    return {domain + name: work for name in names.split()}


WORK: dict[str, Counting] = {
    **_each("Conv ConvTranspose ConvInteger QLinearConv", _convolution),
    **_each("Gemm MatMul MatMulInteger QLinearMatMul", _product),
    **_each("LSTM GRU RNN", _recurrent),
    **_each("Einsum", _einsum),
    **_each("Attention", _attention),
    **_each("FusedConv QLinearConv nchwc.Conv", _convolution, MICROSOFT),
    **_each("FusedGemm FusedMatMul QGemm DynamicQuantizeMatMul MatMulIntegerToFloat", _product, MICROSOFT),
    **_each("MatMulNBits MatMulBnb4", _packed_product, MICROSOFT),
    **_each("DynamicQuantizeLSTM", _quantized_recurrent, MICROSOFT),
    **_each("MultiHeadAttention GroupQueryAttention", _attention, MICROSOFT),
    **_each("Attention QAttention", _projecting_attention, MICROSOFT),
}
# Of the operators without a count: ONNX's own that may be heavy, and those of other domains that are sure not to be.
HEAVY = {
    *("DeformConv", "GroupedMatMul", "LinearAttention", "CausalConvWithState", "DFT", "STFT"),
    *("LinearClassifier", "LinearRegressor", "SVMClassifier", "SVMRegressor"),
}
LIGHT = re.compile(r"Norm|Gelu$|Pool|Gather|Reorder|Upsample|Pad$|^QLinear|PositionBias$")


def uncounted(graph: Graph) -> list[NodeProto]:
    """The nodes that may do many multiply-accumulates, and whose number is not known."""

    def is_heavy(node: NodeProto) -> bool:
        is_foreign = not node.domain.startswith("ai.onnx") and operator_of(node) not in (node.op_type, *SIGNATURES)
        return operator_of(node) in WORK or node.op_type in HEAVY or (is_foreign and not LIGHT.search(node.op_type))

    def within(node: NodeProto) -> Iterator[NodeProto]:
        return graph.flat.nodes_within([inner for body in subgraphs(node) for inner in body.node])

    others = (node for node in graph.nodes if operator_of(node) not in WORK)
    return [node for node in others if is_heavy(node) or any(map(is_heavy, within(node)))]
