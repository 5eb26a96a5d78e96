"""The few positions that a model's answers rest on: a detector's objects, a small class, or a class token.

A fit that treats all positions alike gives these no say, and smooths them away.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from pfa_onnx.graph import Graph, Layer, attribute, expose
from pfa_onnx.quality.detectors import scores
from pfa_onnx.quality.head import Head, as_rows, channels_last, in_order, targets
from pfa_onnx.quality.rows import rarity
from pfa_onnx.runtime import Runtime
from pfa_onnx.samples import Batch

# The importance of each of a layer's rows, for its input in this batch; None if all count alike.
Focus = Callable[[Batch, Layer, np.ndarray], np.ndarray | None]

OBJECTS_SHARE = 0.8  # of all the importance
TOKEN_SHARE = 0.1


def find_focus(graph: Graph, heads: Sequence[Head], traced_samples: int, runtime: Runtime) -> Focus:
    dense = [head for head in in_order(heads) if head.kind == "detections" or head.use == "positions"]
    shapes = [graph.tensors[head.tensor].shape for head in dense]
    if dense and all(len(shape) == len(shapes[0]) > 2 and shape[0] == traced_samples for shape in shapes):
        return _on_objects(graph, dense, runtime)
    return partial(_on_token, graph, _picked_tokens(graph, traced_samples))


def _on_objects(graph: Graph, heads: Sequence[Head], runtime: Runtime) -> Focus:
    exposed = expose(graph.model, [head.tensor for head in heads])
    session = runtime.open(exposed.proto, exposed.folder)

    @cache
    def confidences(batch: Batch) -> list[np.ndarray]:
        values, found = session(batch.feed()), []
        for grid in targets(heads):
            rows = [as_rows(values[head.tensor], head.axis) for head in grid]
            best = scores(grid, rows).max(1) ** 2 if grid[0].kind == "detections" else rarity(rows[0])
            found.append(np.nan_to_num(best).reshape(channels_last(values[grid[0].tensor], grid[0].axis).shape[:-1]))
        return found

    def importance(batch: Batch, layer: Layer, x: np.ndarray) -> np.ndarray | None:
        samples, *sides = layer.grid(x) if layer.kernel else np.delete(x.shape, layer.input_axis).tolist() or [0]
        if samples != batch.width or len(sides) != confidences(batch)[0].ndim - 1:
            return None
        weight = np.max([_resized(each, sides) for each in confidences(batch)], axis=0).ravel()
        return 1 - OBJECTS_SHARE + OBJECTS_SHARE * weight / (weight.mean() or 1)

    return importance


def _resized(maps: np.ndarray, sides: Sequence[int]) -> np.ndarray:
    for axis, new in enumerate(sides, start=1):
        maps = maps.take((2 * np.arange(new) + 1) * maps.shape[axis] // (2 * new), axis)
    return maps


def _picked_tokens(graph: Graph, samples: int) -> dict[int, int]:
    """By traced length: the one position that a Gather or Slice takes from [samples, tokens, channels]."""
    picked = {}
    for node in graph.nodes:
        if node.op_type not in ("Gather", "Slice") or graph.is_constant(node.input[0]):
            continue
        source, result = graph.tensors[node.input[0]], graph.tensors[node.output[0]]
        if len(source.shape) != 3 or source.shape[0] != samples or source.shape[1] < 4 or source.dtype.kind != "f":
            continue
        if result.shape in ((samples, source.shape[2]), (samples, 1, source.shape[2])):
            if len(node.input) == 1:
                picked[source.shape[1]] = attribute(node, "starts")[0]
            elif graph.is_constant(node.input[1]) and graph.constant(node.input[1]).size == 1:
                picked[source.shape[1]] = graph.constant(node.input[1]).item()
    return picked


def _on_token(graph: Graph, picked: dict[int, int], batch: Batch, layer: Layer, x: np.ndarray) -> np.ndarray | None:
    if layer.kernel or x.ndim != 3 or layer.input_axis != 2 or len(x) != batch.width:
        return None
    position, tokens = picked.get(graph.tensors[layer.input].shape[1]), x.shape[1]
    if position is None or not -tokens <= position < tokens:
        return None
    weight = np.full(x.shape[:2], 1 - TOKEN_SHARE)
    weight[:, position] += TOKEN_SHARE * tokens
    return weight.ravel()
