"""Residual branches: all that serves only to add something to the tensor that it was computed from."""

import heapq
from collections import Counter

from pfa_onnx.graph import Graph, Layer
from pfa_onnx.subject import Subject


def find_branches(subject: Subject) -> dict[str, list[str]]:
    """The nodes of each branch, by its last layer. Of nested branches, only the inner ones count."""
    graph = subject.graph
    position = {node.output[0]: number for number, node in enumerate(graph.nodes)}
    needed = {*graph.outputs, *graph.sealed, *(head.tensor for head in subject.heads)}
    branches: dict[str, list[str]] = {}
    for layer in subject.layers.values():
        if layer.skip and layer.output not in needed and not layer.quantized and not layer.depthwise:
            add = graph.consumers[str(layer.output)][0]
            if add.output[0] in needed or not graph.can_leave_fusion(add):  # the sum would go with the branch
                continue
            nodes = _branch(graph, layer, position, needed)
            reads_skip = any(layer.skip in graph.reads(graph.nodes[position[name]]) for name in nodes)
            if reads_skip and branches.keys().isdisjoint(nodes):
                branches[layer.name] = nodes
    return branches


def _branch(graph: Graph, layer: Layer, position: dict[str, int], needed: set[str]) -> list[str]:
    """The nodes that nothing would read without the layer's output."""
    assert layer.output is not None
    dead, dead_readers = [], Counter[str]()
    queue = [-position[graph.producer[layer.output].output[0]]]
    while queue:
        node = graph.nodes[-heapq.heappop(queue)]
        dead.append(node.output[0])
        for source in {graph.producer[name].output[0] for name in graph.reads(node) if name in graph.producer}:
            dead_readers[source] += 1
            outputs = graph.nodes[position[source]].output
            readers = {reader.output[0] for name in outputs for reader in graph.consumers.get(name, [])}
            if dead_readers[source] == len(readers) and needed.isdisjoint(outputs):
                heapq.heappush(queue, -position[source])
    return dead
