"""The planner against trying every plan, and the guard against a known curve."""

from itertools import pairwise, product

import numpy as np
import pytest

from pfa_onnx.plan import MACS, TARGETS, UNITS, Axis, CostModel, Effort, Move, Planner, Term, guard

SIZES = np.arange(8, 0, -1)


@pytest.mark.parametrize("seed", range(5))
def test_a_plan_is_near_the_best_there_is(seed):
    random, keys = np.random.default_rng(seed), [(UNITS, name) for name in "abcd"]
    moves = [Move(key, SIZES, np.append(0, np.sort(random.random(7)).cumsum() * random.uniform(1, 9))) for key in keys]
    axes = [Axis(8, ((key, 8, 1),)) for key in keys]
    chain = [Term("", np.full(5, random.uniform(1, 3)), pair, None) for pair in pairwise(axes)]
    costs = CostModel(chain, TARGETS["onnxruntime"])
    budget = 0.6 * costs.whole[MACS]

    def error(sizes):
        return sum(move.local[8 - sizes.get(move.key, 8)] for move in moves)

    plans = (dict(zip(keys, sizes)) for sizes in product(SIZES, repeat=4))
    best = next(error(sizes) for sizes in sorted(plans, key=error) if costs.total(sizes)[MACS] <= budget)
    sizes = Planner(moves, costs, MACS).within_cost(budget)
    assert costs.total(sizes)[MACS] <= budget
    assert error(sizes) <= 1.25 * best


def test_errors_pass_through_the_probes_and_never_fall():
    move = Move((UNITS, "a"), SIZES, np.arange(8) / 10, probed={2: 0.5, 5: 0.9})
    assert move.errors()[[0, 2, 5]] == pytest.approx([0, 0.5, 0.9])
    assert (np.diff(move.errors()) >= 0).all()


@pytest.mark.parametrize("steepness", [0.2, 1, 30])
@pytest.mark.parametrize("power", [0.5, 0.7, 1.3])
@pytest.mark.parametrize(("effort", "least"), [(Effort(3, 0.85, 0.6), 0.3), (Effort(5, 0.93, 0.85), 0.85)])
def test_the_guard_gives_a_trial_that_held(steepness, power, effort, least):
    strains = []

    def trial(sizes):
        strains.append(steepness * sizes["error"] ** power)
        return strains[-1], strains[-1]

    assert least < guard(lambda allowed: ({"error": allowed}, allowed), trial, 1, effort) <= 1
    assert len(strains) <= effort.trials


def test_the_guard_gives_nothing_if_no_trial_holds():
    effort = Effort(3, 0.85, 0.6)
    assert guard(lambda allowed: ({"error": allowed}, allowed), lambda sizes: ("cut", np.nan), 1, effort) is None


def test_the_guard_goes_round_a_move_that_its_probes_misjudged():
    keys = [(UNITS, name) for name in "abcdef"]
    moves = [Move(key, SIZES, np.arange(8.0) ** 2 * (1 + number / 50)) for number, key in enumerate(keys)]
    costs = CostModel([Term("", np.ones(5), (Axis(8, ((key, 8, 1),)),), None) for key in keys], TARGETS["onnxruntime"])

    def trial(sizes):
        error = sum(move.local[move.step_of(sizes)] for move in moves)
        return sizes, error / 45 + 5 * (sizes.get(keys[0], 8) <= 5)

    planner = Planner(moves, costs, MACS)
    found = [guard(planner.within_error, trial, 26, Effort(5, 0.93, 0.85), blame) for blame in (None, planner.blame)]
    assert trial(found[0])[1] < 0.7 < trial(found[1])[1] <= 1
