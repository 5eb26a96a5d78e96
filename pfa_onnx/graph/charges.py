"""What a model costs, split so that the cost of any cut follows by proportion."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from onnx import NodeProto

from pfa_onnx.graph.macs import CONVOLUTIONS, RECURRENT, WORK, Axes, steps
from pfa_onnx.graph.nodes import WEIGHT_OPERAND, attribute, subgraphs
from pfa_onnx.graph.signatures import operator_of
from pfa_onnx.graph.storage import byte_count, dtype_of, is_float, tensors_within
from pfa_onnx.graph.view import Graph

PER_CHANNEL = {*CONVOLUTIONS, "BatchNormalization", "InstanceNormalization", "GroupNormalization"}
BROADCASTING = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Sum", "Mean", "Where", "PRelu", "Expand", "Gemm"),
    *("LayerNormalization", "RMSNormalization", "MatMulInteger", "QLinearMatMul"),
}
# Operands that say how to read another tensor. They take up bytes, but are not parameters.
SETTINGS = {
    **dict.fromkeys(["QuantizeLinear", "DequantizeLinear", "Clip", "Pad", "Dropout"], (1, 2)),
    **dict.fromkeys(["ConvInteger", "MatMulInteger"], (2, 3)),
    **dict.fromkeys(["QLinearConv", "QLinearMatMul"], (1, 2, 4, 5, 6, 7)),
    "QGemm": (1, 2, 4, 5, 7, 8),
    **dict.fromkeys(["MatMulNBits", "MatMulBnb4"], (2, 3, 4)),
    **dict.fromkeys(["Resize", "Upsample"], (1, 2)),
}


@dataclass(frozen=True)
class Charge:
    """A cost proportional to the product of the lengths of `axes`. MACs are per sample."""

    node: str
    macs: float
    params: float
    bytes: float
    axes: Axes
    is_weight: bool = False  # the weight, and the MACs, of a layer


def charges(graph: Graph, samples_in_trace: int) -> list[Charge]:
    """Charges that sum to the model's MACs, parameters and size.

    A constant with several readers is charged once, along no axis: cutting one reader leaves it in the file.
    """
    reads = [(node, name) for node in graph.nodes for name in graph.reads(node)] + list(graph.flat.unseen_reads())
    constants = [(node, name) for node, name in reads if graph.is_constant(name) and name in graph.tensors]
    operands = [(node, name, *_behind(graph, name)) for node, name in constants]
    readers = Counter(name for *_, root, leaves in operands for name in {root, *leaves})
    work = {charge.node: charge for charge in _work(graph, samples_in_trace)}
    found, counted = list(_recurrent_work(graph, samples_in_trace)), set()
    for node, name, root, leaves in operands:
        key, size = node.output[0], _size(graph, name)
        index = list(node.input).index(name) if name in node.input else -1
        params = (
            _entries(graph, node, index, root) if root not in counted and _is_parameter(graph, node, index, name) else 0
        )
        counted.add(root)
        if readers[root] > 1 or index < 0:
            found.append(Charge(key, 0, params, 0, ()))
            continue
        own = {leaf: byte_count(graph.flat.stored[leaf]) for leaf in leaves if readers[leaf] == 1}
        whole = sum(count for leaf, count in own.items() if _spans(graph, leaf, name))
        if key in work and work[key].is_weight and index == _weight_index(graph, node):
            axes = work[key].axes
            work[key] = replace(work[key], params=params, bytes=whole)
        else:
            axes = _operand_axes(graph, node, index, name)
            found.append(Charge(key, 0, params, whole, axes))
        for axis in axes[-1:]:  # a quantised weight's scales and zero points, one for each filter
            length = graph.tensors[axis[0]].shape[axis[1]]
            scales = sum(
                count for leaf, count in own.items() if size != length and graph.tensors[leaf].shape == (length,)
            )
            found.append(Charge(key, 0, 0, scales, (axis,)))
    found = [charge for charge in [*work.values(), *found] if charge.macs or charge.params or charge.bytes]
    rest = graph.model.size - sum(charge.bytes for charge in found)
    return [*found, Charge("", 0, _unreached_parameters(graph), rest, ())]


def _size(graph: Graph, name: str) -> int:
    return math.prod(graph.tensors[name].shape) if name in graph.tensors else 0


def _entries(graph: Graph, node: NodeProto, index: int, root: str) -> int:
    """A weight of few bits is packed, several entries to a byte."""
    if node.op_type in ("MatMulNBits", "MatMulBnb4") and index == 1:
        return attribute(node, "K") * attribute(node, "N")
    return _size(graph, root)


def _spans(graph: Graph, leaf: str, name: str) -> bool:
    """Whether a stored tensor shrinks in step with the constant made from it, as its values and block scales do."""
    ranks = len(graph.tensors[leaf].shape), len(graph.tensors[name].shape)
    return _size(graph, leaf) == _size(graph, name) or ranks[0] == ranks[1] > 1


def _weight_index(graph: Graph, node: NodeProto) -> int | None:
    indices = [WEIGHT_OPERAND[node.op_type], 0] if node.op_type in WEIGHT_OPERAND else []
    return next((index for index in indices if graph.is_constant(node.input[index])), None)


def _work(graph: Graph, samples: int) -> Iterator[Charge]:
    for node in graph.nodes:
        if operator_of(node) in WORK:
            macs, axes = WORK[operator_of(node)](graph, node)
            yield Charge(node.output[0], macs / samples, 0, 0, axes, _weight_index(graph, node) is not None)


def _recurrent_work(graph: Graph, samples: int) -> Iterator[Charge]:
    """The products with the state, which no cut changes."""
    for node in graph.nodes:
        if node.op_type in RECURRENT:
            yield Charge(node.output[0], steps(graph, node) * _size(graph, node.input[2]) / samples, 0, 0, ())


def _behind(graph: Graph, name: str) -> tuple[str, list[str]]:
    """The earliest tensor that a constant only rearranges or looks up, and the stored tensors it is made from."""
    root = graph.table_of(name) or name
    while (source := graph.source(root)) and source.input and _size(graph, source.input[0]) == _size(graph, root):
        root = source.input[0]
    pending, seen = [name], {name: None}
    while pending:
        source = graph.source(pending.pop())
        further = [other for other in graph.reads(source) if other not in seen] if source else []
        seen |= dict.fromkeys(further)
        pending += further
    return root, [other for other in seen if other in graph.flat.stored]


def _is_parameter(graph: Graph, node: NodeProto, index: int, name: str) -> bool:
    dtype = graph.tensors[name].dtype
    is_level = dtype.itemsize == 1 and dtype.kind != "b"
    is_bias = (node.op_type, index) in (("QLinearConv", 8), ("QGemm", 6))
    makers = [graph.producer[other].op_type for other in node.input if other in graph.producer]
    if node.op_type == "Mul" and "DynamicQuantizeLinear" in makers:  # the weight's scale, times the input's
        return False
    return index not in SETTINGS.get(node.op_type, ()) and (is_float(dtype) or is_level or is_bias)


def _operand_axes(graph: Graph, node: NodeProto, index: int, name: str) -> Axes:
    """The axes of the node's output that a constant operand other than a weight spans."""
    result = node.output[0]
    if result not in graph.tensors:
        return ()
    shape, full = graph.tensors[name].shape, graph.tensors[result].shape
    places = list(range(len(full) - len(shape), len(full)))
    if node.op_type in PER_CHANNEL and len(shape) == 1:
        places = [1]
    elif node.op_type == "Gather" and index == 0:
        axis = attribute(node, "axis", 0) % len(shape)
        places = [*range(axis), -1, *places[axis + 1 :]]
    elif node.op_type not in BROADCASTING and node.op_type != "Concat":
        return ()
    return tuple((result, place) for place, size in zip(places, shape) if place >= 0 and 1 < size == full[place])


def _unreached_parameters(graph: Graph) -> int:
    """Those stored in the subgraphs that the view leaves out."""
    graphs = [inner for node in graph.nodes for inner in subgraphs(node)]
    graphs += [inner for scope in graph.flat.scopes for inner in scope.untaken()]
    tensors = [tensor for inner in graphs for tensor in [*inner.initializer, *tensors_within(inner.node)]]
    return sum(math.prod(tensor.dims) for tensor in tensors if is_float(dtype_of(tensor)))
