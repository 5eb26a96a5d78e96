"""One flat list of nodes from a model with local functions, fused operators and If branches, and the way back."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import onnx
from onnx import FunctionProto, GraphProto, NodeProto, TensorProto

from pfa_onnx.errors import BadInput
from pfa_onnx.graph.fused import definition
from pfa_onnx.graph.nodes import (
    WEIGHT_OPERAND,
    Names,
    attribute,
    copied,
    defined_names,
    in_order,
    nested_nodes,
    outer_reads,
    reads,
    rename,
    rename_declarations,
    subgraphs,
    trimmed,
)
from pfa_onnx.graph.storage import constant_tensor, densified

Functions = dict[tuple[str, str, str], FunctionProto]
Position = tuple[int, ...]  # of a node: its index in each scope around it


def local_functions(proto: onnx.ModelProto) -> Functions:
    return {(function.domain, function.name, function.overload): function for function in proto.functions}


def called(node: NodeProto, functions: Functions) -> FunctionProto | None:
    return functions.get((node.domain, node.op_type, node.overload)) if functions else None


@dataclass(eq=False)
class Scope:
    """The main graph, a function call, a fused node or a taken If branch, with every tensor under its flat name."""

    node: NodeProto | None  # the call or the If
    graph: GraphProto | None  # None for a call
    parent: Scope | None = None
    branch: str = ""  # the attribute of the If that holds `graph`
    fused: FunctionProto | None = None  # what the call computes, if it is one of onnxruntime's fused operators
    entries: list[NodeProto | Scope] = field(default_factory=list)

    def holder(self) -> Scope:
        """The nearest scope that can hold initializers."""
        return next(scope for scope in self.and_enclosing() if scope.graph is not None)

    def and_enclosing(self) -> list[Scope]:
        return [self, *self.parent.and_enclosing()] if self.parent else [self]

    def untaken(self) -> list[GraphProto]:
        return (
            [entry.g for entry in self.node.attribute if entry.name != self.branch] if self.branch and self.node else []
        )


class Flat:
    """The model's nodes with calls inlined, and each If in `taken` replaced by the branch it takes."""

    def __init__(self, proto: onnx.ModelProto, taken: Mapping[Position, bool], unfuse: bool = False) -> None:
        self.proto = proto
        self.functions = local_functions(proto)
        self.nodes: list[NodeProto] = []  # in order, without Constant nodes
        self.reads: dict[str, list[str]] = {}  # by node
        self.producer: dict[str, NodeProto] = {}  # Constant nodes too
        self.stored: dict[str, TensorProto] = {}  # initializers and the tensors of Constant nodes
        self.scope_of: dict[str, Scope] = {}  # by node or initializer
        self.scopes: list[Scope] = []
        self.hidden: set[str] = set()
        self.unnamed: set[str] = set()  # first outputs that the file leaves out
        self.links: set[str] = set()  # outputs of flattened Ifs, made by Identity nodes that are not in the file
        self.conditions: dict[Position, str] = {}  # of the Ifs that hold layers
        self.names = Names(_all_names(proto))
        self.node_names = Names(node.name for node in nested_nodes(proto.graph.node))
        imports = [opset for owner in [*proto.functions, proto] for opset in owner.opset_import]
        self.opsets = {opset.domain: opset.version for opset in imports}
        self.opset: int = self.opsets.get("", self.opsets.get("ai.onnx", 0))
        self.taken, self._unfuse = taken, unfuse
        self._top_level = set(defined_names(proto.graph))
        self.root = Scope(None, proto.graph)
        for value in proto.graph.output:
            if value.name not in self._top_level:
                raise BadInput(f"The model is damaged: nothing computes its output '{value.name}'. Export it again.")
        self._add_scope(self.root, proto.graph.node, ())

    def _add_scope(self, scope: Scope, nodes: Sequence[NodeProto], position: Position) -> None:
        self.scopes.append(scope)
        if scope.graph is not None:
            stored = {tensor.name: tensor for tensor in scope.graph.initializer}
            stored |= {sparse.values.name: densified(sparse) for sparse in scope.graph.sparse_initializer}
            self.stored |= stored
            self.scope_of |= dict.fromkeys(stored, scope)
            self.hidden |= stored.keys() - self._top_level
        for index, node in enumerate(in_order(list(nodes))):
            here = (*position, index)
            if function := called(node, self.functions):
                scope.entries.append(call := Scope(node, None, scope))
                self._add_scope(call, self._body(node, function), here)
                continue
            if self._unfuse and (function := definition(node, self.opset)):
                scope.entries.append(self._add_fused(node, function, scope))
                continue
            if node.op_type == "If" and node.input and any(self.layers_within(subgraphs(node))):
                self.conditions[here] = node.input[0]
            if here in self.taken:
                scope.entries.append(self._add_branch(node, scope, here))
            else:
                scope.entries.append(self._add_node(node, scope))

    def _add_node(self, node: NodeProto, scope: Scope) -> NodeProto:
        if not node.output or (node.op_type == "Constant" and not node.attribute):
            raise BadInput(f"The model is damaged: a {node.op_type} node gives no output. Export it again.")
        if not node.output[0]:  # a node is known by its first output, which an LSTM may leave out
            node = copied(node)
            node.output[0] = self.names.fresh(node.name or node.op_type)
            self.unnamed.add(node.output[0])
        key = node.output[0]
        self.scope_of[key] = scope
        self.reads[key] = reads(node)
        for name in filter(None, node.output):
            if self.producer.setdefault(name, node) is not node:
                raise BadInput(f"The model is damaged: two nodes compute '{name}'. Export it again.")
            if name not in self._top_level:
                self.hidden.add(name)
        if node.op_type == "Constant":
            self.stored[key] = constant_tensor(node)
        else:
            self.nodes.append(node)
        return node

    def _add_fused(self, node: NodeProto, function: FunctionProto, parent: Scope) -> Scope:
        self.scopes.append(scope := Scope(node, None, parent, fused=function))
        for part in self._body(node, function):
            part.input[:] = trimmed(part.input)
            if part.op_type in WEIGHT_OPERAND:  # the user knows the layer by this name
                part.name = node.name
            scope.entries.append(self._add_node(part, scope))
        return scope

    def _add_branch(self, node: NodeProto, parent: Scope, position: Position) -> Scope:
        branch = "then_branch" if self.taken[position] else "else_branch"
        graph = attribute(node, branch)
        clashes = [name for name in defined_names(graph) if name in self.hidden or name in self._top_level]
        if clashes:
            graph, fresh = copied(graph), {name: self.names.fresh(name) for name in clashes}
            rename_declarations(graph, lambda name: fresh.get(name, name))
            for inner in graph.node:
                rename(inner, lambda name: fresh.get(name, name))
        scope = Scope(node, graph, parent, branch)
        self._add_scope(scope, graph.node, position)
        for inside, outside in zip(graph.output, node.output):
            link = self._add_node(onnx.helper.make_node("Identity", [inside.name], [outside]), parent)
            self.links.add(link.output[0])
        return scope

    def _body(self, call: NodeProto, function: FunctionProto) -> list[NodeProto]:
        """The function's nodes with this call's operands and attributes in place."""
        prefix = call.name or call.op_type
        actual = dict.fromkeys(function.input, "") | dict(zip(function.input, call.input))
        results = [(formal, name) for formal, name in zip(function.output, call.output) if name]
        for formal, name in results:
            actual.setdefault(formal, name)

        def flat_name(name: str) -> str:
            if name not in actual:
                actual[name] = self.names.fresh(f"{prefix}/{name}")
            return actual[name]

        values = {entry.name: entry for entry in [*function.attribute_proto, *call.attribute]}
        body = [copied(node) for node in function.node]
        for node in body:
            rename(node, flat_name)
            if node.name:
                node.name = self.node_names.fresh(f"{prefix}/{node.name}")
        for node in list(nested_nodes(body)):
            _bind_attributes(node, values)
        aliases = [(actual[formal], name) for formal, name in results if actual[formal] != name]
        return body + [onnx.helper.make_node("Identity", [source], [name]) for source, name in aliases]

    def nodes_within(self, nodes: Sequence[NodeProto]) -> Iterator[NodeProto]:
        """These nodes, those in their subgraphs, and those of each function that they call."""
        pending, seen = [nodes], set()
        while pending:
            for node in nested_nodes(pending.pop()):
                yield node
                if (function := called(node, self.functions)) and id(function) not in seen:
                    seen.add(id(function))
                    pending.append(function.node)

    def layers_within(self, graphs: Sequence[GraphProto]) -> Iterator[NodeProto]:
        nodes = [node for graph in graphs for node in graph.node]
        return (node for node in self.nodes_within(nodes) if node.op_type in WEIGHT_OPERAND)

    def unseen_reads(self) -> Iterator[tuple[NodeProto, str]]:
        """What flattened Ifs read besides their taken branch: the condition, and the other branch's operands."""
        for scope in self.scopes:
            for graph in scope.untaken():
                assert scope.node is not None
                yield from ((scope.node, name) for name in [scope.node.input[0], *outer_reads(graph)])


def _bind_attributes(node: NodeProto, values: Mapping[str, onnx.AttributeProto]) -> None:
    for index in reversed(range(len(node.attribute))):
        entry = node.attribute[index]
        if entry.ref_attr_name in values:
            name = entry.name
            entry.CopyFrom(values[entry.ref_attr_name])
            entry.name = name
        elif entry.ref_attr_name:
            del node.attribute[index]


def _all_names(proto: onnx.ModelProto) -> list[str]:
    graphs = [proto.graph, *(graph for node in nested_nodes(proto.graph.node) for graph in subgraphs(node))]
    return [name for graph in graphs for name in [*defined_names(graph), *(value.name for value in graph.value_info)]]
