"""Each part of the repair, on a model that it alone can mend."""

import numpy as np

from pfa_onnx import Recipe
from pfa_onnx.graph import find_layers, trace
from pfa_onnx.quality import find_focus
from pfa_onnx.repair import layer
from tests.pipeline.models import prune, twinned, variance_lost
from tests.quality.models import batches_of, detector, heads_of, normal
from tests.support import RUNTIME, parse, run

X, UNSEEN = normal(512, 8, seed=3), normal(64, 8, seed=4)


def test_a_layer_makes_up_for_what_the_other_side_of_its_sum_has_lost():
    text = """g (float[N, 8] x) => (float[N, 4] y) {
        a = MatMul(x, up) r = Relu(a) skip = MatMul(r, down)
        b = MatMul(x, twice) s = Relu(b) branch = MatMul(s, other) y = Add(branch, skip) }"""
    up = normal(8, 8)
    weights = {"up": up, "down": normal(8, 4), "twice": np.hstack([up, up]), "other": normal(16, 4, seed=1)}
    original = parse(text, weights).proto
    model, _ = prune(original, X, recipe=Recipe({"a:0": 1, "b:0": 8}), specialize=True)
    assert variance_lost(original, model, UNSEEN) < 1e-3


def test_factors_serve_the_filters_that_are_read_and_not_the_loudest():
    text = "g (float[N, 8] x) => (float[N, 2] y) { a = MatMul(x, up) r = Relu(a) y = MatMul(r, down) }"
    loudness, read = np.repeat(np.float32([1, 2]), [2, 14]), np.arange(16) < 2
    weights = {"up": np.linalg.qr(normal(16, 8))[0].T * loudness, "down": normal(16, 2) * read[:, None]}
    original = parse(text, weights).proto
    model, _ = prune(original, X, recipe=Recipe(ranks={"a": 2}), specialize=True)
    assert variance_lost(original, model, UNSEEN) < 0.1


def test_a_layer_too_wide_for_its_covariance_is_repaired_through_its_rows(monkeypatch):
    text = """g (float[N, 8] x) => (float[N, 4] y) {
        a = MatMul(x, up) r = Relu(a) b = MatMul(r, wide) s = Tanh(b) y = MatMul(s, down) }"""
    original = parse(text, {"up": twinned(16, 8).T.copy(), "wide": normal(16, 600) / 4, "down": normal(600, 4)}).proto
    monkeypatch.setattr(layer, "WIDEST_PLAIN_FIT", 100)
    options = {"recipe": Recipe({"a:0": 8, "b:0": 450}), "specialize": True}
    repaired = variance_lost(original, prune(original, X, **options).model, UNSEEN)
    monkeypatch.setattr("pfa_onnx.pfa.least_squares.WIDE_RIDGE", 1e9)
    assert repaired < 0.7 * variance_lost(original, prune(original, X, **options).model, UNSEEN)


def importance(model, data):
    (batch,) = batches_of(model, data)
    graph = trace(model, [batch.feed()], RUNTIME)
    focus = find_focus(graph, heads_of(model, [batch]), batch.width, RUNTIME)
    weight = focus(batch, find_layers(graph)[0], data)
    return weight / weight.sum()


def test_a_detectors_rows_come_mostly_from_its_objects():
    model, maps = detector(), normal(16, 6, 8, 8, seed=3)
    objects = run(model, {"x": maps})["y"][:, 4:].max(1).ravel() > 0.25
    assert objects.mean() < 0.25 < 0.6 < importance(model, maps)[objects].sum()


def test_a_class_token_gets_a_tenth_of_the_rows():
    text = "g (float[N, 100, 8] x) => (float[N, 8] y) { a = MatMul(x, w) y = Gather<axis=1>(a, first) }"
    weight = importance(parse(text, {"w": (8, 8), "first": np.array(0)}), normal(16, 100, 8))
    assert 0.1 < weight.reshape(16, 100)[:, 0].sum() < 0.12
