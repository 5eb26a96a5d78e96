"""Small questions about nodes and the subgraphs they hold."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import onnx
from google.protobuf.message import Message
from onnx import AttributeProto, GraphProto, NodeProto

from pfa_onnx.errors import BadInput

# The operators that hold a layer's weight, and which of their operands it is.
WEIGHT_OPERAND = {
    **dict.fromkeys(["Conv", "ConvTranspose", "ConvInteger", "Gemm", "MatMul", "MatMulInteger"], 1),
    **dict.fromkeys(["LSTM", "GRU", "RNN"], 1),
    **dict.fromkeys(["FusedConv", "FusedGemm", "FusedMatMul", "DynamicQuantizeMatMul", "MatMulIntegerToFloat"], 1),
    **dict.fromkeys(["QAttention", "MatMulNBits", "MatMulBnb4", "DynamicQuantizeLSTM"], 1),
    **dict.fromkeys(["QLinearConv", "QLinearMatMul", "QGemm"], 3),
}


class Names:
    """Hands out names that nothing else has."""

    def __init__(self, taken: Iterable[str]) -> None:
        self.taken = set(taken)
        self._last: dict[str, int] = defaultdict(int)

    def fresh(self, hint: str) -> str:
        name = hint
        while not name or name in self.taken:
            self._last[hint] += 1
            name = f"{hint}_{self._last[hint]}"
        self.taken.add(name)
        return name


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    """An attribute's value, with text as `str`."""
    for entry in node.attribute:
        if entry.name == name:
            value = onnx.helper.get_attribute_value(entry)
            return value.decode(errors="replace") if isinstance(value, bytes) else value
    return default


def set_attribute(node: NodeProto, name: str, value: Any) -> None:
    old = next((entry for entry in node.attribute if entry.name == name), None)
    (old or node.attribute.add()).CopyFrom(onnx.helper.make_attribute(name, value))


def trimmed(operands: Iterable[str]) -> list[str]:
    """Without those that are left out at the end."""
    names = list(operands)
    while names and not names[-1]:
        names.pop()
    return names


def operand(node: NodeProto, index: int) -> str:
    """The name of an operand, or "" where it is left out."""
    return node.input[index] if index < len(node.input) else ""


def copied[M: Message](message: M, without: Sequence[str] = ()) -> M:
    """A copy that never touches the fields `without`: protobuf gives no memory back for a field once copied."""
    copy = type(message)()
    if not without:
        copy.CopyFrom(message)
        return copy
    return type(message)(**{field.name: value for field, value in message.ListFields() if field.name not in without})


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [entry.g for entry in node.attribute if entry.type == AttributeProto.GRAPH and entry.HasField("g")]


def nested_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """These nodes and all those in their subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested_nodes(graph.node)


def given_names(graph: GraphProto) -> list[str]:
    """The names that a graph has before any node runs."""
    sparse = [tensor.values.name for tensor in graph.sparse_initializer]
    return [value.name for value in graph.input] + [tensor.name for tensor in graph.initializer] + sparse


def defined_names(graph: GraphProto) -> list[str]:
    return given_names(graph) + [name for node in graph.node for name in node.output if name]


def outer_reads(graph: GraphProto) -> list[str]:
    """The names that a subgraph takes from the graphs around it."""
    local = set(defined_names(graph))
    names = [name for node in graph.node for name in reads(node)] + [value.name for value in graph.output]
    return [name for name in dict.fromkeys(names) if name not in local]


def reads(node: NodeProto) -> list[str]:
    """What a node needs: its operands, and what its subgraphs read by name."""
    return [name for name in node.input if name] + [name for graph in subgraphs(node) for name in outer_reads(graph)]


def rename(node: NodeProto, new_name: Callable[[str], str]) -> None:
    """Rename every tensor that the node and its subgraphs mention."""
    for inner in nested_nodes([node]):
        inner.input[:] = [name and new_name(name) for name in inner.input]
        inner.output[:] = [name and new_name(name) for name in inner.output]
        for graph in subgraphs(inner):
            rename_declarations(graph, new_name)


def rename_declarations(graph: GraphProto, new_name: Callable[[str], str]) -> None:
    sparse = [tensor.values for tensor in graph.sparse_initializer]
    for named in [*graph.input, *graph.output, *graph.value_info, *graph.initializer, *sparse]:
        named.name = new_name(named.name)


def in_order(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """Producers before consumers, and otherwise as they came. Some exporters do not sort their graphs."""
    position = {name: index for index, node in enumerate(nodes) for name in node.output}
    waiting = [{position[name] for name in reads(node) if name in position} for node in nodes]
    followers = defaultdict(list)
    for index, producers in enumerate(waiting):
        for producer in producers:
            followers[producer].append(index)
    ready = [index for index, producers in enumerate(waiting) if not producers]
    ordered = []
    while ready:
        index = heapq.heappop(ready)
        ordered.append(nodes[index])
        for follower in followers[index]:
            waiting[follower].remove(index)
            if not waiting[follower]:
                heapq.heappush(ready, follower)
    if len(ordered) < len(nodes):
        raise BadInput("The model's nodes feed one another in a circle, so it cannot run. Export it again.")
    return ordered
