"""Every way to choose a size, held to measures that the product has no part in."""

import re
import sys

import numpy as np
import onnx
import pytest

from pfa_onnx import BadInput, CannotMeet, Recipe, analyze
from pfa_onnx.options import CHOICES
from pfa_onnx.pipeline import sizing
from tests.pipeline.models import HIDDEN, answers, cnn, images, macs, parameters, prune, variance_lost, widths

MODEL, IMAGES = cnn(), images()
MEASURES = {"macs": macs, "params": parameters, "size": lambda proto: proto.ByteSize()}


@pytest.mark.parametrize("method", ["auto", "paper"])
@pytest.mark.parametrize("budget", MEASURES)
def test_a_budget_is_met_from_below(budget, method):
    measure = MEASURES[budget]
    asked = measure(MODEL) // 2 if budget == "size" else 0.5
    model, report = prune(MODEL, IMAGES, method=method, round_to=1, **{budget: asked})
    assert (0.47 if method == "auto" else 0.4) <= measure(model) / measure(MODEL) <= 0.5
    assert (report.after.macs, report.after.params, report.after.bytes) == tuple(f(model) for f in MEASURES.values())


@pytest.mark.parametrize("budget", MEASURES)
def test_a_budget_out_of_reach_names_one_that_works(budget):
    with pytest.raises(CannotMeet, match="nearest") as refusal:
        prune(MODEL, IMAGES, keep="b", **{budget: 100 if budget == "size" else 0.001})
    nearest = re.search(rf"is --{budget} (\S+)\.", str(refusal.value))[1]
    model, _ = prune(MODEL, IMAGES, keep="b", **{budget: nearest if budget == "size" else float(nearest)})
    assert MEASURES[budget](model) < 0.8 * MEASURES[budget](MODEL)


def test_the_repair_is_what_keeps_the_answers():
    repaired, cut = (prune(MODEL, IMAGES, macs=0.4, factorize=False, repair=repair).model for repair in (True, False))
    assert variance_lost(MODEL, repaired) < 0.01 < variance_lost(MODEL, cut)


def test_the_reported_loss_is_that_on_unseen_samples():
    unseen = images(100, seed=3)
    model, report = prune(MODEL, IMAGES, macs=0.1, eval_data=unseen, outputs={"y": "values"}, specialize=True)
    before, after = answers(MODEL, unseen), answers(model, unseen)
    assert report.drop.points == pytest.approx(100 * max(np.square(after - before).mean(0) / before.var(0)), rel=1e-3)


def test_a_chosen_size_is_refused_past_a_given_limit():
    with pytest.raises(CannotMeet) as refusal:
        prune(MODEL, IMAGES, macs=0.05, max_drop=0.1)
    nearest = float(re.search(r"nearest found within it is --macs (0\.\d+)", str(refusal.value))[1])
    model, report = prune(MODEL, IMAGES, macs=nearest, max_drop=0.1)
    assert macs(model) <= nearest * macs(MODEL)
    assert report.drop.points <= 0.1


def test_the_guards_model_is_delivered_if_it_fits_where_the_plan_lost_too_much(monkeypatch):
    monkeypatch.setattr(sizing, "_within_budget", lambda study: {("units", "a:0"): 1})
    model, report = prune(MODEL, IMAGES, macs=0.8, max_drop=1)
    assert macs(model) <= 0.8 * macs(MODEL)
    assert report.drop.points <= 1
    assert "lost too much" in report.notes[-1]


def test_the_pages_slider_shows_what_energy_gives():
    report = prune(MODEL, IMAGES, energy=0.95).report
    (step,) = (step for step in report.energy_steps if step.energy == 0.95)
    assert (step.widths, step.costs.macs) == ([layer.kept for layer in report.layers], report.after.macs)


def test_kl_never_goes_below_its_recipe():
    model, report = prune(MODEL, IMAGES, kl=True)
    assert macs(model) < 0.7 * macs(MODEL)
    assert report.drop.points <= 1
    assert all(layer.kept >= layer.pfa_count and layer.rank is None for layer in report.layers)


def test_a_higher_limit_gives_a_smaller_model():
    reports = [prune(MODEL, IMAGES, max_drop=limit).report for limit in (0.05, 5)]
    assert all(report.drop.points <= report.drop.limit for report in reports)
    assert reports[1].after.macs < reports[0].after.macs < macs(MODEL)


def test_the_guard_falls_back_to_the_original_and_says_why():
    original = cnn(noise=1)
    model, report = prune(original, IMAGES, kl=True, max_drop=0)
    assert model == original
    assert "guard" in report.unchanged
    assert all(layer.reason for layer in report.layers)


def test_a_metric_overrules_the_estimate():
    def two_points_for_any_cut(path):
        return 50 if parameters(onnx.load(path)) == parameters(MODEL) else 48

    assert prune(MODEL, IMAGES, kl=True, metric=two_points_for_any_cut).model == MODEL
    assert prune(MODEL, IMAGES, kl=True, metric=two_points_for_any_cut, max_drop=3).report.drop.points == 2
    with pytest.raises(BadInput, match="would allow anything"):
        prune(MODEL, IMAGES, kl=True, metric=lambda path: 0.93)


@pytest.mark.parametrize("role", ["metric", "preprocess"])
def test_a_function_that_exits_is_an_error(role):
    with pytest.raises(BadInput, match="SystemExit"):
        prune(MODEL, list(IMAGES), kl=True, **{role: lambda _: sys.exit(0)})


def test_no_fit_sees_the_eval_data():
    shared = prune(MODEL, IMAGES, macs=0.3, eval_data=IMAGES[100:])
    assert shared.model == prune(MODEL, IMAGES[:100], macs=0.3, eval_data=IMAGES[100:]).model
    assert "60 of the 160" in shared.report.notes[0]
    with pytest.raises(BadInput, match="160 of the 160"):
        prune(MODEL, IMAGES, macs=0.3, eval_data=IMAGES)


def test_a_few_labels_that_are_all_kept_do_not_pass_a_deep_cut():
    labels = answers(MODEL, IMAGES[:64]).argmax(1)
    drop = prune(MODEL, IMAGES[:64], labels=labels).report.drop
    assert drop.details["points_estimated_without_labels"] <= drop.high <= 1
    assert not drop.estimated


def test_labels_and_eval_data_give_true_accuracy():
    unseen = images(100, seed=3)
    labels = answers(MODEL, unseen).argmax(1)
    model, report = prune(MODEL, IMAGES, macs=0.05, eval_data=unseen, labels=labels)
    assert (report.drop.before, report.drop.samples) == pytest.approx((100, 100))
    found = answers(model, unseen).argmax(1)
    assert report.drop.after == pytest.approx(100 * np.mean([np.mean(found[labels == k] == k) for k in set(labels)]))


def test_energy_one_removes_nothing():
    model, report = prune(MODEL, IMAGES, energy=1)
    assert model == MODEL
    assert report.unchanged


@pytest.mark.parametrize("select", CHOICES["select"][1:])
def test_the_paper_cuts_to_the_analysed_recipe_and_changes_no_weight(select):
    analysis = analyze(MODEL, IMAGES, threads=1)
    model, report = prune(MODEL, IMAGES, energy=0.9, method="paper", select=select)
    assert report.recipe == analysis.energy(0.9)
    assert analysis.costs(report.recipe).macs == macs(model)
    assert all(widths(report)[name] == np.searchsorted(analysis.spectra[name].cumsum(), 0.9) + 1 for name in HIDDEN)
    for new, old in zip(model.graph.initializer, MODEL.graph.initializer, strict=True):
        assert np.isin(np.frombuffer(new.raw_data, np.float32), np.frombuffer(old.raw_data, np.float32)).all()


def test_the_papers_widths_with_filters_chosen_by_their_readers():
    by_rule, by_readers = (prune(MODEL, IMAGES, kl=True, method="paper", select=select) for select in (None, "readers"))
    assert by_rule.report.recipe == by_readers.report.recipe


def test_a_spectrum_is_that_of_each_maps_maximum():
    tapped = cnn()
    tapped.graph.output[0].name = "a"
    tapped.graph.output[0].type.tensor_type.ClearField("shape")
    expected = np.linalg.eigvalsh(np.cov(answers(tapped, IMAGES).max((2, 3)).T))[::-1]
    found = analyze(MODEL, IMAGES, eval_data=images(16, seed=3), threads=1).spectra["a"]
    np.testing.assert_allclose(found, expected / expected.sum(), atol=1e-5)


def test_a_report_replays_to_the_same_model(tmp_path):
    model, _ = prune(MODEL, IMAGES, macs=0.2, reports=[tmp_path / "r.json"])
    assert variance_lost(model, prune(MODEL, IMAGES, recipe=tmp_path / "r.json").model) < 1e-6


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        (Recipe({"a:1": 4}), "did you mean a:0"),
        (Recipe({"a:0": 33}), "1 to 32 units, not 33"),
        (Recipe(ranks={"b": 0}), "rank, not 0"),
        (Recipe(removed=("d",)), "no residual branch d"),
    ],
)
def test_a_recipe_that_does_not_fit_is_named(recipe, message):
    with pytest.raises(BadInput, match=message):
        prune(MODEL, IMAGES, recipe=recipe)


def test_kept_layers_stay_whole():
    _, report = prune(MODEL, IMAGES, macs=0.5, keep=["wb"])
    (layer,) = (layer for layer in report.layers if layer.name == "b")
    assert (layer.move, layer.reason) == ("whole", "protected by --keep wb")
    with pytest.raises(BadInput, match="matches no layer"):
        prune(MODEL, IMAGES, macs=0.5, keep="nothing*")


@pytest.mark.parametrize(("options", "step"), [({"round_to": 6}, 6), ({"target": "tensorrt-fp16"}, 8)])
def test_widths_and_ranks_are_rounded(options, step):
    cut = [layer for layer in prune(MODEL, IMAGES, macs=0.4, **options).report.layers if layer.move != "whole"]
    assert cut
    assert all((layer.rank or 0) % step == 0 and (layer.kept % step == 0 or layer.kept == layer.width) for layer in cut)


def test_a_branch_that_adds_next_to_nothing_goes():
    original = cnn(noise=1, branch=1e-3)
    model, report = prune(original, IMAGES, macs=0.3)
    assert report.recipe.removed == ("c",)
    assert variance_lost(original, model) < 1e-3


def test_speedup_is_confirmed_on_the_clock(monkeypatch):
    def by_weights(study, model):
        return parameters(MODEL) / parameters(model.proto)

    monkeypatch.setattr("pfa_onnx.pipeline.sizing.speed_up", by_weights)
    assert parameters(prune(MODEL, IMAGES, speedup=1.5).model) <= parameters(MODEL) / 1.5
    with pytest.raises(CannotMeet, match=r"nearest that can is --speedup \d"):
        prune(MODEL, IMAGES, speedup=1e6)
