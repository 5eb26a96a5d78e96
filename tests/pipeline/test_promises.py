"""What holds for any request: the same bytes, the user's own interface, and a safe run without data."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantType, quantize_dynamic, quantize_static

from pfa_onnx import BadInput, Recipe
from pfa_onnx.pipeline import study
from pfa_onnx.runtime import RunError
from tests.pipeline.models import answers, cnn, encoder, images, macs, parameters, prune, twinned, variance_lost, widths
from tests.quality.models import normal, sentences
from tests.support import parse

MODEL, IMAGES = cnn(), images()


def test_the_same_samples_give_the_same_bytes_however_they_come(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", IMAGES.transpose(0, 2, 3, 1).astype(float), labels=np.arange(160))
    expected = prune(MODEL, IMAGES, macs=0.3).model
    assert prune(MODEL, tmp_path / "a.npz", macs=0.3).model == expected
    assert prune(MODEL, ({"x": image[None]} for image in IMAGES), macs=0.3).model == expected
    assert prune(MODEL, IMAGES, macs=0.3, seed=1).model != expected


def test_the_callers_model_and_its_interface_stay():
    given = cnn()
    model, _ = prune(given, IMAGES, macs=0.3)
    assert given == MODEL
    onnx.checker.check_model(model, full_check=True)
    for field in ("metadata_props", "opset_import", "ir_version"):
        assert getattr(model, field) == getattr(MODEL, field)
    assert (model.graph.input, model.graph.output) == (MODEL.graph.input, MODEL.graph.output)


def test_a_softmax_changes_neither_recipe_nor_drop():
    plain, soft = (prune(model, IMAGES, kl=True).report for model in (MODEL, cnn("y = Softmax(z)")))
    assert plain.recipe == soft.recipe
    assert plain.drop.points == pytest.approx(soft.drop.points)


@pytest.mark.parametrize("batch", [1, 7])
def test_a_fixed_batch_size(batch):
    model, _ = prune(cnn(batch=batch), IMAGES, macs=0.4)
    expected = answers(MODEL, images(14, seed=7))
    found = np.concatenate([answers(model, part) for part in np.split(images(14, seed=7), 14 // batch)])
    assert np.abs(found - expected).mean() < 0.1 * expected.std(0).mean()
    assert macs(model) <= 0.4 * macs(MODEL)


def test_little_memory_only_costs_samples():
    assert variance_lost(MODEL, prune(MODEL, IMAGES, macs=0.4, memory="2MB").model) < 0.02


def test_batches_are_halved_when_memory_runs_out(monkeypatch):
    observe, sizes = study.observe, []

    def fails_above_four(subject, *arguments):
        sizes.append(subject.batch_size)
        if subject.batch_size > 4:
            raise RunError(RuntimeError("CUDA failure 2: out of memory"))
        return observe(subject, *arguments)

    monkeypatch.setattr(study, "observe", fails_above_four)
    assert macs(prune(MODEL, IMAGES, macs=0.5).model) <= 0.5 * macs(MODEL)
    assert sizes == [16, 8, 4]


def test_a_layer_with_pinned_filters_is_factorised():
    weight = normal(64, 4) @ normal(4, 64, seed=1)
    original = parse("g (float[N, 64] x) => (float[N, 64] y) { y = MatMul(x, w) }", {"w": weight}).proto
    model, report = prune(original, normal(400, 64), params=0.2)
    assert report.layers[0].move == "principal"
    assert variance_lost(original, model, normal(32, 64, seed=5)) < 1e-4


def test_without_data_a_classifier_keeps_its_answers_at_every_scale():
    original = cnn(noise=0)
    model, report = prune(original)
    assert macs(model) < 0.8 * macs(original)
    assert all(variance_lost(original, model, scale * images(64)) < 0.02 for scale in (0.3, 100))
    assert report.drop.synthetic
    assert "--data" in report.notes[-1]


def test_without_data_other_models_lose_only_exact_twins():
    """The last eight units wake only on inputs far larger than any noise."""
    up, bias = np.vstack([twinned(32, 8), normal(8, 8, seed=3)]), np.repeat(np.float32([0, -1e5]), [32, 8])
    text = "g (float[N, 8] x) => (float[N, 3, 2] y) { a = Gemm<transB=1>(x, up, bias) r = Relu(a) z = MatMul(r, down) "
    weights = {"up": up, "bias": bias, "down": normal(40, 6), "shape": np.array([0, 3, 2])}
    original = parse(text + "y = Reshape(z, shape) }", weights).proto
    model, report = prune(original, round_to=1)
    assert 24 <= widths(report)["a"] < 40
    assert variance_lost(original, model, 1e5 * normal(64, 8)) < 1e-3


@pytest.mark.parametrize("request_", [{"macs": 0.5}, {"energy": 0.9}, {"kl": True, "method": "paper"}])
def test_other_sizes_need_data(request_):
    with pytest.raises(BadInput, match=r"numpy\.save"):
        prune(MODEL, **request_)


@pytest.mark.parametrize("sees_padding", [False, True])
def test_padding_is_trimmed_only_where_the_model_ignores_it(sees_padding, monkeypatch):
    original = encoder("m = ReduceMean<axes=[1]>(v) w = Add(v, m)" * sees_padding)
    data = {name: np.pad(array, [(0, 0), (0, 12)]) for name, array in sentences(200).items()}
    observe, lengths = study.observe, set()

    def watched(subject, sets, *arguments):
        lengths.update(batch.feed()["input_ids"].shape[1] for batch in sets[0])
        return observe(subject, sets, *arguments)

    monkeypatch.setattr(study, "observe", watched)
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


def test_some_classes_in_their_order():
    model, report = prune(MODEL, IMAGES, classes=[7, 1], macs=0.4)
    expected = answers(MODEL, images(64, seed=7))[:, [7, 1]]
    assert np.abs(answers(model, images(64, seed=7)) - expected).mean() < 0.1 * expected.std()
    assert "7, 1" in report.notes[-1]


def test_fine_tuning_recovers_from_the_papers_cut():
    pytest.importorskip("torch")
    cut, tuned = (prune(MODEL, IMAGES, energy=0.9, method="paper", finetune=steps) for steps in (0, 60))
    assert tuned.report.after == cut.report.after
    assert variance_lost(MODEL, tuned.model) < 0.5 * variance_lost(MODEL, cut.model)
