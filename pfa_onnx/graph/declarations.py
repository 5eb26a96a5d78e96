"""Keep what a file declares about its tensors true after an edit."""

import onnx
from onnx import ValueInfoProto, helper

from pfa_onnx.graph.flatten import Flat
from pfa_onnx.graph.model import Model
from pfa_onnx.graph.nodes import defined_names, nested_nodes, subgraphs
from pfa_onnx.graph.running import Stepper
from pfa_onnx.graph.view import Graph, Traced
from pfa_onnx.runtime import RunError


def fix_listed_initializers(proto: onnx.ModelProto, original: Graph) -> None:
    """Initializers that are also listed as inputs follow the edit. Before IR 4, all of them must be listed."""
    graph = proto.graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    listed = {value.name: value for value in original.model.proto.graph.input}
    if proto.ir_version < 4:
        listed |= {name: ValueInfoProto(name=name) for name in stored if name not in listed}
    del graph.input[:]
    for name, value in listed.items():
        if name in original.inputs:
            graph.input.append(value)
        elif name in stored:
            graph.input.append(value)
            graph.input[-1].type.CopyFrom(helper.make_tensor_type_proto(stored[name].data_type, stored[name].dims))


def fix_value_info(model: Model, original: Graph, edited: bool) -> None:
    """Correct the entries of the main graph, which runtimes use to fuse operators, and drop those that were stale."""
    graph = model.proto.graph
    if edited:  # channels are also cut on their way through a function or a branch that did not change
        for function in model.proto.functions:
            del function.value_info[:]
        for node in nested_nodes(graph.node):
            for inner in subgraphs(node):
                del inner.value_info[:]
    if not graph.value_info:
        return
    defined = set(defined_names(graph))
    shapes = _shapes(model, original) if edited else {name: t.shape for name, t in original.tensors.items()}
    for index in reversed(range(len(graph.value_info))):
        value = graph.value_info[index]
        old, new = original.tensors.get(value.name), shapes.get(value.name)
        if value.name in defined and old is None:  # a sequence or a map
            if edited:
                del graph.value_info[index]
        elif value.name not in defined or old is None or new is None or not _follow(value, old, new):
            del graph.value_info[index]


def _shapes(model: Model, original: Graph) -> dict[str, tuple[int, ...]]:
    flat = Flat(model.proto, {})
    try:
        seen = Stepper(flat, model.folder, original.runtime)(original.probing_feeds[0])
    except RunError:  # verifying the model will say why
        return {}
    return {name: tensor.shape for name, tensor in seen.items()} | {n: tuple(t.dims) for n, t in flat.stored.items()}


def _follow(value: ValueInfoProto, old: Traced, new: tuple[int, ...]) -> bool:
    """Move a declaration to the tensor's new shape. False if it was not true of the old one."""
    tensor = value.type.tensor_type
    if tensor.elem_type != helper.np_dtype_to_tensor_dtype(old.dtype):
        return False
    if not tensor.HasField("shape"):
        return True
    if not len(tensor.shape.dim) == len(old.shape) == len(old.other) == len(new):
        return False
    for dimension, before, other, after in zip(tensor.shape.dim, old.shape, old.other, new):
        if dimension.dim_value > 0:
            if not dimension.dim_value == before == other:
                return False
            dimension.dim_value = after
        elif before != after:
            dimension.Clear()  # onnxruntime shares buffers between tensors whose sizes have one name
    return True
