"""Operators that pick entries: their bounds and indices are counted again after a cut."""

import numpy as np
from onnx import NodeProto

from pfa_onnx.channels.cut import Cut
from pfa_onnx.channels.flow import Flow, has_input
from pfa_onnx.channels.labels import Labels, stretch
from pfa_onnx.channels.rules.registry import listed, listed_in_both_runs, register
from pfa_onnx.graph import attribute


@register("Slice")
def slice_(flow: Flow, node: NodeProto) -> None:
    tensor = node.input[0]
    labels: Labels | None = flow.labels[tensor]
    count = flow.shape(node.input[1])[0] if has_input(node, 1) else len(attribute(node, "starts"))
    axes, steps = listed(flow, node, "axes", 3, list(range(count))), listed(flow, node, "steps", 4, [1] * count)
    if axes is None or steps is None:
        flow.pin(node, labels, "slices along axes, or by steps, that depend on the input")
        return
    for position, (axis, step) in enumerate(zip(axes, steps)):
        if labels is not None and labels.shape[axis] > 1:
            labels = _slice_axis(flow, node, labels, position, axis % labels.ndim, step)
    flow.give(node, labels)


def _slice_axis(flow: Flow, node: NodeProto, labels: Labels, position: int, axis: int, step: int) -> Labels | None:
    tensor = node.input[0]
    length = flow.shape(tensor)[axis]
    start, end = _bound(flow, node, "starts", 1, position), _bound(flow, node, "ends", 2, position)
    if start == 0 and step == 1 and end is not None and end >= 2**31 - 1:
        return labels
    picked = np.arange(length)[start:end:step]
    is_fixed = start is not None and end is not None and not flow.is_dynamic(tensor, axis)
    if not is_fixed or len(picked) != flow.shape(node.output[0])[axis]:
        return flow.tie(node, labels, [axis], "picks among them at places that depend on the input")
    labels = stretch(labels, axis, length)
    if abs(step) > 1:  # what stays must still be `step` apart, so each stride goes as a whole
        flow.union([labels, labels.take(np.arange(length) // abs(step) * abs(step), axis)])

    def fix(cut: Cut) -> None:
        stays = cut.staying(tensor, axis)
        if not stays.all():
            places = _renumber(picked, stays)
            beyond = int(places[-1] + np.sign(step))
            cut.set_listed(node, "starts", 1, {position: int(places[0])})
            cut.set_listed(node, "ends", 2, {position: beyond if beyond >= 0 else -length - 1})

    flow.on_cut(tensor, fix)
    return labels.take(picked, axis)


def _bound(flow: Flow, node: NodeProto, name: str, index: int, position: int) -> int | None:
    runs = listed_in_both_runs(flow, node, name, index)
    return None if runs is None or runs[0, position] != runs[1, position] else int(runs[0, position])


@register("Gather")
def gather(flow: Flow, node: NodeProto) -> None:
    tensor, rank = node.input[0], flow.rank(node.input[1])
    axis = attribute(node, "axis", 0) % flow.rank(tensor)
    labels: Labels | None = flow.labels[tensor]
    indices = listed(flow, node, "indices", 1, []) if rank < 2 and flow.labels[tensor].shape[axis] > 1 else None
    if indices is None or flow.is_dynamic(tensor, axis):
        labels = flow.tie(node, labels, [axis], "picks among them by indices that are not a fixed list")
    if labels is None:
        return
    if indices is None or labels.shape[axis] == 1:
        flow.give(node, labels.take(np.zeros((1,) * rank, int), axis))
        return
    flow.give(node, stretch(labels, axis, flow.shape(tensor)[axis]).take(indices if rank else indices[0], axis))

    def fix(cut: Cut) -> None:
        stays = cut.staying(tensor, axis)
        if not stays.all():
            places = _renumber(np.array(indices), stays)
            cut.edit.node(node).input[1] = cut.edit.constant("indices", places if rank else places.reshape(()), node)

    flow.on_cut(tensor, fix)


def _renumber(picked: np.ndarray, stays: np.ndarray) -> np.ndarray:
    """The places, after the cut, of those picked entries that stay."""
    return (np.cumsum(stays) - 1)[picked[stays[picked]]]
