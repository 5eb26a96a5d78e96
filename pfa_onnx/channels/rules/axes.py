"""Operators that need some axes whole and pass the labels of the others: reductions, Softmax and normalisations."""

import numpy as np
from onnx import NodeProto

from pfa_onnx.channels.flow import Flow, Mark
from pfa_onnx.channels.labels import lying_along
from pfa_onnx.channels.rules.registry import listed, register
from pfa_onnx.graph import attribute

REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
NORMALISES = "normalises across them"


@register(*(f"Reduce{name}" for name in REDUCTIONS), "ArgMax", "ArgMin")
def reduction(flow: Flow, node: NodeProto) -> None:
    labels = flow.labels[node.input[0]]
    axes = [attribute(node, "axis", 0)] if node.op_type.startswith("Arg") else listed(flow, node, "axes", 1, [])
    if axes is None:
        flow.pin(node, labels, "reduces axes that depend on the input")
        return
    if not axes and not attribute(node, "noop_with_empty_axes", 0):
        axes = list(range(labels.ndim))
    left = flow.tie(node, labels, axes, "reduces across them")
    if left is not None:
        flow.give(node, left if attribute(node, "keepdims", 1) else left.squeeze(tuple(axes)))
    elif node.op_type == "ReduceMean" and attribute(node, "keepdims", 1):
        flow.mark(Mark.NORMALISED, labels)  # how a LayerNorm that is spelled out begins


@register("Softmax", "LogSoftmax", "Hardmax", "LpNormalization")
def softmax(flow: Flow, node: NodeProto) -> None:
    labels = flow.labels[node.input[0]]
    if flow.graph.opset < 13 and node.op_type != "LpNormalization":
        axes = list(range(attribute(node, "axis", 1) % labels.ndim, labels.ndim))
    else:
        axes = [attribute(node, "axis", -1)]
    flow.tie(node, labels, axes, NORMALISES)
    flow.give(node, labels)


@register("CumSum")
def cumulative_sum(flow: Flow, node: NodeProto) -> None:
    labels = flow.labels[node.input[0]]
    flow.tie(node, labels, listed(flow, node, "axis", 1, []) or range(labels.ndim), "sums across them")
    flow.give(node, labels)


@register("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def layer_normalization(flow: Flow, node: NodeProto) -> None:
    labels = flow.labels[node.input[0]]
    left = flow.tie(node, labels, range(attribute(node, "axis", -1) % labels.ndim, labels.ndim), NORMALISES)
    if left is None:
        flow.mark(Mark.NORMALISED, labels)
    flow.give(node, labels)
    for index, name in enumerate(node.output[1:], 1):
        if name:
            flow.give(node, left, index)
    for index in (1, 2):
        flow.line_up(node, index, left)


@register("InstanceNormalization")
def instance_normalization(flow: Flow, node: NodeProto) -> None:
    labels = flow.labels[node.input[0]]
    left = flow.tie(node, labels, range(2, labels.ndim), NORMALISES)
    flow.give(node, left)
    for index in (1, 2):
        flow.line_up(node, index, left, {1: 0})


@register("GroupNormalization")
def group_normalization(flow: Flow, node: NodeProto) -> None:
    groups = flow.tie_runs(node, flow.channels(node, 1), attribute(node, "num_groups"), NORMALISES)
    if groups is None:
        return
    labels = lying_along(groups, 1, flow.rank(node.input[0]))
    flow.give(node, labels)
    for index in (1, 2):  # one entry for each group up to opset 20, and for each channel since
        flow.line_up(node, index, labels, {1: 0})
    flow.on_cut(node.input[0], lambda cut: cut.edit.set_attribute(node, "num_groups", int(np.sum(cut.stay(groups)))))
