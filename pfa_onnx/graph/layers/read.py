"""A layer's weights as arrays, and throw-away nodes that run it with other weights."""

from typing import Literal

import numpy as np
from onnx import NodeProto, TensorProto, helper

from pfa_onnx.graph.layers.layer import Layer, Weights
from pfa_onnx.graph.layers.layout import BIAS_INDEX, MATMULS, along, directions, from_stored, to_stored
from pfa_onnx.graph.layers.tail import Value, fold
from pfa_onnx.graph.macs import RECURRENT
from pfa_onnx.graph.nodes import attribute, copied, operand
from pfa_onnx.graph.view import Fragment, Graph


def read_weights(graph: Graph, layer: Layer) -> Weights:
    """The whole map from the layer's input to its output."""

    def value(node: NodeProto, index: int) -> np.ndarray:
        return graph.constant(node.input[index])

    gain, bias = gain_and_bias(graph, layer, layer.node, value)
    weight = from_stored(layer.node, layer.weight_index, value(layer.node, layer.weight_index))
    if layer.weight_scale is not None:
        gain = gain * value(*layer.weight_scale).ravel()
        if operand(layer.node, 3):
            weight = np.subtract(weight, along(value(layer.node, 3), 0, weight.ndim), dtype=np.float32)
    # A transposed matrix is as good as any to BLAS, but a kernel must be reordered before it can be flattened.
    order: Literal["C", "K"] = "C" if layer.slides else "K"
    if np.all(gain == 1):
        weight = np.asarray(weight, np.float32, order=order)
    else:
        weight = np.multiply(weight, along(gain.astype(np.float32), 0, weight.ndim), dtype=np.float32, order=order)
    return Weights(weight, np.full(layer.out_channels, bias, np.float32))


def gain_and_bias(graph: Graph, layer: Layer, node: NodeProto, value: Value) -> tuple[np.ndarray, np.ndarray]:
    """What multiplies the stored weight, and what is added in the end. `node` is the layer's, or its edited copy."""
    gain, bias = fold(graph, layer.tail, value)
    index = BIAS_INDEX.get(node.op_type)
    if index is not None and operand(node, index):
        own = value(layer.node, index)
        if node.op_type in RECURRENT:
            own = own[:, : own.shape[1] // 2]  # the other half belongs to the recurrent weight
        bias = bias + gain * attribute(node, "beta", 1.0) * own.astype(np.float64).ravel()
    return np.atleast_1d(gain * attribute(node, "alpha", 1.0)), np.atleast_1d(bias)


def fragments(graph: Graph, layer: Layer, weights: Weights) -> dict[str, Fragment]:
    """What `Graph.part` swaps in to run the layer with `weights`: plain operators on float32 weights."""
    if layer.output is None:
        return dict.fromkeys(filter(None, layer.node.output), _recurrent_fragment(graph, layer, weights))
    dtype = graph.tensors[layer.input].dtype
    if dtype == np.float32:
        return {layer.output: _fragment(graph, layer, weights, layer.input, layer.output)}
    source, result = _private(layer, "input"), _private(layer, "output")
    inner = _fragment(graph, layer, weights, source, result)
    widen = helper.make_node("Cast", [layer.input], [source], to=TensorProto.FLOAT)
    narrow = helper.make_node("Cast", [result], [layer.output], to=helper.np_dtype_to_tensor_dtype(dtype))
    return {layer.output: Fragment([widen, *inner.nodes, narrow], inner.constants)}


def _fragment(graph: Graph, layer: Layer, weights: Weights, source: str, result: str) -> Fragment:
    weight, bias, product = (_private(layer, part) for part in ("weight", "bias", "product"))
    constants = {weight: to_stored(layer.node, layer.weight_index, weights.weight), bias: weights.bias}
    op_type = layer.node.op_type.removesuffix("Integer")
    if op_type in MATMULS:
        constants[weight] = weights.weight.T if layer.weight_index else weights.weight
        constants[bias] = along(weights.bias, layer.output_axis, len(graph.tensors[layer.input].shape))
        operands = [source, weight] if layer.weight_index else [weight, source]
        # The file will still round and clip the product, so the layers after this one must see it that way.
        rounding = [node for node in layer.tail if node.op_type in ("QuantizeLinear", "DequantizeLinear")]
        nodes = [helper.make_node("MatMul", operands, [layer.name if rounding else product]), *rounding]
        nodes.append(helper.make_node("Add", [nodes[-1].output[0], bias], [result]))
    else:
        nodes = [helper.make_node(op_type, [source, weight, bias], [result])]
        nodes[0].attribute.extend(each for each in layer.node.attribute if each.name not in ("alpha", "beta"))
    return Fragment(nodes, {name: np.asarray(array, np.float32) for name, array in constants.items()})


def _recurrent_fragment(graph: Graph, layer: Layer, weights: Weights) -> Fragment:
    weight, bias = _private(layer, "weight"), _private(layer, "bias")
    node = copied(layer.node)
    node.input[:] = [node.input[0], weight, node.input[2], bias, *node.input[4:]]
    old = operand(layer.node, 3)
    constants = {
        weight: to_stored(node, 1, weights.weight),
        bias: recurrent_bias(node, weights.bias, graph.constant(old) if old else None),
    }
    dtype = graph.tensors[layer.input].dtype
    return Fragment([node], {name: np.asarray(array, dtype) for name, array in constants.items()})


def recurrent_bias(node: NodeProto, bias: np.ndarray, old: np.ndarray | None) -> np.ndarray:
    """A recurrent operator's bias operand, with `bias` in the half that goes with the input."""
    half = bias.reshape(directions(node), -1)
    return np.hstack([half, np.zeros_like(half) if old is None else old[:, half.shape[1] :]])


def _private(layer: Layer, part: str) -> str:
    return f"{layer.name}::swapped_{part}"
