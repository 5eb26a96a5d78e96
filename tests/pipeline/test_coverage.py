"""The default cut also holds on what the samples lack: classes, warm states, other scalings."""

import numpy as np
import pytest

from pfa_onnx import Recipe
from pfa_onnx.graph import load, trace
from pfa_onnx.quality import find_feedback
from tests.pipeline.models import answers, parameters, prune, twinned, variance_lost
from tests.quality.models import normal
from tests.support import RUNTIME, parse, run


def test_classes_that_the_samples_lack_are_kept_unless_asked_to_specialize():
    """Each class has hidden units of its own, which the other classes never wake."""
    centres = np.kron(np.eye(6), np.ones(2)).astype(np.float32)
    up = centres.repeat(8, 0) + 0.05 * normal(48, 12)
    weights = {"up": up, "bias": np.full(48, -2.5, np.float32), "down": np.eye(6, dtype=np.float32).repeat(8, 0) / 4}
    text = """g (float[N, 12] x) => (float[N, 6] logits) {
        a = Gemm<transB=1>(x, up, bias) r = Relu(a) logits = MatMul(r, down) }"""
    original, labels = parse(text, weights).proto, np.arange(1200) % 6
    samples = 2.5 * centres[labels] + 0.7 * normal(1200, 12, seed=2)
    seen = samples[:600][labels[:600] < 3]

    def accuracy(model):
        return np.mean(answers(model, samples[600:]).argmax(1) == labels[600:])

    default, special = (prune(original, seen, specialize=specialize).model for specialize in (False, True))
    assert accuracy(special) < accuracy(original) - 0.2
    assert accuracy(default) > accuracy(original) - 0.02
    assert parameters(default) < 0.8 * parameters(original)


def cell(state: str = "state"):
    text = f"""g (float[N, 4] x, float[N, 6] {state}) => (float[N, 1] y, float[N, 6] after) {{
        both = Concat<axis=1>(x, {state}) a = MatMul(both, up) r = Tanh(a) change = MatMul(r, down)
        kept = Mul({state}, decay) after = Add(kept, change) y = MatMul(after, read) }}"""
    up = twinned(48, 10, noise=0.15).T * np.float32([1] * 4 + [0.3] * 6)[:, None]
    return parse(text, {"up": up, "down": normal(48, 6) / 40, "decay": np.float32(0.9), "read": normal(6, 1)}).proto


def streamed(model, state: str) -> np.ndarray:
    found, outputs = {"after": np.zeros((128, 6), np.float32)}, []
    for step in normal(40, 128, 4, seed=8):
        found = run(load(model), {"x": step, state: found["after"]})
        outputs.append(found["y"])
    return np.array(outputs)


@pytest.mark.parametrize("state", ["state", "input_2"])
def test_a_stream_holds_though_every_sample_has_a_state_of_zeros(state):
    original = cell(state)
    model, report = prune(original, {"x": normal(256, 4), state: np.zeros((256, 6), np.float32)})
    before, after = streamed(original, state), streamed(model, state)
    assert np.square(after - before).mean() < 0.015 * before.var()
    assert parameters(model) < 0.8 * parameters(original)
    assert report.drop.high <= 1


def test_images_at_a_wrong_scale_give_a_model_that_holds_at_the_right_one():
    """At 0 to 255, every unit is far from its bend, and all look alike."""
    text = (
        """g (float[N, 3, 8, 8] x) => (float[N, 2, 8, 8] y) { a = Conv(x, up, bias) r = Relu(a) y = Conv(r, down) }"""
    )
    up = 3 * np.abs(twinned(32, 3, 1, 1))
    bias = -up.sum((1, 2, 3)) * np.tile(np.linspace(0.3, 0.7, 16, dtype=np.float32), 2)
    original = parse(text, {"up": up, "bias": bias, "down": normal(2, 32, 1, 1)}).proto
    pixels = np.random.default_rng(0).random((200, 3, 8, 8), np.float32)
    model, report = prune(original, 255 * pixels[:128])
    assert variance_lost(original, model, pixels[128:]) < 0.02
    assert "wrongly scaled" in report.warning
    assert "unit" in report.drop.scalings
    assert prune(original, pixels[:128], macs=0.5).report.warning is None


def test_the_fit_weighs_a_column_in_small_units_as_the_drop_does():
    """Each output has its own hidden units, of which half are twins."""
    down = np.kron(np.eye(2), np.ones((16, 1))).astype(np.float32) * normal(32, 1) * np.float32([1000, 0.001])
    up = np.vstack([twinned(16, 8, noise=0.03, seed=seed) for seed in (0, 1)]).T.copy()
    text = "g (float[N, 8] x) => (float[N, 2] y) { a = MatMul(x, up) r = Relu(a) y = MatMul(r, down) }"
    original, unseen = parse(text, {"up": up, "down": down}).proto, normal(256, 8, seed=5)
    before, after = answers(original, unseen), answers(prune(original, normal(400, 8), params=0.55).model, unseen)
    assert (np.square(after - before).mean(0) < 0.01 * before.var(0)).all()


@pytest.mark.parametrize("count", [128, 512])
def test_twins_before_a_flatten_go_for_nothing_with_fewer_rows_than_inputs(count):
    text = """g (float[N, 3, 7, 7] x) => (float[N, 10] y) {
        a = Conv(x, up) r = Relu(a) flat = Flatten(r) y = Gemm<transB=1>(flat, down) }"""
    original = parse(text, {"up": twinned(16, 3, 3, 3), "down": normal(10, 400)}).proto
    model, _ = prune(original, normal(count, 3, 7, 7), recipe=Recipe({"a:0": 8}), specialize=True)
    assert variance_lost(original, model, normal(64, 3, 7, 7, seed=5)) < 1e-5


def test_labels_go_to_the_output_that_surely_holds_classes():
    text = """g (float[N, 8] x) => (float[N, 3] offset, float[N, 5] logits) {
        a = MatMul(x, up) r = Relu(a) offset = MatMul(r, one) logits = MatMul(r, other) }"""
    model = parse(text, {"up": twinned(32, 8).T.copy(), "one": normal(32, 3), "other": normal(32, 5, seed=1)})
    samples = normal(128, 8, seed=3)
    report = prune(model.proto, samples, macs=0.6, labels=run(model, {"x": samples})["logits"].argmax(1)).report
    assert report.outputs == {"offset": "values", "logits": "classes"}
    assert report.drop.before == pytest.approx(100)


def test_a_forecasters_past_is_no_state():
    text = """g (float[N, 6] past_values, float[N, 2] season) => (float[N, 6] forecast) {
        both = Concat<axis=1>(past_values, season) forecast = MatMul(both, w) }"""
    feeds = [{"past_values": normal(2, 6), "season": normal(2, 2)}]
    assert not find_feedback(trace(parse(text, {"w": (8, 6)}), feeds, RUNTIME), RUNTIME)


def test_a_cache_is_fed_back_as_a_sliding_window():
    text = """g (float[N, 1, 4] x, float[N, T, 4] past_keys) => (float[N, 4] y, float[N, U, 4] present_keys) {
        a = MatMul(x, up) r = Relu(a) key = MatMul(r, down) present_keys = Concat<axis=1>(past_keys, key)
        y = ReduceSum<keepdims=0>(past_keys, axis) }"""
    original = parse(text, {"up": (4, 32), "down": (32, 4), "axis": np.array([1])}).proto
    data = {"x": normal(128, 1, 4), "past_keys": normal(128, 5, 4, seed=1)}
    drop = prune(original, data, recipe=Recipe({"a:0": 2}), outputs={"y": "values"}).report.drop
    assert drop.points > 10  # though no single step changes y
    assert "streams" in drop.measure
