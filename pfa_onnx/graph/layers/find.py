"""Recognise the layers of a graph."""

from dataclasses import dataclass
from math import prod

from onnx import NodeProto

from pfa_onnx.graph.layers.layer import Layer, Operand
from pfa_onnx.graph.layers.layout import BIAS_INDEX
from pfa_onnx.graph.layers.tail import find_tail, is_per_channel, shift_operands, sole_consumer
from pfa_onnx.graph.layers.window import slides_of
from pfa_onnx.graph.macs import CONVOLUTIONS, RECURRENT
from pfa_onnx.graph.nodes import attribute, operand
from pfa_onnx.graph.signatures import MICROSOFT, is_known
from pfa_onnx.graph.view import Graph

INTEGER = ("ConvInteger", "MatMulInteger")
OPERATORS = ("Conv", "ConvTranspose", "Gemm", "MatMul", f"{MICROSOFT}FusedMatMul", *INTEGER, *RECURRENT)


@dataclass(frozen=True)
class Product:
    """The nodes that multiply a float tensor by a weight."""

    input: str
    nodes: tuple[NodeProto, ...]
    weight_scale: Operand | None = None


def find_layers(graph: Graph) -> list[Layer]:
    """Every layer with a constant weight, in the graph's order."""
    found = (_layer(graph, node) for node in graph.nodes if is_known(node, *OPERATORS))
    return [layer for layer in found if layer is not None]


def _layer(graph: Graph, node: NodeProto) -> Layer | None:
    weight_index = 0 if node.op_type == "MatMul" and graph.is_constant(node.input[0]) else 1
    weight, data = node.input[weight_index], node.input[1 - weight_index]
    product = _integer_product(graph, node) if node.op_type in INTEGER else Product(data, (node,))
    if product is None or not graph.is_constant(weight) or graph.is_constant(data):
        return None
    shape, traced = graph.tensors[weight].shape, graph.tensors[product.input]
    axes = _channel_axes(node, weight_index, len(shape), len(traced.shape))
    if axes is None or traced.dtype.kind != "f" or 0 in shape:
        return None
    input_axis, output_axis = axes

    recurrent = node.op_type in RECURRENT
    result = product.nodes[-1].output[0]
    bias = operand(node, BIAS_INDEX[node.op_type]) if node.op_type in BIAS_INDEX else ""
    if bias and not graph.is_constant(bias):
        return None
    if bias and node.op_type == "Gemm" and not is_per_channel(graph, bias, result, output_axis):
        return None
    tail = () if recurrent else find_tail(graph, result, output_axis)
    output = None if recurrent else (*product.nodes, *tail)[-1].output[0]
    out_channels = prod(shape[:2]) if recurrent else graph.tensors[result].shape[output_axis]
    return Layer(
        name=node.output[0],
        node=node,
        nodes=(*product.nodes, *tail),
        tail=tail,
        input=product.input,
        output=output,
        in_channels=traced.shape[input_axis],
        out_channels=out_channels,
        groups=attribute(node, "group", 1),
        input_axis=input_axis,
        output_axis=output_axis,
        slides=slides_of(node, shape[2:]) if node.op_type in CONVOLUTIONS else (),
        weight_index=weight_index,
        weight_scale=product.weight_scale,
        bias_operand=_bias_operand(graph, node, tail, out_channels),
        quantized=node.op_type in INTEGER or _is_dequantized(graph, weight),
        skip=_skip(graph, output) if output else None,
    )


def _channel_axes(node: NodeProto, weight_index: int, weight_rank: int, rank: int) -> tuple[int, int] | None:
    if node.op_type in CONVOLUTIONS:
        return 1, 1
    if node.op_type == "Gemm" and rank == 2:  # since opset 29 it takes any rank, as a MatMul does
        return 1 - attribute(node, "transA", 0), 1
    if node.op_type not in RECURRENT and weight_rank != 2:
        return None  # a stack of matrices, or a vector: not one map for every row
    if any(attribute(node, name) for name in ("transA", "transBatchA", "transBatchB")):
        return None  # it also moves its input's axes
    axis = rank - 1 if weight_index == 1 else max(0, rank - 2)
    return axis, axis


def _integer_product(graph: Graph, node: NodeProto) -> Product | None:
    """The dynamic quantiser's form: Cast(product of integers) * (the input's scale * the weight's scale)."""
    quantize = graph.producer.get(node.input[0])
    cast = sole_consumer(graph, node.output[0], "Cast")
    rescale = cast and sole_consumer(graph, cast.output[0], "Mul")
    if not (quantize and cast and rescale and is_known(quantize, "DynamicQuantizeLinear")):
        return None
    scales = graph.producer.get(_other(rescale, cast.output[0]))
    if scales is None or sole_consumer(graph, scales.output[0], "Mul") is None or not is_known(scales, "Mul"):
        return None
    if quantize.output[1] not in scales.input or operand(node, 2) != quantize.output[2]:
        return None
    scale, zero = _other(scales, quantize.output[1]), operand(node, 3)
    axis = 1 if node.op_type in CONVOLUTIONS else len(graph.tensors[node.output[0]].shape) - 1
    if not is_per_channel(graph, scale, node.output[0], axis) or (zero and not graph.is_constant(zero)):
        return None
    return Product(
        quantize.input[0], (quantize, scales, node, cast, rescale), (scales, list(scales.input).index(scale))
    )


def _bias_operand(graph: Graph, node: NodeProto, tail: tuple[NodeProto, ...], channels: int) -> Operand | None:
    """The last operand that adds a value to each channel, or else the operator's own unused one."""
    own = [(node, BIAS_INDEX[node.op_type])] if node.op_type in BIAS_INDEX and attribute(node, "beta", 1) else []
    for slot in reversed([*own, *shift_operands(graph, tail)]):
        name = operand(*slot)
        if not name or prod(graph.tensors[name].shape) >= channels:
            return slot
    return None


def _is_dequantized(graph: Graph, constant: str) -> bool:
    while (source := graph.source(constant)) is not None and source.input:
        if source.op_type == "DequantizeLinear":
            return True
        constant = source.input[0]
    return False


def _skip(graph: Graph, output: str) -> str | None:
    add = sole_consumer(graph, output, "Add", "Sum")
    if add is None or len(add.input) != 2:
        return None
    skip = _other(add, output)
    ours, theirs = graph.tensors[output], graph.tensors[skip]
    same_shape = ours.shape == theirs.shape and ours.other == theirs.other
    return skip if same_shape and skip != output and not graph.is_constant(skip) else None


def _other(node: NodeProto, one: str) -> str:
    return node.input[1] if node.input[0] == one else node.input[0]
