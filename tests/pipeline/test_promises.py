"""What holds for any request: the same bytes, the user's own interface, and a safe run without data."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from pfa_onnx import BadInput
from pfa_onnx.pipeline import calibration, study
from pfa_onnx.runtime import RunError
from tests.pipeline.models import answers, cnn, images, macs, prune, twinned, variance_lost, widths
from tests.quality.models import normal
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
    plain, soft = (
        prune(model, IMAGES, kl=True, outputs=kinds).report
        for model, kinds in ((MODEL, {"y": "classes"}), (cnn("y = Softmax(z)"), {}))
    )
    assert plain.recipe == soft.recipe
    assert plain.drop.points == pytest.approx(soft.drop.points)


def test_little_memory_only_costs_samples():
    assert variance_lost(MODEL, prune(MODEL, IMAGES, macs=0.4, memory="2MB").model) < 0.02


def test_probes_give_the_same_errors_when_the_model_cannot_stay_loaded(monkeypatch):
    probe, errors = study.probe, []

    def both_ways(subject, *arguments):
        errors.append([probe(replace(subject, memory=memory), *arguments) for memory in (2**30, 2**18)])
        return errors[-1][0]

    monkeypatch.setattr(study, "probe", both_ways)
    monkeypatch.setattr("pfa_onnx.subject.Subject.samples_that_fit", lambda *_: 100)
    prune(MODEL, IMAGES, macs=0.4)
    assert len(errors[0][0]) > 5
    assert all(together == pytest.approx(alone) for alone, together in errors)


def test_batches_are_halved_when_memory_runs_out(monkeypatch):
    observe, sizes = calibration.observe, []

    def fails_above_four(subject, *arguments):
        sizes.append(subject.batch_size)
        if subject.batch_size > 4:
            raise RunError(RuntimeError("CUDA failure 2: out of memory"))
        return observe(subject, *arguments)

    monkeypatch.setattr(calibration, "observe", fails_above_four)
    assert macs(prune(MODEL, IMAGES, macs=0.5, specialize=True).model) <= 0.5 * macs(MODEL)
    assert sizes == [16, 8, 4]


def test_without_data_a_classifier_keeps_its_answers_at_every_scale():
    original = cnn(noise=0)
    model, report = prune(original)
    assert macs(model) < 0.8 * macs(original)
    assert all(variance_lost(original, model, scale * images(64)) < 0.02 for scale in (0.3, 100))
    assert report.drop.synthetic
    assert "--data" in report.notes[-1]


def test_without_data_a_late_filter_that_no_picture_wakes_stays():
    original = cnn(noise=1)
    original.graph.node[-6].input.append("asleep")
    original.graph.initializer.append(onnx.numpy_helper.from_array(np.repeat(np.float32([0, -1e6]), 24), "asleep"))
    assert original.graph.node[-6].output == ["d"]
    assert widths(prune(original).report)["d"] == 48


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


def test_some_classes_in_their_order():
    model, report = prune(MODEL, IMAGES, classes=[7, 1], macs=0.4)
    expected = answers(MODEL, images(64, seed=7))[:, [7, 1]]
    assert np.abs(answers(model, images(64, seed=7)) - expected).mean() < 0.1 * expected.std()
    assert "7, 1" in report.notes[-1]


def test_copies_are_refused_and_near_copies_are_an_alert():
    with pytest.raises(BadInput, match="copies of only 2"):
        prune(MODEL, IMAGES[:2].repeat(20, 0))
    frames = IMAGES[:4].repeat(20, 0) + 0.01 * images(80, seed=5)
    assert "near-duplicates of only 4" in prune(MODEL, frames, macs=0.5).report.warning


@pytest.mark.parametrize(
    "wrong",
    [
        {"macs": "0.5"},
        {"reports": "r.json"},
        {"keep": None},
        {"classes": 3},
        {"classes": {1, 7}},
        {"seed": 1.5},
        {"max_drop": False},
    ],
)
def test_an_option_of_the_wrong_type_is_named(wrong):
    with pytest.raises(BadInput, match=next(iter(wrong)).replace("_", "-")):
        prune(MODEL, IMAGES, **wrong)


def test_a_shape_that_the_model_cannot_run_is_refused_first():
    text = "g (float[N, T, 16] x) => (float[N, T, 16] y) { a = MatMul(x, w) y = Add(a, positions) }"
    original = parse(text, {"w": (16, 16), "positions": (4, 16)}).proto
    with pytest.raises(BadInput, match="--shape"):
        prune(original, normal(64, 4, 16), shapes={"x": (1, 5, 16)})


@pytest.mark.parametrize("spoiled", ["plain", "wary"])
def test_after_a_deep_cut_the_better_of_two_repairs_is_kept(monkeypatch, spoiled):
    refit = study.refit

    def one_does_nothing(*arguments, wary=False):
        return {} if (spoiled == "wary") == wary else refit(*arguments, wary=wary)

    unrepaired = prune(MODEL, IMAGES, energy=0.8, repair=False).model
    monkeypatch.setattr(study, "DEEP_DROP", -1)
    monkeypatch.setattr(study, "refit", one_does_nothing)
    assert variance_lost(MODEL, prune(MODEL, IMAGES, energy=0.8).model) < 0.5 * variance_lost(MODEL, unrepaired)


@pytest.mark.parametrize("classes", [None, [0, 1, 2, 3, 4]])
@pytest.mark.parametrize("position", range(4))
def test_one_label_out_of_range_is_refused_wherever_it_falls(position, classes):
    labels = answers(MODEL, IMAGES).argmax(1)
    labels[position] = 77
    with pytest.raises(BadInput, match=r"One label is 77.*0 to 9"):
        prune(MODEL, IMAGES, macs=0.5, labels=labels, classes=classes)


def test_samples_saved_for_some_classes_keep_the_originals_numbers(tmp_path):
    labels = answers(MODEL, IMAGES).argmax(1)
    classes = np.bincount(labels).argsort()[-2:]
    report = prune(MODEL, IMAGES, macs=0.5, labels=labels, classes=classes, save_samples=tmp_path / "s.npz").report
    chosen, saved = np.isin(labels, classes), np.load(tmp_path / "s.npz")
    np.testing.assert_array_equal(saved["labels"], labels[chosen])
    np.testing.assert_array_equal(saved["x"], IMAGES[chosen])
    assert f"{np.sum(~chosen)} samples of other classes were left out." in report.notes
