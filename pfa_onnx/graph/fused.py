"""onnxruntime's fused operators, each defined as a function of plain ones.

The graph's view inlines them like any function, so layers, rules and costs need know nothing of them. `fusing.py` puts
them together again.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, helper, numpy_helper

from pfa_onnx.graph.nodes import attribute, operand
from pfa_onnx.graph.signatures import HEADS, MICROSOFT, SIGNATURES, is_known, operator_of

Body = Callable[[NodeProto, int], list[NodeProto]]  # from a fused node and the model's opset
DEFINITIONS: dict[str, tuple[list[str], list[str], Body]] = {}
SPLIT_SIZES_ARE_INPUTS_SINCE, SPLIT_NEEDS_A_COUNT_SINCE, CLIP_BOUNDS_ARE_INPUTS_SINCE = 13, 18, 11


def definition(node: NodeProto, opset: int) -> FunctionProto | None:
    """The function that a fused node computes. None for any other node, or one with an operand it does not cover."""
    if not is_known(node, *DEFINITIONS):
        return None
    inputs, outputs, body = DEFINITIONS[operator_of(node)]
    nodes = body(node, opset)
    covered = {name for inner in nodes for name in [*inner.input, *inner.output]}
    given = [formal for formal, name in [*zip(inputs, node.input), *zip(outputs, node.output)] if name]
    return FunctionProto(input=inputs, output=outputs, node=nodes) if covered.issuperset(given) else None


def _define(operator: str, inputs: str, outputs: str = "y") -> Callable[[Body], Body]:
    def add(body: Body) -> Body:
        DEFINITIONS[MICROSOFT + operator] = inputs.split(), outputs.split(), body
        return body

    return add


def _node(text: str, *shared: str, **attributes: Any) -> NodeProto:
    """A node in ONNX's text syntax. It takes the `shared` attributes from the fused node, and gives them back."""
    node = onnx.parser.parse_node(text)
    node.attribute.extend(AttributeProto(name=name, ref_attr_name=name) for name in shared)
    node.attribute.extend(helper.make_attribute(name, value) for name, value in attributes.items())
    return node


def _constant(name: str, value: np.ndarray) -> NodeProto:
    return _node(f"{name} = Constant()", value=numpy_helper.from_array(value))


def _plus(source: str, node: NodeProto, index: int, result: str) -> NodeProto:
    """Add the fused node's operand, if it has that one."""
    addend = DEFINITIONS[operator_of(node)][0][index]
    return _node(f"{result} = Add({source}, {addend})" if operand(node, index) else f"{result} = Identity({source})")


@_define("FusedConv", "x weight bias skip")
def _convolution(node: NodeProto, opset: int) -> list[NodeProto]:
    activation, values = attribute(node, "activation", "Identity"), attribute(node, "activation_params", [])
    nodes = [_node("product = Conv(x, weight, bias)", *SIGNATURES["Conv"].attributes), _plus("product", node, 3, "sum")]
    settings = dict(zip(["min", "max"] if activation == "Clip" else ["alpha", "beta"], values))
    if activation == "Clip" and opset >= CLIP_BOUNDS_ARE_INPUTS_SINCE:
        bounds = [_constant(name, np.array(value, np.float32)) for name, value in settings.items()]
        return [*nodes, *bounds, _node("y = Clip(sum, min, max)")]
    understood = {name: value for name, value in settings.items() if name in SIGNATURES[activation].attributes}
    return [*nodes, _node(f"y = {activation}(sum)", **understood)]


@_define("FusedGemm", "x weight bias")
def _dense(node: NodeProto, opset: int) -> list[NodeProto]:
    activation = attribute(node, "activation", "Identity")
    settings = {name: attribute(node, f"activation_{name}") for name in SIGNATURES[activation].attributes}
    return [
        _node("product = Gemm(x, weight, bias)", *SIGNATURES["Gemm"].attributes),
        _node(f"y = {activation}(product)", **{name: value for name, value in settings.items() if value is not None}),
    ]


@_define("BiasGelu", "x bias")
@_define("FastGelu", "x bias")
def _biased_gelu(node: NodeProto, opset: int) -> list[NodeProto]:
    gelu = node.op_type.removeprefix("Bias")
    return [_node("biased = Add(x, bias)"), _node(f"y = {MICROSOFT}{gelu}(biased)")] if operand(node, 1) else []


@_define("SkipLayerNormalization", "x skip gain shift bias", "y mean deviation sum")
@_define("SkipSimplifiedLayerNormalization", "x skip gain bias", "y mean deviation sum")
def _skip_normalization(node: NodeProto, opset: int) -> list[NodeProto]:
    formals = DEFINITIONS[operator_of(node)][0]
    normalize = f"y = {node.op_type.removeprefix('Skip')}(sum, {', '.join(formals[2:-1])})"
    last = _node(normalize, epsilon=attribute(node, "epsilon", 1e-12))
    if operand(node, len(formals) - 1):
        return [_node("biased = Add(x, bias)"), _node("sum = Add(biased, skip)"), last]
    return [_node("sum = Add(x, skip)"), last]


def _integer_product(node: NodeProto, bias_index: int, result: str) -> list[NodeProto]:
    return [
        _node("scale = Mul(x_scale, weight_scale)"),
        _node("product = MatMulInteger(levels, weight, x_zero, weight_zero)"),
        _node("real = Cast<to = 1>(product)"),
        _node("scaled = Mul(real, scale)"),
        _plus("scaled", node, bias_index, result),
    ]


@_define("MatMulIntegerToFloat", "levels weight x_scale weight_scale x_zero weight_zero bias")
def _quantized_dense(node: NodeProto, opset: int) -> list[NodeProto]:
    return _integer_product(node, 6, "y")


@_define("DynamicQuantizeMatMul", "x weight weight_scale weight_zero bias")
def _quantizing_dense(node: NodeProto, opset: int) -> list[NodeProto]:
    return [_node("levels, x_scale, x_zero = DynamicQuantizeLinear(x)"), *_integer_product(node, 4, "y")]


def _attend(node: NodeProto, opset: int, further: str) -> list[NodeProto]:
    """From queries, keys and values side by side."""
    sizes, split = attribute(node, "qkv_hidden_sizes"), "query, key, value = Split<axis = 2>"
    if sizes and opset >= SPLIT_SIZES_ARE_INPUTS_SINCE:
        nodes = [_constant("sizes", np.array(sizes, np.int64)), _node(f"{split}(joined, sizes)")]
    elif sizes:
        nodes = [_node(f"{split}(joined)", split=sizes)]
    else:
        nodes = [_node(f"{split}(joined)", **({"num_outputs": 3} if opset >= SPLIT_NEEDS_A_COUNT_SINCE else {}))]
    return [*nodes, _node(f'y = {MICROSOFT}MultiHeadAttention(query, key, value, "", {further})', *HEADS.split())]


@_define("Attention", "x weight bias mask past scores_bias past_length", "y present")
def _attention(node: NodeProto, opset: int) -> list[NodeProto]:
    product = [_node("product = MatMul(x, weight)"), _plus("product", node, 2, "joined")]
    return [*product, *_attend(node, opset, "mask, scores_bias")]


@_define("QAttention", "levels weight bias x_scale weight_scale mask x_zero weight_zero past", "y present")
def _quantized_attention(node: NodeProto, opset: int) -> list[NodeProto]:
    return [*_integer_product(node, 2, "joined"), *_attend(node, opset, "mask")]
