"""The flat, traced, read-only view of a model that everything else works on."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from pfa_onnx.graph.flatten import Flat
from pfa_onnx.graph.model import Model
from pfa_onnx.graph.nodes import attribute, copied, outer_reads, reads, subgraphs
from pfa_onnx.graph.running import SMALL_VALUE, Feed, Seen, assemble, constant_names
from pfa_onnx.graph.storage import SMALL_BYTES, byte_count, dtype_of, read_array
from pfa_onnx.runtime import Runtime

RESHAPES = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}


@dataclass(frozen=True)
class Traced:
    """A tensor as it was in the two runs."""

    shape: tuple[int, ...]
    other: tuple[int, ...]
    dtype: np.dtype
    value: np.ndarray | None = None  # small integer tensors only
    other_value: np.ndarray | None = None

    @property
    def dynamic(self) -> tuple[bool, ...]:
        if len(self.shape) != len(self.other):
            return (True,) * len(self.shape)
        return tuple(first != second for first, second in zip(self.shape, self.other))


@dataclass(frozen=True)
class Fragment:
    """Nodes that compute a tensor in place of its producer, and the constants they bring."""

    nodes: list[NodeProto]
    constants: dict[str, np.ndarray]


class Graph:
    """Functions and fused operators are inlined, and an If that holds layers is the branch that the samples take."""

    def __init__(
        self,
        model: Model,
        flat: Flat,
        first: Mapping[str, Seen],
        other: Mapping[str, Seen],
        feeds: list[Feed],
        runtime: Runtime,
    ) -> None:
        self.model, self.flat, self.probing_feeds, self.runtime = model, flat, feeds, runtime
        self.opset = flat.opset
        self.inputs = [value.name for value in model.inputs]
        self.outputs = [value.name for value in model.proto.graph.output]
        self.hidden = flat.hidden  # not top-level in the file, so they cannot be made outputs of it
        self._constants = constant_names(flat)
        self._small = {name: seen.value for name, seen in first.items() if name in self._constants}
        self.nodes = [node for node in flat.nodes if node.output[0] not in self._constants]
        self.producer = {name: node for node in self.nodes for name in node.output if name}
        self.consumers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in self.nodes:
            for name in dict.fromkeys(self.reads(node)):
                self.consumers[name].append(node)
        for node, name in flat.unseen_reads():
            self.consumers[name].append(node)
        self.tensors = {name: _traced(seen, other.get(name, seen)) for name, seen in first.items()}
        for name, tensor in flat.stored.items():
            shape, dtype = tuple(tensor.dims), dtype_of(tensor)
            value = self.constant(name) if dtype.kind in "biu" and math.prod(shape) <= SMALL_VALUE else None
            self.tensors[name] = Traced(shape, shape, dtype, value, value)
        self.sealed: dict[str, str] = {}  # tensor -> why its shape must not change
        self.unreached: dict[str, str] = {}  # layer -> why the view leaves it out
        self._note_subgraphs()

    def _note_subgraphs(self) -> None:
        closed = [(node, graph, "body") for node in self.nodes for graph in subgraphs(node)]
        for scope in self.flat.scopes:
            if scope.node is not None and scope.graph is not None:
                closed += [(scope.node, graph, "untaken branch") for graph in scope.untaken()]
                for name in [*scope.node.output, *(value.name for value in scope.graph.output)]:
                    self.sealed[name] = f"it is an output of If '{scope.node.name or scope.node.output[0]}'"
        for node, graph, part in closed:
            place = f"the {part} of {node.op_type} '{node.name or node.output[0]}'"
            self.sealed |= {name: f"it is read in {place}" for name in outer_reads(graph) if not self.is_constant(name)}
            for layer in self.flat.layers_within([graph]):
                self.unreached[next(filter(None, layer.output), layer.name)] = f"it is in {place}"

    def reads(self, node: NodeProto) -> list[str]:
        """The node's operands, and what its subgraphs read by name."""
        key = node.output[0]
        return self.flat.reads[key] if self.flat.producer.get(key) is node else reads(node)

    def is_constant(self, name: str) -> bool:
        return name in self._constants

    def source(self, name: str) -> NodeProto | None:
        """The node that computes a constant; None for one that is stored."""
        return self.flat.producer[name] if name in self._constants and name not in self.flat.stored else None

    def table_of(self, name: str) -> str | None:
        """The smaller constant that this one is looked up in, as a relative position bias is."""

        def size(tensor: str) -> int:
            return math.prod(self.tensors[tensor].shape) if tensor in self.tensors else 0

        while (node := self.source(name)) and node.input:
            if node.op_type == "Gather" and size(node.input[0]) < size(name):
                return node.input[0]
            name = max(node.input, key=size)
        return None

    @cached_property
    def uses(self) -> Counter[str]:
        """How often each tensor is read, by the nodes that compute constants too."""
        flat = self.flat
        return Counter([*chain.from_iterable(flat.reads.values()), *(name for _, name in flat.unseen_reads())])

    def can_leave_fusion(self, node: NodeProto) -> bool:
        """False inside a fused node whose parts the file's opset cannot spell, such as LayerNormalization before 17."""
        scope = self.flat.scope_of[node.output[0]]
        parts = scope.fused.node if scope.fused else []
        return all(part.domain or onnx.defs.has(part.op_type, self.opset) for part in parts)

    def constant(self, name: str) -> np.ndarray:
        """A constant's value, read or computed now. Do not write to it."""
        if (value := self._small.get(name)) is not None:
            return value
        if name in self.flat.stored:
            return read_array(self.flat.stored[name], self.model.folder)
        node = self.source(name)
        if node is None:
            raise KeyError(f"'{name}' is not a constant")
        if node.op_type == "ConstantOfShape" and (fill := attribute(node, "value")):
            return np.broadcast_to(read_array(fill, self.model.folder).reshape(()), self.tensors[name].shape)
        if node.op_type in RESHAPES and node.input[0] in self.flat.stored:
            return self.constant(node.input[0]).reshape(self.tensors[name].shape)
        part = self.part([], [name])
        return Runtime("cpu", 1).open(part.proto, part.folder, optimize=False)({})[name]

    def part(self, inputs: Iterable[str], outputs: Sequence[str], swap: Mapping[str, Fragment] = {}) -> Model:
        """A throw-away model that computes `outputs` from those of `inputs`, and of the data inputs, that it needs.

        `swap` gives the fragment that computes a tensor instead of its producer.
        """
        given = inputs if isinstance(inputs, set | frozenset | dict) else set(inputs)
        made: dict[str, NodeProto] = {}
        arrays: dict[str, np.ndarray] = {}
        nodes, fed, stored, visited = [], [], {}, set()
        pending: list[str | NodeProto] = list(reversed(outputs))
        while pending:  # depth first; a node comes off the stack after all that it reads
            name = pending.pop()
            if not isinstance(name, str):
                nodes.append(name)
                continue
            if name in visited:
                continue
            visited.add(name)
            if name in swap and name not in given:
                made |= {output: node for node in swap[name].nodes for output in node.output}
                arrays |= swap[name].constants
            if name in arrays:
                stored[name] = numpy_helper.from_array(np.asarray(arrays[name]))
            elif name in given or name in self.inputs:
                fed.append(name)
            elif name in self.flat.stored and name not in made:
                stored[name] = self.flat.stored[name]
            else:
                node = made[name] if name in made else self.flat.producer[name]
                if len(node.output) > 1:
                    elsewhere = [o for o in node.output if o in given or (o in swap and made.get(o) is not node)]
                    node = _without_outputs(node, elsewhere)
                    visited.update(node.output)
                pending += [node, *reversed(self.reads(node))]
        declared = [self._declare(name, self._sure_shapes.get(name)) for name in fed]
        return replace(
            self.model, proto=assemble(self.flat, nodes, declared, dict.fromkeys(outputs), stored), path=None
        )

    def _declare(self, name: str, shape: Sequence[int | None] | None) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(self.tensors[name].dtype), shape)

    @cached_property
    def _sure_shapes(self) -> dict[str, list[int | None]]:
        """Sizes that ONNX's inference proves. Two runs that agree may do so by chance."""
        ranked = {name: t for name, t in self.tensors.items() if len(t.shape) == len(t.other)}
        small = {n: t for n, t in self.flat.stored.items() if byte_count(t) < SMALL_BYTES}
        inputs = [self._declare(name, ranked[name].shape) for name in self.flat.stored if name not in small]
        for value in self.model.inputs:
            sizes = value.shape or [None] * len(ranked[value.name].shape)
            inputs.append(self._declare(value.name, [size if isinstance(size, int) else None for size in sizes]))
        outline = assemble(self.flat, self.flat.nodes, inputs, [], small)
        for name, traced in ranked.items():
            if name in self.flat.producer and name not in self.flat.stored:
                sizes = traced.shape if self.is_constant(name) else [None] * len(traced.shape)
                outline.graph.value_info.append(self._declare(name, sizes))
        inferred = onnx.shape_inference.infer_shapes(outline).graph
        proven = {value.name: value.type.tensor_type.shape.dim for value in [*inferred.input, *inferred.value_info]}
        return {
            name: [
                size if 0 < size == other == dimension.dim_value else None
                for dimension, size, other in zip(proven[name], traced.shape, traced.other)
            ]
            for name, traced in ranked.items()
            if name in proven and len(proven[name]) == len(traced.shape)
        }


def _traced(first: Seen, other: Seen) -> Traced:
    if first.dtype.kind in "biu" and first.value is not None and other.value is not None:
        return Traced(first.shape, other.shape, first.dtype, first.value, other.value)
    return Traced(first.shape, other.shape, first.dtype)


def _without_outputs(node: NodeProto, names: Sequence[str]) -> NodeProto:
    """The node with the outputs that come from elsewhere renamed out of the way."""
    copy = copied(node)
    copy.output[:] = [f"{name} (unused)" if name and name in names else name for name in node.output]
    return copy
