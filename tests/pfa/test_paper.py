"""PFA as published: the worked example, and the values that the authors' own code gives."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

from pfa_onnx import pfa

REFERENCE = Path(__file__).parents[3] / "shared/data/pfa_reference"


def covariance_of(responses, rows_at_once=32):
    moments = pfa.Moments(responses.shape[1])
    for start in range(0, len(responses), rows_at_once):
        moments.add(responses[start : start + rows_at_once])
    return moments.covariance()


def test_worked_example():
    spectrum = pfa.spectrum(np.diag([0.07, 0.7, 0.03, 0.2]))
    assert [pfa.energy_count(spectrum, energy) for energy in (0.9, 0.95, 1)] == [2, 3, 4]
    assert pfa.kl_divergence(spectrum) / math.log(2) == pytest.approx(0.755, abs=1e-3)
    assert pfa.kl_count(spectrum) == 3


@pytest.mark.parametrize(
    "covariance, count", [(np.eye(7), 7), (np.ones((5, 5)), 1), (np.zeros((3, 3)), 1), ([[2.0]], 1)]
)
def test_kl_at_the_extremes(covariance, count):
    assert pfa.kl_count(pfa.spectrum(np.array(covariance))) == count


def test_energy_of_one_keeps_even_dead_filters():
    assert pfa.energy_count(pfa.spectrum(np.diag([1.0, 0, 0])), 1) == 3


def test_streaming_covariance_survives_a_huge_mean():
    responses = (np.random.default_rng(0).normal(size=(5000, 6)) + 1e4).astype(np.float32)
    np.testing.assert_allclose(covariance_of(responses), np.cov(responses.T.astype(float), bias=True), atol=1e-9)


def test_weights_count_like_repeats():
    rows = np.random.default_rng(0).normal(size=(3000, 300))
    weighted = pfa.Moments(300)
    weighted.add(rows[:1500], 2)
    weighted.add(rows[1500:])
    np.testing.assert_allclose(weighted.covariance(), np.cov(np.vstack([rows, rows[:1500]]).T, bias=True), atol=1e-12)


def test_on_a_tie_the_higher_single_correlation_stays():
    correlation = np.eye(6)
    for (row, column), value in {(0, 2): 0.5, (0, 3): 0.1, (1, 4): 0.3, (1, 5): 0.3}.items():
        correlation[row, column] = correlation[column, row] = value
    assert pfa.correlation_order(correlation, np.zeros(6, bool), "l1max")[0] == 1


@pytest.mark.parametrize("rule", ["l1max", "l1min", "absmax", "absmin"])
@pytest.mark.parametrize("dead", [[False], [True, True], [False, True, False]])
def test_every_filter_gets_a_turn(rule, dead):
    assert sorted(pfa.correlation_order(np.eye(len(dead)), np.array(dead), rule)) == list(range(len(dead)))


@pytest.mark.skipif(not REFERENCE.exists(), reason="needs the shared reference values")
def test_every_reference_value():
    responses = np.load(REFERENCE / "responses.npz")
    for name, expected in json.loads((REFERENCE / "expected.json").read_text())["matrices"].items():
        covariance = covariance_of(responses[name])
        spectrum, dead = pfa.spectrum(covariance), pfa.dead_filters(covariance)
        np.testing.assert_allclose(
            spectrum, np.divide(expected["eigenvalues"], sum(expected["eigenvalues"])), atol=1e-5
        )
        assert np.flatnonzero(dead).tolist() == expected["inactive"]
        assert pfa.kl_divergence(spectrum) == pytest.approx(expected["kl_divergence"], abs=1e-4)
        assert pfa.kl_count(spectrum) == expected["kl_count"]
        for energy, count in expected["energy_counts"].items():
            assert pfa.energy_count(spectrum, float(energy)) == count
        for rule, kept in expected["kept_at_kl"].items():
            order = pfa.correlation_order(pfa.correlation(covariance), dead, rule.lower())
            assert sorted(order[-expected["kl_count"] :]) == kept, (name, rule)
