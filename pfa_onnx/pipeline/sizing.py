"""From a request to the trial that answers it."""

import math
from collections.abc import Callable
from dataclasses import astuple

import numpy as np

from pfa_onnx import plan
from pfa_onnx.errors import CannotMeet
from pfa_onnx.moves import recipe_floors
from pfa_onnx.options import Options
from pfa_onnx.pipeline.obstacles import locked_work
from pfa_onnx.pipeline.reasons import commonest_reason
from pfa_onnx.pipeline.replay import check_moves
from pfa_onnx.pipeline.study import Study, Trial
from pfa_onnx.pipeline.timing import speed_up, timed_costs
from pfa_onnx.plan import BYTES, MACS, PARAMS, TIME, UNITS, Planner, Sizes
from pfa_onnx.recipe import Recipe

MEASURES = {"macs": MACS, "params": PARAMS, "size": BYTES}
PROBE_ROUNDS = 2
FIRST_ERROR = 0.02  # expected share of the heads' variance lost, for each point allowed
UNDER_KL = plan.Effort(trials=3, aim=0.85, good_enough=0.6)
FOR_THE_SMALLEST = plan.Effort(trials=5, aim=0.93, good_enough=0.85)
SPEED_MARGIN = 1.02


def answer(study: Study) -> Trial:
    options = study.options
    if isinstance(options.recipe, Recipe):
        check_moves(options.recipe, study.catalogue)
        return study.trial(plan.sizes_of(options.recipe))
    if options.asked in MEASURES:
        return study.trial(_within_budget(study))
    if options.asked == "speedup":
        return study.trial(_fast_enough(study))
    if options.asked == "energy" or options.paper or options.drop_limit is None:
        return study.trial(_recipe_sizes(study))
    return guarded(study)


def guarded(study: Study) -> Trial:
    """The smallest model found within the drop limit, or the original."""
    options, planner = study.options, Planner(study.catalogue.moves(), study.costs, MACS)
    allowed = FIRST_ERROR * max(options.drop_limit or 0, 1e-3)
    if options.kl:
        planner.learn({key: int(move.sizes[-1]) for key, move in planner.moves.items()}, study.probe)
    else:
        planner.learn({}, study.probe)

    def sizes_within(allowed: float) -> tuple[Sizes, float]:
        if not options.kl:
            planner.learn(planner.within_error(allowed)[0], study.probe)
        return planner.within_error(allowed)

    def trial(sizes: Sizes) -> tuple[Trial, float]:
        found = study.trial(sizes)
        return found, found.strain

    effort = UNDER_KL if options.kl else FOR_THE_SMALLEST
    return plan.guard(sizes_within, trial, allowed, effort, planner.blame) or study.trial({})


def _recipe_sizes(study: Study) -> Sizes:
    """The whole recipe: as it is for the paper's method, else rounded up for the target."""
    if study.options.paper:
        return _paper_sizes(study, study.floors)
    return {move.key: int(move.sizes[-1]) for move in study.catalogue.moves() if len(move.sizes) > 1}


def _paper_sizes(study: Study, floors: dict[str, int]) -> Sizes:
    sizes = {}
    for key, order in study.catalogue.orders.items():
        group = study.subject.groups[key]
        if (units := study.rounded(group, max(floors[key], group.size - len(order.units)))) < group.size:
            sizes[UNITS, key] = units
    return sizes


def _budget(options: Options, whole: float) -> float:
    return options.size_bytes or getattr(options, str(options.asked)) * whole


def _within_budget(study: Study) -> Sizes:
    options, asked = study.options, str(study.options.asked)
    measure = MEASURES[asked]
    whole = astuple(study.before)[measure]
    budget = _budget(options, whole)
    if budget >= whole:
        return {}

    def real(sizes: Sizes) -> float:
        return astuple(study.count(study.draft(sizes)))[measure]

    planned = (
        _swept(study, measure)
        if options.paper
        else _planned(study, Planner(study.catalogue.moves(), study.costs, measure))
    )
    sizes, cost = plan.meet(planned, real, budget, slack=1, attempts=5)
    if cost >= whole:
        raise CannotMeet(
            f"--{asked} cannot be met, as nothing can be cut. The nearest that can is "
            f"--{asked} {_spelled(measure, whole, whole)}.\n{commonest_reason(study)}"
        )
    if cost > budget:
        locked = " ".join(locked_work(study.subject))
        given = options.size if measure == BYTES else f"{getattr(options, asked):g}"
        raise CannotMeet(
            f"--{asked} {given} cannot be met: too much of this model cannot be cut. "
            f"The nearest that can is --{asked} {_spelled(measure, cost, whole)}.\n"
            + (locked or "Run that with --dry-run to see which layers stay whole, and why.")
        )
    return sizes


def _spelled(measure: int, cost: float, whole: float) -> str:
    """Rounded up, so that asking for it works."""
    if measure == BYTES:
        return f"{math.ceil(cost / 1e4) / 100:g}MB" if cost >= 1e6 else f"{math.ceil(cost / 100) / 10:g}KB"
    return f"{min(1, math.ceil(1000 * cost / whole) / 1000):g}"


def _swept(study: Study, measure: int) -> Callable[[float], tuple[Sizes, float]]:
    def sizes_at(energy: float) -> Sizes:
        return _paper_sizes(study, recipe_floors(study.observation, study.scope.groups, energy, needs_rows=False))

    def planned(aim: float) -> tuple[Sizes, float]:
        sizes = plan.sweep(sizes_at, lambda sizes: study.costs.total(sizes)[measure] <= aim)
        return sizes, study.costs.total(sizes)[measure]

    return planned


def _planned(study: Study, planner: Planner) -> Callable[[float], tuple[Sizes, float]]:
    probed_for: list[float] = []

    def planned(aim: float) -> tuple[Sizes, float]:
        sizes = planner.within_cost(aim)
        reachable = planner.costs.total(sizes)[planner.measure] <= aim
        if reachable and not np.isclose(probed_for, aim, rtol=0.05).any():
            for _ in range(1 if probed_for else PROBE_ROUNDS):
                planner.learn(sizes, study.probe)
                sizes = planner.within_cost(aim)
            probed_for.append(aim)
        return sizes, planner.costs.total(sizes)[planner.measure]

    return planned


def _fast_enough(study: Study) -> Sizes:
    wanted = study.options.speedup or 1
    if wanted == 1:
        return {}
    planner = Planner(study.catalogue.moves(), timed_costs(study), TIME)
    whole = planner.costs.whole[TIME]

    def real(sizes: Sizes) -> float:
        return whole / speed_up(study, study.draft(sizes)) if sizes else whole

    sizes, cost = plan.meet(_planned(study, planner), real, whole / wanted / SPEED_MARGIN, slack=0.06, attempts=9)
    if whole / cost < wanted:
        raise CannotMeet(
            f"--speedup {wanted:g} cannot be met: too much of this model's time is spent where nothing can be cut. "
            f"The nearest that can is --speedup {max(1, math.floor(95 * whole / cost) / 100):g}."
        )
    return sizes


def within_limit(study: Study, trial: Trial, interrupted: bool) -> Trial:
    """A size that the user chose is refused if it loses more than they allow, unless the guard finds one as small."""
    if trial.strain <= 1:
        return trial
    options, drop = study.options, trial.drop
    bound = f", or up to {drop.high:.3g}" if drop.points < drop.high < math.inf else ""
    message = f"That size loses {drop.points:.3g} points{bound}, and --max-drop allows {options.drop_limit:g}."
    if interrupted:  # the user wants no further search
        message = f"Fine-tuning was interrupted. {message}"
    elif options.asked in (*MEASURES, "speedup") and not options.paper:
        measure, nearest = MEASURES.get(str(options.asked), MACS), guarded(study)
        cost, whole = (astuple(each)[measure] for each in (study.count(nearest.model), study.before))
        if options.asked in MEASURES and cost <= _budget(options, whole):
            return nearest
        asked = options.asked if options.asked in MEASURES else "macs"
        message += f" The nearest found within it is --{asked} {_spelled(measure, cost, whole)}."
    allowing = f"--max-drop {math.ceil(10 * drop.high) / 10:g}" if drop.high < 99 else "--max-drop off"
    leaving = "the size and --method paper" if options.paper else "the size"
    raise CannotMeet(f"{message}\nLeave out {leaving} to get the smallest model within the limit, or give {allowing}.")
