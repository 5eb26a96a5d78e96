"""What an edit has changed so far, kept apart from the graph."""

from collections.abc import Sequence

from onnx import NodeProto

from pfa_onnx.graph.flatten import Scope
from pfa_onnx.graph.nodes import Names, copied
from pfa_onnx.graph.values import Value
from pfa_onnx.graph.view import Graph


class Draft:
    """Nodes are copied when first changed, and no constant is ever changed: its reader gets a new one."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.slots: dict[str, list[NodeProto]] = {}  # a node of the graph -> the nodes that stand in its place
        self.values: dict[str, Value] = {}  # the new constants
        self.scope_of: dict[str, Scope] = {}  # of each new constant
        self.origin: dict[str, str] = {}  # a new constant, stored or computed -> the graph's that it stands for
        self._editable: dict[str, NodeProto] = {}
        self._slot_of: dict[int, str] = {}  # by the identity of an editable node, whose outputs may be renamed
        self._placed: list[NodeProto] = []  # keeps those identities from being reused
        self._names = Names(graph.flat.names.taken)

    def fresh(self, hint: str) -> str:
        """A name that no tensor or node of the model has."""
        while (name := self._names.fresh(hint)) in self.graph.flat.node_names.taken:
            pass
        return name

    def node(self, node: NodeProto) -> NodeProto:
        """The editable copy of a node. A node that was inserted is its own."""
        if id(node) in self._slot_of:
            return node
        key = node.output[0]
        if key not in self._editable:
            self.slots[key] = self._place(key, [self.graph.flat.producer[key]])
        return self._editable[key]

    def current(self, node: NodeProto) -> NodeProto:
        """The node as it now is, for reading only."""
        return node if id(node) in self._slot_of else self._editable.get(node.output[0], node)

    def source(self, name: str) -> NodeProto | None:
        """The node that now computes a constant."""
        if name in self.values or not self.is_constant(name):
            return None
        return self._editable.get(name) or self.graph.source(name)

    def is_constant(self, name: str) -> bool:
        return name in self.values or name in self.origin or self.graph.is_constant(name)

    def insert_before(self, node: NodeProto, nodes: Sequence[NodeProto]) -> None:
        key, index = self._find(node)
        self.slots[key][index:index] = self._place(key, nodes)

    def replace(self, node: NodeProto, nodes: Sequence[NodeProto]) -> None:
        key, index = self._find(node)
        self.slots[key][index : index + 1] = self._place(key, nodes)

    def add_value(self, hint: str, value: Value, near: NodeProto) -> str:
        name = self.fresh(hint)
        self.values[name] = value
        self.scope_of[name] = self.graph.flat.scope_of[self._slot_of[id(self.node(near))]].holder()
        return name

    def _find(self, node: NodeProto) -> tuple[str, int]:
        node = self.node(node)
        key = self._slot_of[id(node)]
        return key, [id(other) for other in self.slots[key]].index(id(node))

    def _place(self, key: str, nodes: Sequence[NodeProto]) -> list[NodeProto]:
        own = self.graph.flat.producer
        placed = [copied(node) if own.get(node.output[0]) is node else node for node in nodes]
        self._placed += placed
        for node in placed:
            self._slot_of[id(node)] = key
            self._editable[node.output[0]] = node
        return placed
