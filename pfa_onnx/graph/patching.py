"""Write a draft into a copy of the user's own model, changing nothing else."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from pfa_onnx.graph.declarations import fix_listed_initializers, fix_value_info
from pfa_onnx.graph.draft import Draft
from pfa_onnx.graph.flatten import Scope, called
from pfa_onnx.graph.model import Model
from pfa_onnx.graph.nodes import copied
from pfa_onnx.graph.saving import MOST_EMBEDDED_BYTES, temporary_data
from pfa_onnx.graph.storage import DataFile, all_tensors, byte_count, is_external, raw_bytes
from pfa_onnx.graph.tidying import settled
from pfa_onnx.graph.view import RESHAPES


def patched(draft: Draft) -> Model:
    writer, source = _Writer(draft), draft.graph.model
    with ExitStack() as stack:
        folder = None
        if source.external_tensors or writer.embedded_bytes() > MOST_EMBEDDED_BYTES:
            folder, writer.data = stack.enter_context(temporary_data())
        proto = writer.model()
    model = Model(proto, folder.path if folder else None, temporary=folder)
    fix_listed_initializers(proto, draft.graph)
    fix_value_info(model, draft.graph, edited=bool(draft.slots))
    return model


class _Writer:
    def __init__(self, draft: Draft) -> None:
        self.data: DataFile | None = None
        self._draft, self._graph, self._flat = draft, draft.graph, draft.graph.flat
        self._changes = changes = settled(draft)
        self._added: dict[Scope, list[str]] = defaultdict(list)  # new constants that take no old one's place
        for name, scope in changes.scope_of.items():
            if name not in self._flat.stored or self._is_sparse(name):
                self._added[scope if self._flat.proto.ir_version >= 4 else self._flat.root].append(name)
        touched = [key for key, nodes in changes.slots.items() if nodes != [self._flat.producer[key]]]
        touched += [name for name in self._flat.stored if name in changes.dropped]
        self._changed: set[Scope] = set()
        for scope in [*self._added, *(self._flat.scope_of[name] for name in touched)]:
            self._changed.update(scope.and_enclosing())

    def embedded_bytes(self) -> int:
        old = sum(map(byte_count, all_tensors(self._flat.proto)))
        gone = sum(byte_count(tensor) for name, tensor in self._flat.stored.items() if name in self._changes.dropped)
        return old - gone + sum(raw_bytes(value.shape, value.dtype) for value in self._changes.values.values())

    def model(self) -> ModelProto:
        source = self._flat.proto
        proto = copied(source, without=["graph", "functions"])
        self._fill(proto.graph, self._flat.root)
        needed = self._functions_called(proto.graph)
        unneeded = self._functions_called(source.graph) - needed
        proto.functions.extend(function for function in self._flat.functions.values() if id(function) not in unneeded)
        if any(scope.graph is None for scope in self._changed):  # inlined nodes need their function's imports
            imported = {opset.domain for opset in proto.opset_import}
            domains = {node.domain for node in self._flat.nodes_within(proto.graph.node)} - imported
            proto.opset_import.extend(helper.make_opsetid(d, v) for d, v in self._flat.opsets.items() if d in domains)
        if self.data is not None:  # what is left lies in the nodes and functions that were copied whole
            for tensor in all_tensors(proto):
                if is_external(tensor) and not self.data.holds(tensor):
                    tensor.CopyFrom(self.data.store(tensor, self._graph.model.folder))
        return proto

    def _functions_called(self, graph: GraphProto) -> set[int]:
        nodes = self._flat.nodes_within(graph.node) if self._flat.functions else []
        return {id(function) for node in nodes if (function := called(node, self._flat.functions))}

    def _is_sparse(self, name: str) -> bool:
        graph = self._flat.scope_of[name].graph
        return graph is not None and any(sparse.values.name == name for sparse in graph.sparse_initializer)

    def _fill(self, target: GraphProto, scope: Scope) -> None:
        assert scope.graph is not None
        values, dropped = self._changes.values, self._changes.dropped
        target.CopyFrom(copied(scope.graph, without=["node", "initializer", "sparse_initializer"]))
        target.sparse_initializer.extend(s for s in scope.graph.sparse_initializer if s.values.name not in dropped)
        for tensor in scope.graph.initializer:
            if tensor.name in values:
                target.initializer.add().CopyFrom(self._tensor(tensor.name, values[tensor.name].read()))
            elif tensor.name not in dropped:
                kept = self.data.store(tensor, self._graph.model.folder) if self.data else tensor
                target.initializer.add().CopyFrom(kept)
        for name in self._added[scope]:
            self._add_constant(target, name, values[name].read())
        for node in self._nodes(scope):
            target.node.add().CopyFrom(node)

    def _tensor(self, name: str, array: np.ndarray) -> TensorProto:
        return self.data.store_array(name, array) if self.data else numpy_helper.from_array(array, name)

    def _add_constant(self, target: GraphProto, name: str, array: np.ndarray) -> None:
        """A constant that a ConstantOfShape made is made by one again, if it still holds one value."""
        origin = self._changes.origin.get(name, "")
        filler = self._graph.source(origin)
        while filler and filler.op_type in RESHAPES:
            filler = self._graph.source(filler.input[0])
        if filler and filler.op_type == "ConstantOfShape" and array.size and (array == array.flat[0]).all():
            shape = self._draft.fresh(f"{name}_shape")
            target.initializer.append(numpy_helper.from_array(np.array(array.shape, np.int64), shape))
            fill = numpy_helper.from_array(array.flat[:1])
            node_name = filler.name if name == filler.output[0] else None
            target.node.append(helper.make_node("ConstantOfShape", [shape], [name], node_name, value=fill))
        else:
            target.initializer.add().CopyFrom(self._tensor(name, array))

    def _nodes(self, scope: Scope) -> Iterator[NodeProto]:
        for entry in scope.entries:
            if not isinstance(entry, Scope):
                yield from map(self._as_in_file, self._in_place_of(entry))
            elif entry.graph is None and entry in self._changed:
                yield from self._nodes(entry)
            elif entry.node is not None:
                yield self._with_branch(entry, copied(entry.node)) if entry in self._changed else entry.node

    def _in_place_of(self, node: NodeProto) -> list[NodeProto]:
        key = node.output[0]
        if node.op_type == "Constant" and key in self._changes.values:
            constant = copied(node, without=["attribute"])
            constant.attribute.append(
                helper.make_attribute("value", self._tensor(key, self._changes.values[key].read()))
            )
            return [constant]
        return self._changes.slots.get(key, [node])

    def _as_in_file(self, node: NodeProto) -> NodeProto:
        if node.output[0] in self._flat.unnamed:
            node = copied(node)
            node.output[0] = ""
        return node

    def _with_branch(self, scope: Scope, node: NodeProto) -> NodeProto:
        self._fill(next(entry.g for entry in node.attribute if entry.name == scope.branch), scope)
        return node
