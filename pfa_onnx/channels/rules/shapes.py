"""Operators that change or report a tensor's shape, and leave its entries as they are."""

from math import prod

import numpy as np
from onnx import NodeProto

from pfa_onnx.channels.cut import Cut
from pfa_onnx.channels.flow import Flow
from pfa_onnx.channels.labels import Labels, reshape, segments, varying
from pfa_onnx.channels.rules.elementwise import with_rank
from pfa_onnx.channels.rules.registry import listed, register
from pfa_onnx.graph import attribute

RESHAPING = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
MOST_LABELS = 2**19  # in one tensor; more means that channels were spread over the positions of a large map


@register("Transpose")
def transpose(flow: Flow, node: NodeProto) -> None:
    flow.give(node, flow.labels[node.input[0]].transpose(attribute(node, "perm")))


@register(*RESHAPING)
def reshaping(flow: Flow, node: NodeProto) -> None:
    labels = flow.labels[node.input[0]]
    result = reshaped(flow, node, labels, node.input[0], node.output[0])
    if result is None and len(varying(labels)) > 1:
        shorter = sorted(varying(labels), key=labels.shape.__getitem__)[:-1]
        if (left := flow.tie(node, labels, shorter, "spreads them over positions")) is not None:
            result = reshaped(flow, node, left, node.input[0], node.output[0])
    if result is None:
        flow.pin(node, labels, "mixes them with positions")
        return
    flow.give(node, result)
    if node.op_type == "Reshape":
        flow.on_cut(node.output[0], lambda cut: cut.resize(node, 1))
    if node.op_type == "Squeeze" and not listed(flow, node, "axes", 1, []):
        flow.pin(node, labels.ravel()[:1], "names no axes, so it would drop theirs if only one were left")


def reshaped(flow: Flow, node: NodeProto, labels: Labels, source: str, target: str) -> Labels | None:
    """The labels of `source` in the shape of `target`; None if they are too many, or might not hold for every input."""
    old, new = flow.graph.tensors[source], flow.graph.tensors[target]
    if len(old.shape) != len(old.other) or len(new.shape) != len(new.other) or 0 in old.shape + old.other:
        return None
    if node.op_type == "Reshape" and not _copies_in_place(flow, node):
        return None
    parts = segments([old.shape, old.other], [new.shape, new.other])
    result = reshape(labels, old.shape, new.shape, parts, MOST_LABELS)
    if result is None or old.shape == old.other:
        return result
    if not any(old.dynamic[axis] for axis in varying(labels)):
        other = reshape(labels, old.other, new.other, parts, MOST_LABELS)
        return result if other is not None and varying(other) == varying(result) else None
    # Along an axis like batch × heads, the labels are known for one run only. It may stay, or come apart again.
    sizes = {(old.shape[axis], old.other[axis]) for axis in varying(labels)}
    is_known = all(not new.dynamic[axis] or (new.shape[axis], new.other[axis]) in sizes for axis in varying(result))
    return result if is_known else None


def _copies_in_place(flow: Flow, node: NodeProto) -> bool:
    """Whether each 0 in a Reshape's target copies the size of the very axis that it becomes."""
    graph, name = flow.graph, node.input[1]
    target = graph.constant(name) if graph.is_constant(name) else graph.tensors[name].value
    before, after = flow.shape(node.input[0]), flow.shape(node.output[0])
    return target is not None and all(prod(before[:axis]) == prod(after[:axis]) for axis in np.flatnonzero(target == 0))


@register("Expand")
def expand(flow: Flow, node: NodeProto) -> None:
    flow.give(node, with_rank(flow.labels[node.input[0]], flow.rank(node.output[0])))
    flow.on_cut(node.output[0], lambda cut: cut.resize(node, 1))


@register("Tile")
def tile(flow: Flow, node: NodeProto) -> None:
    labels = flow.labels[node.input[0]]
    before, after = (flow.graph.tensors[name] for name in (node.input[0], node.output[0]))
    repeats = [after.shape[axis] // before.shape[axis] if length > 1 else 1 for axis, length in enumerate(labels.shape)]
    if any(before.other[axis] * repeats[axis] != after.other[axis] for axis in varying(labels)):
        flow.pin(node, labels, "repeats them a number of times that depends on the input")
    else:
        flow.give(node, np.tile(labels, repeats))


@register("Shape")
def shape(flow: Flow, node: NodeProto) -> None:
    """Whatever is computed from the sizes goes on seeing the original ones, so a 1/√d scale keeps its value."""
    graph, tensor, sizes = flow.graph, node.input[0], node.output[0]
    if sizes in graph.sealed or sizes in graph.outputs:
        flow.pin(node, flow.labels[tensor], "hands their number to a subgraph or an output")
        return
    window = slice(attribute(node, "start", 0), attribute(node, "end"))
    before = np.array(flow.shape(tensor)[window], np.int64)

    def restore(cut: Cut) -> None:
        after = np.array(cut.shape(tensor)[window], np.int64)
        for consumer in {user.output[0]: user for user in graph.consumers.get(sizes, [])}.values():
            if (before != after)[_entries_read(flow, consumer, sizes)].any():
                for index in np.flatnonzero([name == sizes for name in consumer.input]):
                    cut.rescale(consumer, int(index), after.tolist(), before.tolist())

    flow.on_cut(tensor, restore)


def _entries_read(flow: Flow, node: NodeProto, sizes: str) -> slice | np.ndarray:
    """The entries of a Shape's output that `node` uses. Most take only the batch or the length, and need no change."""
    if node.op_type == "Gather" and node.input[0] == sizes and flow.graph.is_constant(node.input[1]):
        return flow.graph.constant(node.input[1])
    if node.op_type == "Slice" and list(node.input).count(sizes) == 1 and node.input[0] == sizes:
        starts, ends = listed(flow, node, "starts", 1, []), listed(flow, node, "ends", 2, [])
        if starts and ends and listed(flow, node, "steps", 4, [1]) == [1]:
            return slice(starts[0], ends[0])
    return slice(None)
