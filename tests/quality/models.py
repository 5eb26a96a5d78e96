"""Small models whose answers are known, and short ways to measure one against another."""

from dataclasses import replace

import numpy as np
import onnx

from pfa_onnx.graph import Model, find_layers, trace
from pfa_onnx.quality import Head, Reference, Scalings, against_guesses, check_scaling, find_heads
from pfa_onnx.samples import Batch, read_samples
from tests.support import RUNTIME, parse

FEATURES = 24


def normal(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def batches_of(model: Model, data, size: int = 16, labels=None) -> list[Batch]:
    return read_samples(data, model.inputs, {}, labels=labels).batches(size)


def heads_of(model: Model, batches: list[Batch], kinds: dict | None = None) -> list[Head]:
    feeds = [batches[0].feed()]
    graph = trace(model, feeds, RUNTIME)
    heads = find_heads(graph, find_layers(graph), (batch.feed() for batch in batches), RUNTIME, kinds or {})
    return against_guesses(model, heads, batches, RUNTIME)


def scalings_of(model: Model, batches: list[Batch]) -> Scalings:
    graph = trace(model, [batches[0].feed()], RUNTIME)
    return check_scaling(graph, find_layers(graph), heads_of(model, batches), batches, RUNTIME)


def reference(model: Model, data, *, labels=None, kinds=None, metric=None) -> Reference:
    batches = batches_of(model, data, labels=labels)
    return Reference(model, heads_of(model, batches, kinds), batches, RUNTIME, metric=metric)


def changed(model: Model, **changes) -> Model:
    """A copy in which each named weight went through its function."""
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    for tensor in proto.graph.initializer:
        if tensor.name in changes:
            weight = changes[tensor.name](onnx.numpy_helper.to_array(tensor))
            tensor.CopyFrom(onnx.numpy_helper.from_array(weight.astype(np.float32), tensor.name))
    return replace(model, proto=proto)


def noisy(amount: float):
    return lambda weight: weight + amount * weight.std() * normal(*weight.shape, seed=99)


def dense(
    tail: str = "y = Identity(z)", outputs: str = "float[N, 10] y", width: int = 10, batch="N", **weights
) -> Model:
    """One dense layer whose result is `z`, then `tail`."""
    text = f"""<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 3]>
        g (float[{batch}, {FEATURES}] x) => ({outputs}) {{ z = Gemm<transB=1>(x, w, b) {tail} }}"""
    return parse(text, {"w": normal(width, FEATURES), "b": np.zeros(width, np.float32)} | weights)


def clusters(count: int, classes: int = 10, spread: float = 1.6, seed: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Samples and labels that `dense` mostly gets right."""
    labels = np.random.default_rng(seed).integers(classes, size=count)
    return normal(classes, FEATURES)[labels] + spread * normal(count, FEATURES, seed=seed + 1), labels


def detector(tail: str = "y = Identity(both)", outputs: str = "float[N, 7, 64] y", **constants) -> Model:
    """Boxes in pixels and rare class scores share one tensor, as in YOLO."""
    text = f"""g (float[N, 6, 8, 8] x) => ({outputs}) {{
        box_map = Conv(x, box_w)
        class_map = Conv(x, class_w, class_b)
        box_list = Reshape(box_map, box_shape)
        class_list = Reshape(class_map, class_shape)
        boxes = Mul(box_list, stride)
        scores = Sigmoid(class_list)
        both = Concat<axis=1>(boxes, scores)
        {tail}
    }}"""
    weights = {
        "box_w": (4, 6, 1, 1),
        "class_w": normal(3, 6, 1, 1),
        "class_b": np.full(3, -5, np.float32),
        "box_shape": np.array([0, 4, -1]),
        "class_shape": np.array([0, 3, -1]),
        "stride": np.array(640, np.float32),
    }
    return parse(text, weights | constants)


def suppressing_detector() -> Model:
    """Its only output is the list of boxes that survive, as long as the data make it."""
    tail = "rows = Transpose<perm=[0, 2, 1]>(boxes) y = NonMaxSuppression(rows, scores, most, overlap, least)"
    limits = {"most": np.array([50]), "overlap": np.array([0.9], np.float32), "least": np.array([0.3], np.float32)}
    return detector(tail, "int64[K, 3] y", **limits)


def tagger(classes: int = 5, tail: str = "logits = MatMul(vectors, w)", output: str = "logits") -> Model:
    """Token 0 is padding."""
    text = f"""g (int64[N, T] input_ids, int64[N, T] attention_mask) => (float[N, T, {classes}] {output}) {{
        vectors = Gather(table, input_ids) {tail} }}"""
    return parse(
        text, {"table": normal(50, 16), "w": normal(16, classes, seed=1), "gain": np.ones(classes, np.float32)}
    )


def sentences(count: int = 48, length: int = 12) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    mask = np.arange(length) < random.integers(3, length + 1, (count, 1))
    return {"input_ids": random.integers(1, 50, (count, length)) * mask, "attention_mask": mask.astype(np.int64)}
