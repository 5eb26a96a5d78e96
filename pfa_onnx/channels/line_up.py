"""Operands that have no labels of their own: biases, scales, masks, rotary tables and spatial gates."""

import numpy as np

from pfa_onnx.channels.flow import Flow, LineUp
from pfa_onnx.channels.labels import Labels, collapse, first, lying_along, stretch, varying
from pfa_onnx.channels.rules import BROADCASTING, RESHAPING, reshaped
from pfa_onnx.graph import Graph, attribute, is_known


def line_up(flow: Flow, unit_of: np.ndarray, heads: np.ndarray) -> None:
    """An operand of size 1 along the cut axis is ignored. Any other is cut if it can be, or pins what it meets."""
    for waiting in flow.line_ups:  # grows while an operand is followed back to the constants it is made from
        units = collapse(unit_of[waiting.labels])
        if axes := varying(units):
            _line_up(flow, waiting, axes[0], are_heads=bool(np.isin(units, heads).all()))


def _line_up(flow: Flow, waiting: LineUp, axis: int, are_heads: bool) -> None:
    graph, node, labels = flow.graph, waiting.node, waiting.labels
    name = node.input[waiting.index]
    shape = flow.shape(name)
    own = axis + len(shape) - labels.ndim if waiting.axes is None else waiting.axes.get(axis, -1)
    if own < 0 or shape[own] == 1:
        return
    vector = first(labels, [other for other in range(labels.ndim) if other != axis]).ravel()
    # A constant that is looked up in a table would make the file larger if it were stored.
    stays_computed = not graph.is_constant(name) or graph.table_of(name) is not None
    if stays_computed and _is_private(graph, name) and _follow_back(flow, name, lying_along(vector, own, len(shape))):
        return
    # Several layers may share one bias for each head, and each must be free to keep other heads.
    is_picked = stays_computed and are_heads and name not in graph.inputs and not flow.is_dynamic(name, own)
    if is_picked or graph.is_constant(name):
        flow.take(node, waiting.index, own, stretch(vector, 0, shape[own]), at_run_time=is_picked)
    else:
        what = "the model's input" if name in graph.inputs else "the tensor"
        flow.pin(node, labels, f"combines them with {what} '{name}', whose size cannot change")


def _is_private(graph: Graph, name: str) -> bool:
    return graph.uses[name] == 1 and name not in (*graph.inputs, *graph.outputs) and name not in graph.sealed


def _follow_back(flow: Flow, name: str, labels: Labels) -> bool:
    """Have a computed operand made smaller, such as an expanded mask or a relative position bias."""
    source = flow.graph.source(name) or flow.graph.producer[name]
    if any(operand in flow.labels for operand in source.input):
        return False
    if is_known(source, *BROADCASTING):
        for index in range(len(source.input)):
            flow.line_up(source, index, labels)
    elif is_known(source, "Expand"):
        flow.line_up(source, 0, labels)
        flow.on_cut(name, lambda cut: cut.resize(source, 1))
    elif is_known(source, "ConstantOfShape"):
        flow.on_cut(name, lambda cut: cut.resize(source, 0))
    elif is_known(source, "Transpose"):
        flow.line_up(source, 0, labels.transpose(np.argsort(attribute(source, "perm", range(labels.ndim)[::-1]))))
    elif is_known(source, "Gather"):
        rank = flow.rank(source.input[0])
        gathered, added = attribute(source, "axis", 0) % rank, labels.ndim - rank
        places = {axis + added * (axis > gathered): axis for axis in range(rank) if axis != gathered}
        if varying(labels)[0] not in places:
            return False
        flow.line_up(source, 0, labels, places)
    elif is_known(source, *RESHAPING):
        before = reshaped(flow, source, labels, name, source.input[0])
        if before is None or len(varying(before)) != 1:
            return False
        flow.line_up(source, 0, before)
        if source.op_type == "Reshape":
            flow.on_cut(name, lambda cut: cut.resize(source, 1))
    else:
        return False
    flow.labels[name] = labels
    return True
