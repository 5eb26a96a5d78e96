"""The per-channel scales and shifts that follow a layer's product: finding them, and folding them into one."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from onnx import NodeProto

from pfa_onnx.graph.layers.layer import Operand
from pfa_onnx.graph.layers.layout import MATMULS
from pfa_onnx.graph.nodes import attribute, operand
from pfa_onnx.graph.signatures import is_known
from pfa_onnx.graph.view import Graph

Value = Callable[[NodeProto, int], np.ndarray]  # a constant operand, in the original or as edited so far
Affine = tuple[np.ndarray | float, np.ndarray | float]  # gain and shift, each for all channels or one per channel

ARITHMETIC = ("Add", "Sub", "Mul", "Div")


def sole_consumer(graph: Graph, tensor: str, *op_types: str) -> NodeProto | None:
    """The known operator, of one of these types, that alone sees `tensor`."""
    consumers = graph.consumers.get(tensor, [])
    if len(consumers) != 1 or tensor in graph.sealed or tensor in graph.outputs:
        return None
    return consumers[0] if is_known(consumers[0], *op_types) else None


def is_per_channel(graph: Graph, name: str, tensor: str, axis: int) -> bool:
    """Whether `name` is a constant that varies only along this axis of `tensor`, and leaves its shape alone."""
    if not graph.is_constant(name):
        return False
    shape, full = graph.tensors[name].shape, graph.tensors[tensor].shape
    sizes = enumerate(shape, len(full) - len(shape))
    return len(shape) <= len(full) and all(size == 1 or (at == axis and size == full[at]) for at, size in sizes)


def find_tail(graph: Graph, tensor: str, axis: int) -> tuple[NodeProto, ...]:
    """The nodes after `tensor` that only scale and shift its channels."""
    if rounding := _rounding(graph, tensor):  # taken only on the way to a MatMul's bias
        bias = _step(graph, rounding[-1].output[0], axis)
        return (*rounding, bias) if bias and bias.op_type == "Add" and graph.producer[tensor].op_type in MATMULS else ()
    tail = []
    while step := _step(graph, tensor, axis):
        tail.append(step)
        tensor = step.output[0]
    return tuple(tail)


def _rounding(graph: Graph, tensor: str) -> list[NodeProto]:
    """A QuantizeLinear and DequantizeLinear that round `tensor`. A range that starts at zero is a ReLU in disguise."""
    quantize = sole_consumer(graph, tensor, "QuantizeLinear")
    dequantize = quantize and sole_consumer(graph, quantize.output[0], "DequantizeLinear")
    if not quantize or not dequantize or not operand(quantize, 2) or len(dequantize.input) != 3:
        return []
    for ours, theirs in zip(quantize.input[1:], dequantize.input[1:]):
        if not (graph.is_constant(ours) and graph.is_constant(theirs)):
            return []
        if not np.array_equal(graph.constant(ours), graph.constant(theirs)):
            return []
    zero = graph.constant(quantize.input[2])
    two_sided = zero.dtype.kind in "iu" and zero.size == 1 and zero.item() > np.iinfo(zero.dtype).min
    return [quantize, dequantize] if two_sided and graph.tensors[tensor].dtype == np.float32 else []


def _step(graph: Graph, tensor: str, axis: int) -> NodeProto | None:
    node = sole_consumer(graph, tensor, *ARITHMETIC, "BatchNormalization", "Identity")
    if node is None or node.op_type == "Identity":
        return node
    if node.op_type == "BatchNormalization":
        vectors = all(graph.is_constant(name) and len(graph.tensors[name].shape) == 1 for name in node.input[1:])
        return node if axis == 1 and vectors else None
    index = _constant_index(graph, node)
    if not is_per_channel(graph, node.input[index], tensor, axis):
        return None
    constant = graph.constant(node.input[index])
    divides_badly = node.op_type == "Div" and (index == 0 or not constant.all())
    return node if np.isfinite(constant).all() and not divides_badly else None


def _constant_index(graph: Graph, node: NodeProto) -> int:
    return 0 if graph.is_constant(node.input[0]) else 1


def constants_of(graph: Graph, node: NodeProto) -> range:
    """The operands of a tail's node that may hold a value for each channel."""
    if node.op_type in ARITHMETIC:
        index = _constant_index(graph, node)
        return range(index, index + 1)
    return range(1, 5) if node.op_type == "BatchNormalization" else range(0)


def shift_operands(graph: Graph, tail: Sequence[NodeProto]) -> Iterator[Operand]:
    for node in tail:
        if node.op_type in ("Add", "Sub", "BatchNormalization"):
            yield node, 2 if node.op_type == "BatchNormalization" else _constant_index(graph, node)


def gain_operands(graph: Graph, tail: Sequence[NodeProto]) -> Iterator[Operand]:
    return ((node, constants_of(graph, node)[0]) for node in tail if node.op_type in ("Mul", "BatchNormalization"))


def fold(graph: Graph, tail: Sequence[NodeProto], value: Value) -> Affine:
    """The one gain and shift, in float64, that do what `tail` does."""
    gain: np.ndarray | float = 1.0
    shift: np.ndarray | float = 0.0
    for node in tail:
        operands = {index: value(node, index).astype(np.float64).ravel() for index in constants_of(graph, node)}
        step_gain, step_shift = _affine(node, operands)
        gain, shift = gain * step_gain, shift * step_gain + step_shift
    return gain, shift


def _affine(node: NodeProto, operands: dict[int, np.ndarray]) -> Affine:
    if node.op_type == "BatchNormalization":
        scale, bias, mean, variance = operands.values()
        gain = scale / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
        return gain, bias - gain * mean
    if node.op_type not in ARITHMETIC:
        return 1.0, 0.0
    ((index, constant),) = operands.items()
    if node.op_type == "Sub":
        return (-1.0, constant) if index == 0 else (1.0, -constant)
    if node.op_type == "Add":
        return 1.0, constant
    return constant if node.op_type == "Mul" else 1 / constant, 0.0
