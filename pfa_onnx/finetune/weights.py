"""Which constants are trained, and how they go back into the ONNX graph."""

from collections import Counter
from collections.abc import Mapping
from math import prod

import numpy as np
from onnx import NodeProto

from pfa_onnx.graph import Edit, Graph, Model

PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
NORMS = {"BatchNormalization", "LayerNormalization", "InstanceNormalization", "GroupNormalization", "RMSNormalization"}

Operands = dict[str, tuple[NodeProto, int]]  # constant -> the node that reads it, and at which input


def trainable(original: Graph, cut: Graph) -> Operands:
    """The weights and biases of products and normalisations, from the first place that the cut changed onwards.

    What comes before that is the user's own, and may be fixed signal processing. A constant that is shared, or that
    is computed from fewer numbers than it holds, is left out too: its trained copy would make the file larger.
    """
    stored = {name: _stored(cut, name) for node in cut.nodes for name in cut.reads(node) if cut.is_constant(name)}
    uses = Counter(root for node in cut.nodes for name in cut.reads(node) for root in stored.get(name, ()))
    affected: set[str] = set()
    operands: Operands = {}
    for node in cut.nodes:
        before = original.producer.get(node.output[0])
        changed = before is None or _wiring(original, before) != _wiring(cut, node)
        if not changed and affected.isdisjoint(cut.reads(node)):
            continue
        affected.update(node.output)
        for index, name in enumerate(node.input[:3]):
            if name in stored and cut.tensors[name].dtype.kind == "f" and _holds_weights(cut, node, name):
                roots = [root for root in stored[name] if _size(cut, root) >= _size(cut, name)]
                if roots and all(uses[root] == 1 for root in roots):
                    operands[name] = node, index
    return operands


def _wiring(graph: Graph, node: NodeProto) -> list[tuple[int, ...] | str]:
    """The activations that a node reads, and the shapes of its constants."""
    return [graph.tensors[name].shape if graph.is_constant(name) else name for name in graph.reads(node)]


def _size(graph: Graph, name: str) -> int:
    return prod(graph.tensors[name].shape) if name in graph.tensors else 0


def _stored(graph: Graph, name: str) -> list[str]:
    """The constants in the file that `name` is computed from."""
    roots, pending, seen = [], [name], {name}
    while pending:
        source = graph.source(current := pending.pop())
        if source is None or not source.input:
            roots.append(current)
        else:
            pending += (unseen := [read for read in dict.fromkeys(source.input) if read and read not in seen])
            seen.update(unseen)
    return roots


def _holds_weights(graph: Graph, node: NodeProto, name: str) -> bool:
    if node.op_type != "Add":
        return node.op_type in PRODUCTS | NORMS
    follows_product = any(read in graph.producer and graph.producer[read].op_type in PRODUCTS for read in node.input)
    return follows_product and 1 < _size(graph, name) == max(graph.tensors[name].shape)


def write_back(graph: Graph, operands: Operands, values: Mapping[str, np.ndarray]) -> Model:
    edit = Edit(graph)
    for name, value in values.items():
        edit.set_operand(*operands[name], value.astype(graph.tensors[name].dtype, copy=False))
    return edit.finish()
