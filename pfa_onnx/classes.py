"""Narrow a classifier to some of its classes, so that it is pruned for those alone."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from onnx import NodeProto

from pfa_onnx.errors import BadInput
from pfa_onnx.graph import Edit, Graph, Layer, Model, cut_layer, expose
from pfa_onnx.limits import FEWEST_SAMPLES
from pfa_onnx.quality import Head
from pfa_onnx.runtime import RunError
from pfa_onnx.samples import Samples

CHOOSERS = {"Softmax", "LogSoftmax", "ArgMax"}
INSTEAD = "Leave out --classes: samples of the classes you need also specialise a model."


def keep_classes(graph: Graph, layers: Sequence[Layer], heads: Sequence[Head], classes: Sequence[int]) -> Model:
    """The model with only `classes` in its last layer and its outputs, in that order."""
    scores = [head for head in heads if head.kind == "classes"]
    if not scores:
        raise BadInput(
            "--classes needs a classifier, and no output of this model holds class scores. "
            "If one does, name it with --output NAME=classes."
        )
    edit, resized = Edit(graph), {}
    for layer in dict.fromkeys(_last_layer(graph, layers, head) for head in scores):
        after = _nodes_after(graph, layer)
        _check(classes, layer.out_channels, after)
        cut_layer(edit, layer, None, np.array(classes))
        for node in after:
            if node.op_type == "Reshape":
                _narrow_reshape(edit, node, layer.out_channels, len(classes))
        for name in (name for node in (*layer.nodes, *after) for name in node.output):
            resized[name] = _class_axis(graph, name, layer.out_channels)
    model = edit.finish()
    _declare(model, resized, len(classes))
    _compare(graph, model, scores, classes)
    return model


def of_classes(samples: Samples, classes: Sequence[int]) -> Samples:
    """Labelled samples of these classes only, labelled in the new order. Those without labels stay as they are."""
    labels = samples.table.labels
    if labels is None:
        return samples
    if len(classes) < 2:
        raise BadInput("With one class, --labels has nothing to tell apart. Leave it out, or give more --classes.")
    matches = labels[..., None] == np.array(classes)
    if matches.ndim > 2 or (rows := samples.rows[matches.any(-1)[samples.rows]]).size < FEWEST_SAMPLES:
        raise BadInput(
            f"Fewer than {FEWEST_SAMPLES} samples are labelled with one of the classes of --classes. "
            "Give more, with one label each, numbered as the original model numbers its classes."
        )
    notes = [f"{len(samples) - len(rows)} samples of other classes were left out."] * (len(rows) < len(samples))
    table = replace(samples.table, labels=matches.argmax(-1))
    return replace(samples, table=table, rows=rows, notes=[*samples.notes, *notes])


def _check(classes: Sequence[int], count: int, after: Iterable[NodeProto]) -> None:
    if unknown := [each for each in classes if not np.issubdtype(type(each), np.integer) or not 0 <= each < count]:
        raise BadInput(f"--classes names {unknown[0]!r}, which the model does not have. Choose from 0 to {count - 1}.")
    numbers, uses = np.unique(classes, return_counts=True)
    if (uses > 1).any():
        raise BadInput(f"--classes names {numbers[uses > 1][0]} more than once. Give each class once.")
    if len(classes) < (2 if any(node.op_type in CHOOSERS for node in after) else 1):
        raise BadInput("--classes leaves the model nothing to choose between. Give at least two, as in --classes 1,7.")


def _last_layer(graph: Graph, layers: Sequence[Layer], head: Head) -> Layer:
    """The layer whose filters are the head's classes. Only pools, activations and the like may lie between."""
    writers = {layer.output: layer for layer in layers}
    name = head.tensor
    while name not in writers and (node := graph.producer.get(name)):
        data = [read for read in node.input if read and not graph.is_constant(read)]
        name = data[0] if node.op_type == "Reshape" or len(data) == 1 else ""
    layer, shape = writers.get(name), graph.tensors[head.tensor].shape
    if layer is None or layer.groups > 1 or shape[head.axis : head.axis + 1] != (layer.out_channels,):
        raise BadInput(f"The classes of '{head.output}' are not the filters of one layer, so cannot be cut. {INSTEAD}")
    return layer


def _nodes_after(graph: Graph, layer: Layer) -> list[NodeProto]:
    reached, nodes = {layer.output}, []
    for node in graph.nodes:
        if not reached.isdisjoint(graph.reads(node)):
            reached.update(node.output)
            nodes.append(node)
    return nodes


def _class_axis(graph: Graph, name: str, count: int) -> int | None:
    traced = graph.tensors.get(name)
    sizes = enumerate(zip(traced.shape, traced.dynamic)) if traced else ()
    return max((axis for axis, (size, dynamic) in sizes if size == count and not dynamic), default=None)


def _narrow_reshape(edit: Edit, node: NodeProto, count: int, kept: int) -> None:
    """Its target may spell out the old number of classes."""
    graph, traced = edit.graph, edit.graph.tensors[node.output[0]]
    if (axis := _class_axis(graph, node.output[0], count)) is None:
        return
    if graph.is_constant(node.input[1]):
        target = graph.constant(node.input[1]).copy()
    elif sum(traced.dynamic) <= 1:
        target = np.where(traced.dynamic, -1, traced.shape).astype(np.int64)
    else:
        return
    if target[axis] == count:
        target[axis] = kept
        edit.node(node).input[1] = edit.constant(f"{node.output[0]}_shape", target, near=node)


def _declare(model: Model, axes: dict[str, int | None], kept: int) -> None:
    for value in (*model.proto.graph.output, *model.proto.graph.value_info):
        sizes, axis = value.type.tensor_type.shape.dim, axes.get(value.name)
        if axis is not None and axis < len(sizes) and sizes[axis].HasField("dim_value"):
            sizes[axis].dim_value = kept


def _compare(graph: Graph, narrowed: Model, heads: Sequence[Head], classes: Sequence[int]) -> None:
    """What follows the last layer is not understood node by node, so the result is run beside the original."""
    models = [expose(model, [head.tensor for head in heads]) for model in (graph.model, narrowed)]
    try:
        sessions = [graph.runtime.open(model.proto, model.folder, optimize=False, alone=True) for model in models]
        runs = [[session(feed) for session in sessions] for feed in graph.probing_feeds]
    except RunError as error:
        raise BadInput(f"What follows the model's last layer needs all its classes ({error}). {INSTEAD}") from error
    for before, after in runs:
        for head in heads:
            wanted, found = before[head.tensor].take(classes, head.axis), after[head.tensor]
            tolerance = 0.02 * np.abs(before[head.tensor]).max()
            if found.shape != wanted.shape or not (head.probabilities or np.allclose(found, wanted, 0, tolerance)):
                raise BadInput(f"The scores of '{head.output}' depend on the other classes' filters. {INSTEAD}")
