"""Each kind of task is scored as its owner would score it."""

import numpy as np
import pytest
from scipy.special import log_softmax
from scipy.stats import spearmanr

from pfa_onnx.quality.balance import Coverage
from pfa_onnx.quality.loss import Loss
from tests.quality.models import changed, dense, noisy, normal, reference, sentences, tagger
from tests.support import parse, run


def test_a_rare_class_counts_as_much_as_a_common_one():
    labels = np.repeat([0, 1, 2], [500, 480, 20])
    centres = 2 * np.eye(3, 24, dtype=np.float32)
    samples = centres[labels] + 0.3 * normal(1000, 24)
    model = dense("y = Softmax(z)", "float[N, 3] y", 3, w=centres)
    drop = reference(model, samples).drop(changed(model, b=lambda bias: bias - [0, 0, 20]))
    assert drop.details["percent_of_answers_changed"] == 2
    assert drop.points > 20
    assert drop.worst == "class 2 of y"


def test_a_small_defect_counts_as_much_as_the_background():
    maps = 0.1 * normal(32, 1, 32, 32)
    maps[:, 0, 4:7, 4:7] += np.linspace(0.9, 1.3, 9).reshape(3, 3)
    text = "g (float[N, 1, 32, 32] x) => (float[N, 2, 32, 32] logits) { logits = Conv(x, w, b) }"
    model = parse(text, {"w": np.float32([0, 20]).reshape(2, 1, 1, 1), "b": np.float32([0, -10])})
    worse = changed(model, b=lambda bias: bias - [0, 9])
    before, after = (run(each, {"x": maps})["logits"].argmax(1) for each in (model, worse))
    iou = np.mean([((before == k) & (after == k)).sum() / ((before == k) | (after == k)).sum() for k in (0, 1)])
    drop = reference(model, maps).drop(worse)
    assert (before != after).mean() < 0.003
    assert drop.points >= 0.9 * 100 * (1 - iou) > 5
    assert drop.worst == "class 1 of logits"


def test_a_column_in_small_units_counts_as_much_as_one_in_large():
    model = dense(outputs="float[N, 2] y", width=2, w=normal(2, 24) * np.float32([[1000], [0.001]]))
    drop = reference(model, normal(256, 24, seed=4)).drop(changed(model, w=lambda weight: weight * [[1], [0.5]]))
    assert (drop.points, drop.worst) == (pytest.approx(25, abs=1), "column 1 of y")


def test_a_regression_that_looks_like_logits_is_held_to_both():
    model = dense(outputs="float[N, 3] y", width=3)
    assert reference(model, normal(256, 24, seed=4)).drop(changed(model, w=lambda weight: weight / 2)).points > 20


ADDING = {  # the input's shape, the output's, and the trivial guess
    "denoiser": ("N, 2, 8, 8", "N, 2, 8, 8", "guess = Identity(x)"),
    "autoencoder": ("N, 12", "N, 12", "guess = Identity(x)"),
    "super-resolution": ("N, 1, 8, 8", "N, 1, 16, 16", 'guess = Resize<mode="cubic">(x, "", scales)'),
    "forecaster": ("N, 12, 2", "N, 2", "guess = Gather<axis=1>(x, last)"),
}


@pytest.mark.parametrize("task", ADDING)
def test_a_model_is_judged_by_what_it_adds_to_its_input(task):
    given, found, guess = ADDING[task]
    text = f"""g (float[{given}] x) => (float[{found}] y) {{
        {guess} fast = Mul(guess, pitch) wave = Sin(fast) work = Mul(wave, gain) y = Add(guess, work) }}"""
    constants = {"pitch": np.float32(40), "gain": np.float32(0.2), "last": np.array(-1)}
    model = parse(text, constants | {"scales": np.float32([1, 1, 2, 2])})
    samples = normal(256, *map(int, given.split(",")[1:]))
    drop = reference(model, samples).drop(changed(model, gain=lambda gain: gain / 2))
    assert 5 < drop.points < 35  # half of its work is gone, which is a quarter of the square; 0.5% of the variance
    assert "adds" in drop.measure


def test_a_ranker_is_scored_by_its_ranks():
    model = dense("logits = Identity(z)", "float[N, 1] logits", 1, b=np.float32([-60]))
    worse, samples = changed(model, w=noisy(0.5)), normal(256, 24, seed=4)
    agreement = spearmanr(*(run(each, {"x": samples})["logits"] for each in (model, worse))).statistic
    assert reference(model, samples).drop(worse).points == pytest.approx(100 * (1 - agreement), rel=1e-3)


def test_a_language_model_is_scored_by_perplexity():
    model, data = tagger(3000), sentences()
    worse = changed(model, w=noisy(0.05))
    before, after = (log_softmax(run(each, data)["logits"], -1)[data["attention_mask"] > 0] for each in (model, worse))
    gained = np.expm1((np.exp(before) * (before - after)).sum(1).mean())
    assert reference(model, data).drop(worse).points == pytest.approx(100 * gained, rel=0.1)


def test_embeddings_that_keep_their_neighbours_lose_nothing():
    model = tagger(64, "embeddings = MatMul(vectors, w)", "embeddings")
    turn = np.linalg.qr(normal(64, 64))[0]
    drop = reference(model, sentences()).drop(changed(model, w=lambda weight: weight @ turn))
    assert drop.points < 1e-3 < 100 < drop.variance_lost


def test_a_fair_draw_of_many_classes_lacks_none_and_a_narrow_one_lacks_most():
    random = np.random.default_rng(0)
    fair, narrow = (np.bincount(random.integers(shown, size=128), minlength=1000) for shown in (1000, 100))
    assert Coverage.of(fair, 128).lacking.mean() < 0.1 < 0.3 < Coverage.of(narrow, 128).lacking.mean()


def test_one_missing_class_is_noticed():
    lacking = Coverage.of(np.array([13, 12, 15, 11, 14, 13, 12, 10, 0, 15.0]), 115).lacking
    assert np.delete(lacking, 8).max() < 0.1 < 0.8 < lacking[8]


@pytest.mark.parametrize("count", [16, 128])
def test_the_bound_is_seldom_below_the_truth(count):
    random = np.random.default_rng(0)
    draws = random.gamma(0.5, 0.02, (1000, count))  # a few samples hold most of a loss of one point
    bounds = [Loss("", "", np.arange(count), lost, np.ones(count)).interval(np.arange(count))[1] for lost in draws]
    assert np.mean(np.array(bounds) < 1) < 0.08
    assert np.median(bounds) < 1 + 5 / count**0.5


@pytest.mark.parametrize("name", ["y", "features"])
def test_opposed_columns_in_large_units_are_values_whatever_their_name(name):
    model = dense(f"{name} = Identity(z)", f"float[N, 2] {name}", 2, w=50 * normal(1, 24) * np.float32([[1], [-1]]))
    assert reference(model, normal(256, 24, seed=4)).drop(changed(model, w=lambda weight: weight / 2)).points > 20


@pytest.mark.parametrize("level", [0.03, 0.5], ids=["dark", "grey"])
def test_a_denoiser_that_ends_in_a_sigmoid_is_judged_after_it(level):
    text = """g (float[N, 1, 8, 8] x) => (float[N, 1, 8, 8] y) {
        rest = Sub(one, x) odds = Div(x, rest) logit = Log(odds)
        fast = Mul(logit, pitch) wave = Sin(fast) work = Mul(wave, gain) z = Add(logit, work) y = Sigmoid(z) }"""
    model = parse(text, {"one": np.float32(1), "pitch": np.float32(40), "gain": np.float32(0.05)})
    samples = 1 / (1 + (1 / level - 1) * np.exp(normal(128, 1, 8, 8)))
    assert 15 < reference(model, samples).drop(changed(model, gain=lambda gain: gain / 2)).points < 35
