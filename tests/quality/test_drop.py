from pathlib import Path

import numpy as np
import pytest

from pfa_onnx.errors import BadInput
from pfa_onnx.graph import expose, load
from tests.quality.models import (
    changed,
    clusters,
    dense,
    detector,
    noisy,
    normal,
    reference,
    sentences,
    suppressing_detector,
    tagger,
)
from tests.support import parse, run

X, LABELS = clusters(256)
MODEL = dense("y = Softmax(z)")
MIXING = np.float32([[1, 1], [1, -1], [-1, 1]])[..., None, None]  # no output is mostly one of the inputs
MAPS = normal(32, 6, 8, 8, seed=3)


def accuracy(model, samples, labels) -> float:
    return 100 * np.mean(run(model, {"x": samples})["y"].argmax(1) == labels)


def test_the_original_loses_nothing():
    drop = reference(MODEL, X).drop(MODEL)
    assert (drop.points, drop.low, drop.high, drop.error) == (0, 0, 0, 0)


@pytest.mark.parametrize("noise", [0.1, 0.2, 0.4, 1, 3])
def test_the_estimate_tracks_true_accuracy(noise):
    worse, many = changed(MODEL, w=noisy(noise)), clusters(40_000, seed=5)
    true = accuracy(MODEL, *many) - accuracy(worse, *many)
    drop = reference(MODEL, X).drop(worse)
    assert true - max(1, true / 3) <= drop.points <= 3 * true + 1
    assert drop.low < drop.points < drop.high


def test_a_loss_shows_on_samples_so_easy_that_no_answer_changes():
    easy, _ = clusters(128, spread=0.3)
    drop = reference(MODEL, easy).drop(changed(MODEL, w=noisy(0.4)))
    assert drop.details["percent_of_answers_changed"] == 0
    assert drop.points > 0.5


def test_a_few_easy_scenes_do_not_hide_a_loss_from_the_guard():
    worse, many = changed(MODEL, w=noisy(0.6)), clusters(40_000, spread=1.2, seed=5)
    true = accuracy(MODEL, *many) - accuracy(worse, *many)
    drop = reference(MODEL, clusters(3, spread=0.1)[0].repeat(16, 0)).drop(worse)
    assert (drop.details["distinct_samples"], drop.details["percent_of_answers_changed"]) == (3, 0)
    assert 2 < drop.high <= true


def test_logits_that_only_shift_or_shrink_lose_nothing():
    measured = reference(MODEL, X)
    assert measured.drop(changed(MODEL, b=lambda bias: bias + 7)).error < 1e-9
    assert measured.drop(changed(MODEL, w=lambda weight: weight / 2)).points < 1e-6


def test_labels_in_a_partly_wrong_order_get_a_warning():
    assert reference(MODEL, X, labels=LABELS).label_warning is None
    misnumbered = np.array([0, 1, 2, 4, 5, 6, 7, 8, 9, 3])[LABELS]
    assert "of the labels right" in reference(MODEL, X, labels=misnumbered).label_warning


def test_one_logit_is_two_classes():
    model = dense("y = Sigmoid(z)", "float[N, 1] y", 1)
    assert reference(model, X).drop(changed(model, w=np.negative)).points > 50


def test_errors_of_batches_sum_to_the_share_of_variance_lost():
    model = dense(outputs="float[N, 3] y", width=3, b=np.full(3, 500, np.float32))
    worse, measured = changed(model, w=noisy(0.1)), reference(model, X)
    before, after = run(model, {"x": X})["y"], run(worse, {"x": X})["y"]
    shares = np.square(after - before).mean(0) / before.var(0)
    exposed = expose(worse, [head.tensor for head in measured.heads])
    errors = [measured.error(index, run(exposed, batch.feed())) for index, batch in enumerate(measured.batches)]
    drop = measured.drop(worse)
    assert [sum(errors), drop.error, drop.variance_lost / 100] == pytest.approx([shares.mean()] * 3, 1e-3)
    assert (drop.points, drop.worst) == (pytest.approx(100 * shares.max(), 1e-3), f"column {shares.argmax()} of y")


def test_a_constant_output_is_measured_against_its_mean_square():
    model = dense(outputs="float[N, 1] y", width=1, w=np.zeros((1, 24), np.float32), b=np.full(1, 10, np.float32))
    assert reference(model, X).drop(changed(model, b=lambda bias: bias + 1)).points == pytest.approx(1)


@pytest.mark.parametrize(("model", "data", "weight"), [(MODEL, X, "w"), (detector(), MAPS, "class_w")])
def test_nan_is_an_infinite_drop(model, data, weight):
    drop = reference(model, data).drop(changed(model, **{weight: lambda array: array * np.nan}))
    assert drop.points == drop.error == np.inf


def test_an_original_that_gives_nan_is_refused():
    with pytest.raises(BadInput, match="NaN"):
        reference(dense("y = Mul(z, nan)", nan=np.array(np.nan, np.float32)), X)


def test_the_filler_of_a_fixed_batch_is_left_out():
    fixed = dense("y = Softmax(z)", "float[16, 10] y", batch=16)
    drops = [reference(model, X[:21]).drop(changed(model, w=noisy(0.3))) for model in (MODEL, fixed)]
    assert (drops[1].points, drops[1].error) == pytest.approx((drops[0].points, drops[0].error))


def test_repeated_scenes_widen_the_interval():
    model = parse("g (float[N, 3, 16, 16] x) => (float[N, 10] y) { f = Flatten(x) y = MatMul(f, w) }", {"w": (768, 10)})
    scenes, worse = normal(8, 3, 16, 16), changed(model, w=noisy(0.3))
    once, repeated = (reference(model, np.tile(scenes, (copies, 1, 1, 1))).drop(worse) for copies in (2, 16))
    assert repeated.details["distinct_samples"] == 8
    assert repeated.high == pytest.approx(once.high, 1e-3)


@pytest.mark.parametrize("classes", [5, 3000])
def test_padded_tokens_are_left_out(classes):
    model = tagger(classes)
    measured = reference(model, sentences())
    assert measured.drop(changed(model, table=lambda table: np.vstack([-table[:1], table[1:]]))).error == 0
    assert measured.drop(changed(model, table=np.negative)).points > 80


def test_embeddings_show_cosine_and_neighbours():
    model = tagger(64, "wide = MatMul(vectors, w) y = LayerNormalization(wide, gain)", "y")
    measured = reference(model, sentences())
    slight, severe = (measured.drop(changed(model, w=noisy(noise))) for noise in (0.05, 2))
    assert slight.points < 0.1 < 4 < severe.points
    assert slight.details["cosine"] > 0.99 > severe.details["cosine"]
    assert (
        slight.details["percent_of_top_10_neighbours_kept"] > 90 > severe.details["percent_of_top_10_neighbours_kept"]
    )


def test_a_huge_head_is_sampled_without_bias():
    model = parse("g (float[N, 2, 400, 400] x) => (float[N, 3, 400, 400] y) { y = Conv(x, w) }", {"w": MIXING})
    drop = reference(model, normal(16, 2, 400, 400)).drop(changed(model, w=lambda weight: 0.9 * weight))
    assert drop.points == pytest.approx(1, 0.01)


def test_a_line_is_wrong_if_one_step_is():
    model = parse(
        "g (float[N, 30, 12] x) => (float[N, 30, 12] y) { z = MatMul(x, w) y = Softmax(z) }",
        {"w": 12 * np.eye(12, dtype=np.float32)},
    )
    steps = np.zeros((64, 30), int)
    steps[:, ::3] = np.random.default_rng(0).integers(1, 11, (64, 10))
    steps[:16, 6] = 11
    misreading = changed(model, w=lambda weight: weight[[*range(11), 10]])
    assert reference(model, np.eye(12, dtype=np.float32)[steps]).drop(misreading).points == pytest.approx(25, abs=2)


@pytest.mark.parametrize("model", [detector(), suppressing_detector()])
def test_a_detector_without_its_scores_or_boxes_fails(model):
    measured = reference(model, MAPS)
    assert measured.drop(changed(model, class_w=np.zeros_like, class_b=lambda bias: bias - 50)).points >= 50
    assert measured.drop(changed(model, class_w=np.zeros_like)).points > 40
    assert measured.drop(changed(model, box_w=np.zeros_like)).points > 40
    assert measured.drop(changed(model, class_w=noisy(0.01), box_w=noisy(0.01))).points < 1


def test_boxes_count_where_the_original_is_confident():
    """Channel 0 marks objects, and channel 1 is noise that is present only where there are none."""
    maps = np.abs(normal(32, 6, 8, 8))
    objects = maps[:, 2] > 1.7
    maps[:, 0], maps[:, 1] = objects, maps[:, 1] * ~objects
    model = detector(class_w=np.tile(9 * np.eye(6, dtype=np.float32)[0], (3, 1))[..., None, None])
    measured = reference(model, maps)
    background, confident = (
        measured.drop(changed(model, box_w=lambda weight, at=at: weight + np.eye(6)[at][:, None, None]))
        for at in (1, 0)
    )
    assert 20 * background.points < confident.points


def test_labels_give_the_true_mean_accuracy_of_the_classes():
    worse = changed(MODEL, w=noisy(0.6))
    drop = reference(MODEL, X, labels=LABELS).drop(worse)
    before, after = (np.mean([accuracy(each, X[k == LABELS], k) for k in range(10)]) for each in (MODEL, worse))
    assert (drop.before, drop.after, drop.points) == pytest.approx((before, after, before - after))


@pytest.mark.parametrize(
    ("labels", "kinds", "message"),
    [(LABELS + 1, {}, "0 to 9"), (np.roll(LABELS, 1), {}, "guessing"), (LABELS, {"y": "values"}, "class scores")],
)
def test_labels_that_do_not_fit_are_refused(labels, kinds, message):
    with pytest.raises(BadInput, match=message):
        reference(MODEL, X, labels=labels, kinds=kinds)


def test_the_metric_gets_a_file_that_is_removed_afterwards():
    paths = []

    def metric(path: str) -> float:
        paths.append(path)
        return accuracy(load(path), X, LABELS)

    worse = changed(MODEL, w=noisy(0.6))
    drop = reference(MODEL, X[:32], metric=metric).drop(worse)
    assert drop.points == pytest.approx(accuracy(MODEL, X, LABELS) - accuracy(worse, X, LABELS))
    assert not any(Path(path).exists() for path in paths)


@pytest.mark.parametrize("metric", [lambda path: 1 / 0, lambda path: None, lambda path: np.nan])
def test_a_faulty_metric_is_refused(metric):
    with pytest.raises(BadInput, match="metric"):
        reference(MODEL, X, metric=metric)


def test_the_description_gives_range_and_answers():
    text = reference(MODEL, X[:32]).describe()
    assert f"x from {X[:32].min():.3g} to {X[:32].max():.3g}" in text
    assert "of 10 classes" in text
