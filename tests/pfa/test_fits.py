"""The fits, against plain least squares and brute force."""

import numpy as np
import pytest

from pfa_onnx import pfa


def correlated(rows, width, seed=0):
    random = np.random.default_rng(seed)
    mixing = random.normal(size=(width, width)) / np.sqrt(width) + 0.7 * np.eye(width)
    return (random.normal(size=(rows, width)) @ mixing).astype(np.float32)


def error_without(inputs, weight, lost):
    kept = np.delete(inputs, lost, axis=1)
    outputs = inputs @ weight.T
    return np.mean(np.sum((outputs - kept @ np.linalg.lstsq(kept, outputs)[0]) ** 2, axis=1))


@pytest.mark.parametrize("k", [1, 3])
def test_the_surgeon_removes_what_brute_force_would(k):
    inputs, weight = correlated(4000, 8 * k + 2), correlated(5, 8 * k + 2, seed=1)
    columns = np.random.default_rng(2).permutation(8 * k).reshape(8, k)
    reader = pfa.Reader(weight, inputs.T @ inputs / 4000, 4000, columns)
    order, errors = pfa.removal_order([reader], 6)
    for count in range(6):
        options = {
            unit: error_without(inputs, weight, columns[[*order[:count], unit]].ravel())
            for unit in set(range(8)) - set(order[:count])
        }
        assert options[order[count]] <= 1.1 * min(options.values()) + 0.01
        assert errors[count] == pytest.approx(options[order[count]], rel=0.1, abs=0.01)


def test_only_one_of_each_pair_of_twins_goes():
    inputs = np.tile(correlated(4000, 100), 2)
    reader = pfa.Reader(correlated(300, 200, seed=1), inputs.T @ inputs / 4000, 4000, np.arange(200)[:, None])
    order, _ = pfa.removal_order([reader], 90)
    assert len(set(order % 100)) == 90


def test_a_given_order_is_kept():
    inputs, given = correlated(500, 40), np.random.default_rng(0).permutation(40)
    reader = pfa.Reader(correlated(3, 40), inputs.T @ inputs / 500, 500, np.arange(40)[:, None])
    assert pfa.removal_order([reader], 30, given)[0].tolist() == given[:30].tolist()


@pytest.mark.parametrize("rows", [60, 5000])
def test_an_exact_relation_is_recovered_even_from_few_rows(rows):
    inputs, truth = np.random.default_rng(0).normal(5, 1, (rows, 20)).astype(np.float32), correlated(4, 20)
    regression = pfa.Regression(20, 4, centred=True)
    regression.add(np.hstack([inputs, inputs @ truth.T + 3]))
    np.testing.assert_allclose(regression.fit().change, truth, atol=0.02)


def test_noise_is_not_fitted():
    rows = np.random.default_rng(0).normal(size=(120, 150)).astype(np.float32)
    regression = pfa.Regression(100, 50, centred=True)
    regression.add(rows)
    plain = np.linalg.lstsq(rows[:, :100], rows[:, 100:])[0]
    assert np.linalg.norm(regression.fit().change) < 0.2 * np.linalg.norm(plain)


def test_a_wide_fit_predicts_new_rows():
    random = np.random.default_rng(0)
    inputs = (random.normal(size=(120, 5)) @ random.normal(size=(5, 900))).astype(np.float32)
    targets = inputs[:, :3] + 7
    regression = pfa.WideRegression(900, 3, centred=True)
    regression.add(np.hstack([inputs, targets])[:100])
    fit = regression.fit()
    np.testing.assert_allclose(inputs[100:] @ fit.change.T + fit.offset(fit.change), targets[100:], atol=0.1)


def factor_error(weight, metric, first, second):
    difference = (weight - second @ first).reshape(len(weight), -1)
    return np.sum(difference @ metric * difference)


@pytest.mark.parametrize("outputs", [6, 40])
def test_one_shift_is_as_good_as_the_svd(outputs):
    inputs, weight = correlated(2000, 16), correlated(outputs, 16, seed=1)
    metric = inputs.T @ inputs / 2000
    best = np.sum(np.linalg.svd(inputs @ weight.T, compute_uv=False)[4:] ** 2) / 2000
    error = factor_error(weight[:, None], metric, *pfa.factorize(weight[:, None], metric, 4))
    assert error == pytest.approx(best, rel=1e-2)


def test_alternating_beats_treating_the_shifts_as_independent():
    inputs, weight = correlated(4000, 36), correlated(10, 36, seed=1).reshape(10, 3, 12)
    metric = inputs.T @ inputs / 4000
    one_window = np.einsum("sisj->ij", metric.reshape(3, 12, 3, 12))
    directions, _ = pfa.principal_directions(weight.reshape(30, 12), one_window, 6)
    plain = factor_error(weight, metric, directions.T @ weight.reshape(30, 12), directions.reshape(10, 3, 6))
    assert factor_error(weight, metric, *pfa.factorize(weight, metric, 6)) < 0.7 * plain


@pytest.mark.parametrize("general", [True, False], ids=["holds for all samples", "holds for none but those seen"])
def test_a_checked_fit_is_kept_only_if_other_samples_bear_it_out(general):
    """Each of 16 samples gives 100 rows that are nearly the same, which looks like ample evidence."""
    random = np.random.default_rng(0)
    step = random.normal(size=(5, 30))
    centres = random.normal(size=(16, 1, 30))
    inputs = centres + (1 if general else 0.05) * random.normal(size=(16, 100, 30))
    beyond = inputs @ step.T if general else random.normal(size=(16, 1, 5))
    samples = np.concatenate([inputs, np.broadcast_to(beyond, (16, 100, 5))], axis=2).astype(np.float32)

    regression = pfa.Regression(30, 5, centred=True)
    for number, rows in enumerate(samples):
        if number == 10:
            regression.start_checking()
        regression.add(rows)
    fit = regression.fit()

    np.testing.assert_allclose(fit.change, general * step, atol=0.02)
    np.testing.assert_allclose(fit.offset(fit.change), 0, atol=0.05)
