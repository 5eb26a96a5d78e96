"""Operators that put tensors side by side along an axis, or take them apart again."""

import numpy as np
from onnx import NodeProto

from pfa_onnx.channels.cut import Cut
from pfa_onnx.channels.flow import Flow, has_input
from pfa_onnx.channels.labels import Labels, conform, lying_along, stretch, varying
from pfa_onnx.channels.rules.registry import EVERY_INPUT, listed, listed_in_both_runs, register
from pfa_onnx.graph import attribute


@register("Concat", inputs=EVERY_INPUT)
def concat(flow: Flow, node: NodeProto) -> None:
    rank = flow.rank(node.output[0])
    axis = attribute(node, "axis") % rank
    operands = [flow.labels.get(name) for name in node.input]
    if any(flow.is_dynamic(name, axis) for name in node.input):
        operands = [flow.tie(node, labels, [axis], "joins them along an axis of changing size") for labels in operands]
    labelled = [labels for labels in operands if labels is not None]
    if any(labels.shape[axis] > 1 for labels in labelled):
        pieces = [_piece(flow, node, index, axis) for index, name in enumerate(node.input) if flow.shape(name)[axis]]
        result = np.concatenate(conform(pieces, skip=axis), axis)
        flow.give(node, result)
        unlabelled = [index for index, name in enumerate(node.input) if not flow.shape(name)[axis]]
    elif labelled:  # a join of positions, such as tokens: each channel is one channel in all operands
        result = flow.union(labelled)
        flow.give(node, result)
        unlabelled = [index for index, labels in enumerate(operands) if labels is None]
    else:
        return
    for index in unlabelled:
        flow.line_up(node, index, result, {other: other for other in range(rank) if other != axis})


def _piece(flow: Flow, node: NodeProto, index: int, axis: int) -> Labels:
    """The labels of one operand of a Concat of channels, spelled out along its axis."""
    name = node.input[index]
    length, labels = flow.shape(name)[axis], flow.labels.get(name)
    if labels is not None:
        return stretch(labels, axis, length)
    if flow.graph.is_constant(name):
        vector = flow.fresh(length)
        flow.take(node, index, axis, vector)
    else:
        vector = flow.fresh(1).repeat(length)
        flow.pin(node, vector[:1], f"puts them in the place of '{name}', whose size cannot change")
    return lying_along(vector, axis, flow.rank(name))


@register("Split")
def split(flow: Flow, node: NodeProto) -> None:
    tensor = node.input[0]
    axis = attribute(node, "axis", 0) % flow.rank(tensor)
    labels: Labels | None = flow.labels[tensor]
    if any(flow.is_dynamic(name, axis) for name in node.output) or listed(flow, node, "split", 1, []) is None:
        labels = flow.tie(node, labels, [axis], "divides them at places that depend on the input")
    if labels is None:
        return
    if labels.shape[axis] == 1:
        pieces = [labels] * len(node.output)
    else:
        ends = np.cumsum([flow.shape(name)[axis] for name in node.output])
        pieces = np.split(stretch(labels, axis, ends[-1]), ends[:-1], axis)
    for index, piece in enumerate(pieces):
        flow.give(node, piece, index)

    def fix(cut: Cut) -> None:
        if cut.axes[tensor].axis != axis:
            return
        sizes = [cut.shape(name)[axis] for name in node.output]
        if has_input(node, 1):
            cut.set_entries(node, 1, dict(enumerate(sizes)))
        elif flow.graph.opset < 13:
            cut.edit.set_attribute(node, "split", sizes)
        elif len(set(sizes)) > 1:
            edited = cut.edit.node(node)
            edited.input[1:] = [cut.edit.constant("sizes", np.array(sizes, np.int64), node)]
            if counts := [entry for entry in edited.attribute if entry.name == "num_outputs"]:
                edited.attribute.remove(counts[0])

    flow.on_cut(tensor, fix)


@register("Pad")
def pad(flow: Flow, node: NodeProto) -> None:
    tensor, output = node.input[0], node.output[0]
    before, after = flow.graph.tensors[tensor], flow.graph.tensors[output]
    labels = flow.labels[tensor]
    axes = listed(flow, node, "axes", 3, list(range(labels.ndim)))
    pads = listed_in_both_runs(flow, node, "pads", 1)  # they differ when a model pads its maps to a multiple
    if axes is None or pads is None:
        flow.pin(node, labels, "pads by amounts that depend on the data")
        return
    for position, axis in enumerate(axis % labels.ndim for axis in axes):
        entries = [position, position + len(axes)]
        if axis not in varying(labels) or not pads[:, entries].any():
            continue
        amounts = pads[0, entries]
        is_plain = attribute(node, "mode", "constant") == "constant" and amounts.min() >= 0
        if not is_plain or before.dynamic[axis] or after.dynamic[axis]:
            flow.tie(node, labels, [axis], "pads them with copies, or by amounts that are negative or not fixed")
            labels = labels.take([0], axis)
            continue
        sides = [flow.fresh(*labels.shape[:axis], amount, *labels.shape[axis + 1 :]) for amount in amounts]
        labels = np.concatenate([sides[0], stretch(labels, axis, before.shape[axis]), sides[1]], axis)
        _fix_pads(flow, node, axis, entries, amounts)
    flow.give(node, labels)


def _fix_pads(flow: Flow, node: NodeProto, axis: int, entries: list[int], amounts: np.ndarray) -> None:
    def fix(cut: Cut) -> None:
        stays = cut.staying(node.output[0], axis)
        left = [int(stays[: amounts[0]].sum()), int(stays[len(stays) - amounts[1] :].sum())]
        if left != amounts.tolist():
            cut.set_listed(node, "pads", 1, dict(zip(entries, left)))

    flow.on_cut(node.output[0], fix)
