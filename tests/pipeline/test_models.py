"""Models of many forms, through the whole pipeline."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantType, quantize_dynamic, quantize_static

from pfa_onnx import BadInput, Recipe
from pfa_onnx.pipeline import calibration
from tests.pipeline.models import answers, cnn, encoder, images, macs, parameters, prune, twinned, variance_lost
from tests.quality.models import normal, sentences
from tests.support import parse

MODEL, IMAGES = cnn(), images()


@pytest.mark.parametrize("batch", [1, 7])
def test_a_fixed_batch_size(batch):
    model, _ = prune(cnn(batch=batch), IMAGES, macs=0.4)
    expected = answers(MODEL, images(14, seed=7))
    found = np.concatenate([answers(model, part) for part in np.split(images(14, seed=7), 14 // batch)])
    assert np.abs(found - expected).mean() < 0.1 * expected.std(0).mean()
    assert macs(model) <= 0.4 * macs(MODEL)


def test_a_layer_with_pinned_filters_is_factorised():
    weight = normal(64, 4) @ normal(4, 64, seed=1)
    original = parse("g (float[N, 64] x) => (float[N, 64] y) { y = MatMul(x, w) }", {"w": weight}).proto
    model, report = prune(original, normal(400, 64), params=0.2)
    assert report.layers[0].move == "principal"
    assert variance_lost(original, model, normal(32, 64, seed=5)) < 1e-4


@pytest.mark.parametrize("sees_padding", [False, True])
def test_padding_is_trimmed_only_where_the_model_ignores_it(sees_padding, monkeypatch):
    original = encoder("m = ReduceMean<axes=[1]>(v) w = Add(v, m)" * sees_padding)
    data = {name: np.pad(array, [(0, 0), (0, 12)]) for name, array in sentences(200).items()}
    observe, lengths = calibration.observe, set()

    def watched(subject, sets, *arguments):
        lengths.update(batch.feed()["input_ids"].shape[1] for batch in sets[0])
        return observe(subject, sets, *arguments)

    monkeypatch.setattr(calibration, "observe", watched)
    model, report = prune(original, data, params=0.75, factorize=False)
    assert lengths == {24} if sees_padding else max(lengths) <= 12
    assert report.latency.shapes["input_ids"] == [1, 24]
    assert variance_lost(original, model, data) < 1e-3


def test_what_padding_holds_plays_no_part():
    data = sentences(200)
    other = data | {"input_ids": np.where(data["attention_mask"], data["input_ids"], 49)}
    assert prune(encoder(), data, params=0.6).model == prune(encoder(), other, params=0.6).model


@pytest.mark.parametrize("static", [True, False], ids=["QDQ", "integer operators"])
def test_a_quantised_file_stays_quantised(static, tmp_path):
    onnx.save(cnn(noise=0), tmp_path / "float.onnx")
    if static:
        feeds = iter([{"x": IMAGES}])
        quantize_static(
            tmp_path / "float.onnx", tmp_path / "q.onnx", SimpleNamespace(get_next=lambda: next(feeds, None))
        )
    else:
        quantize_dynamic(tmp_path / "float.onnx", tmp_path / "q.onnx", weight_type=QuantType.QUInt8)
    original = onnx.load(tmp_path / "q.onnx")
    model, _ = prune(original, IMAGES, params=0.6)
    assert parameters(model) < 0.62 * parameters(original)
    floats = [tensor for tensor in model.graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT]
    assert max(np.prod(tensor.dims) for tensor in floats) <= 48  # scales and biases
    assert variance_lost(original, model) < 0.01


def test_half_precision_stays_half_precision():
    weights = {"up": twinned(32, 16).T.astype(np.float16), "down": normal(32, 16).astype(np.float16)}
    text = "g (float16[N, 16] x) => (float16[N, 16] y) { a = MatMul(x, up) r = Relu(a) y = MatMul(r, down) }"
    original = parse(text, weights).proto
    model, _ = prune(original, normal(300, 16), macs=0.5)
    assert {tensor.data_type for tensor in model.graph.initializer} == {onnx.TensorProto.FLOAT16}
    assert variance_lost(original, model, normal(32, 16, seed=5).astype(np.float16)) < 1e-3


def test_external_data_in_and_out(tmp_path):
    onnx.save(cnn(), tmp_path / "a.onnx", save_as_external_data=True, location="a.data", size_threshold=0)
    weights = (tmp_path / "a.data").read_bytes()
    _, report = prune(tmp_path / "a.onnx", IMAGES, size=len(weights) // 2, output=tmp_path / "b.onnx")
    assert sum(file.stat().st_size for file in tmp_path.glob("b.*")) <= report.after.bytes <= len(weights) // 2
    assert variance_lost(MODEL, onnx.load(tmp_path / "b.onnx")) < 0.01
    assert (tmp_path / "a.data").read_bytes() == weights


def test_a_branch_whose_sum_is_the_output_stays():
    text = "g (float[N, 16] x) => (float[N, 16] y) { a = MatMul(x, up) r = Relu(a) b = MatMul(r, down) y = Add(b, x) }"
    original = parse(text, {"up": twinned(32, 16).T.copy(), "down": 1e-3 * normal(32, 16)}).proto
    assert variance_lost(original, prune(original, normal(300, 16), macs=0.2).model, normal(32, 16, seed=5)) < 1e-3
    with pytest.raises(BadInput, match="no residual branch"):
        prune(original, normal(300, 16), recipe=Recipe(removed=("b",)))


def test_an_output_whose_length_the_data_decide():
    text = """g (float[1, 16] x, int64[1] length) => (float[1, L] y) {
        a = MatMul(x, up) r = Relu(a) z = MatMul(r, down) wave = Tanh(z) y = Slice(wave, start, length, axis) }"""
    weights = {"up": twinned(32, 16).T.copy(), "down": normal(32, 40), "start": np.array([0]), "axis": np.array([1])}
    feeds = [{"x": normal(1, 16, seed=seed), "length": np.array([2 + seed % 37])} for seed in range(200)]
    assert prune(parse(text, weights).proto, feeds, macs=0.5).report.drop.points < 0.1


@pytest.mark.parametrize(
    ("declared", "operator", "kernel"),
    [("N, 2, 16", "Conv", (1,)), ("N, 2", "Gemm<transB=1>", ())],
    ids=["signal", "pair"],
)
def test_what_all_outputs_share_is_guarded_too(declared, operator, kernel):
    text = f"""g (float[{declared}] x) => (float[{declared}] y) {{
        a = {operator}(x, up) r = Tanh(a) y = {operator}(r, down) }}"""
    original = parse(text, {"up": 3 * normal(32, 2, *kernel), "down": normal(1, 32, *kernel).repeat(2, 0)}).proto
    data = normal(400, 2, *[16] * len(kernel))
    model, report = prune(original, data[:300])
    assert report.outputs == {"y": "values"}
    assert variance_lost(original, model, data[300:]) < 0.02


@pytest.mark.parametrize("seed", range(4))
def test_a_second_stage_that_most_samples_never_reach(seed):
    text = """g (float[N, 16] x) => (float[K, 5] y) {
        best = ReduceMax<axes=[1], keepdims=0>(x) found = Greater(best, least)
        some = Compress<axis=0>(x, found) a = MatMul(some, up) r = Relu(a) y = MatMul(r, down) }"""
    weights = {"up": twinned(32, 16).T.copy(), "down": normal(32, 5), "least": np.float32(2.2)}
    original = parse(text, weights).proto
    model, report = prune(original, normal(600, 16), macs=0.6, seed=seed, factorize=False)
    assert parameters(model) < 0.65 * parameters(original)
    assert report.drop.points < 1


def test_a_shared_weight_is_not_copied_to_make_a_model_smaller():
    text = """g (float[N, 32] x) => (float[N, 32] y) {
        a = MatMul(x, w) r = Relu(a) b = MatMul(r, w) s = Relu(b) y = MatMul(s, w) }"""
    original = parse(text, {"w": twinned(32, 32).T.copy()}).proto
    model, report = prune(original, normal(300, 32))
    assert model == original
    assert "shared" in report.unchanged


def test_exact_twins_go_first_even_on_few_samples():
    text = "g (float[N, 16] x) => (float[N, 8] y) { a = MatMul(x, up) r = Relu(a) y = MatMul(r, down) }"
    loudness = np.tile(np.geomspace(0.1, 3, 16, dtype=np.float32), 2)[:, None]
    original = parse(text, {"up": twinned(32, 16).T.copy(), "down": loudness * normal(32, 8)}).proto
    model, _ = prune(original, normal(80, 16), recipe=Recipe({"a:0": 16}))
    assert variance_lost(original, model, normal(64, 16, seed=5)) < 1e-3
