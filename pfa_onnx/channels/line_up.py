"""Operands that have no labels of their own: biases, scales, masks, rotary tables and spatial gates."""

import numpy as np
from onnx import NodeProto

from pfa_onnx.channels.flow import Flow, LineUp
from pfa_onnx.channels.labels import Labels, collapse, first, lying_along, stretch, varying
from pfa_onnx.channels.rules import BROADCASTING, RESHAPING, is_standard, reshaped


def line_up(flow: Flow, unit_of: np.ndarray) -> None:
    """An operand of size 1 along the cut axis is ignored, a constant is cut, and any other pins what it meets."""
    for waiting in flow.line_ups:  # grows while an operand is followed back to the constants it is made from
        axes = varying(collapse(unit_of[waiting.labels]))
        if axes:
            _line_up(flow, waiting, axes[0])


def _line_up(flow: Flow, waiting: LineUp, axis: int) -> None:
    node, labels = waiting.node, waiting.labels
    name = node.input[waiting.index]
    shape = flow.shape(name)
    own = axis + len(shape) - labels.ndim if waiting.axes is None else waiting.axes.get(axis, -1)
    if own < 0 or shape[own] == 1:
        return
    vector = first(labels, [other for other in range(labels.ndim) if other != axis]).ravel()
    if flow.graph.is_constant(name):
        flow.take(node, waiting.index, own, stretch(vector, 0, shape[own]))
    elif not (_serves_only(flow, name, node) and _follow_back(flow, name, lying_along(vector, own, len(shape)))):
        what = "the model's input" if name in flow.graph.inputs else "the tensor"
        flow.pin(node, labels, f"combines them with {what} '{name}', whose size cannot change")


def _serves_only(flow: Flow, name: str, node: NodeProto) -> bool:
    graph = flow.graph
    is_private = name in graph.producer and name not in graph.sealed and name not in graph.outputs
    return is_private and len(graph.consumers[name]) == 1 and list(node.input).count(name) == 1


def _follow_back(flow: Flow, name: str, labels: Labels) -> bool:
    """Have a computed operand made smaller, such as an expanded mask or a quantiser's product of scales."""
    source = flow.graph.producer[name]
    if not is_standard(source) or any(operand in flow.labels for operand in source.input):
        return False
    if source.op_type in BROADCASTING:
        for index in range(len(source.input)):
            flow.line_up(source, index, labels)
    elif source.op_type == "Expand":
        flow.line_up(source, 0, labels)
        flow.on_cut(name, lambda cut: cut.resize(source, 1))
    elif source.op_type == "ConstantOfShape":
        flow.on_cut(name, lambda cut: cut.resize(source, 0))
    elif source.op_type in RESHAPING:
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
