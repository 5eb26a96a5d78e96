"""The searches along one number: for a budget that a real file must meet, and for the guard."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pfa_onnx.plan.move import Sizes

HALVINGS = 40
GROWTH = 0.85  # the drop grows as about this power of the expected error
GROWTHS = (0.35, 1.0)  # the least and the most that two failed trials may make of that


@dataclass(frozen=True)
class Effort:
    """How near the guard tries to come to the limit, in shares of it."""

    trials: int
    aim: float  # below 1, as a trial just over the limit is wasted
    good_enough: float


def sweep(sizes_at: Callable[[float], Sizes], fits: Callable[[Sizes], bool]) -> Sizes:
    """The sizes at the largest energy that `fits`, or at the least."""
    low, high = 0.0, 1.0
    if fits(sizes_at(high)):
        return sizes_at(high)
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if fits(sizes_at(middle)) else (low, middle)
    return sizes_at(low)


def meet(
    plan: Callable[[float], tuple[Sizes, float]],
    real: Callable[[Sizes], float],
    budget: float,
    slack: float,
    attempts: int,
) -> tuple[Sizes, float]:
    """Sizes whose `real` cost is within `budget`, and that cost; else the nearest found.

    `plan` meets an aim as far as it can, and gives the cost it expects. The aim moves by as much as that proves wrong.
    A result more than `slack` (a share) below the budget is tried again, too. Real costs come in steps, so an aim
    that would pass an earlier result goes half-way between the nearest on either side.
    """
    aim, met, missed = budget, 0.0, np.inf  # the highest aim that met the budget, and the lowest that did not
    found: list[tuple[Sizes, float, float]] = []
    for attempt in range(1, attempts + 1):
        sizes, expected = plan(aim)
        cost = next((cost for earlier, _, cost in found if earlier == sizes), None) or real(sizes)
        found.append((sizes, expected, cost))
        if budget * (1 - slack) <= cost <= budget or (cost > budget and expected > aim):
            break
        if cost > budget:
            aim = missed = expected
        else:
            met = aim
        aim *= budget / cost * (1 - min(slack, 0.1) / 3 if slack < 1 else 0.9995**attempt)
        if not met < aim < missed:
            aim = (met + missed) / 2
    # Of those that meet it, the shallowest cut: a deeper one that happened to be timed nearer only loses more.
    sizes, _, cost = min(found, key=lambda each: (each[2] > budget, each[2] if each[2] > budget else -each[1]))
    return sizes, cost


def guard[T](
    plan: Callable[[float], tuple[Sizes, float]],
    trial: Callable[[Sizes], tuple[T, float]],
    allowed: float,
    effort: Effort,
) -> T | None:
    """The result of the deepest trial that holds, or None.

    `plan` gives the sizes for an `allowed` error, and how much of it they use. `trial` gives a result and its strain:
    the drop as a share of the limit.
    """
    best: T | None = None
    held: tuple[float, float] | None = None  # the error used, and the strain
    failed: tuple[float, float] | None = None
    tried: list[Sizes] = []
    growth, aim = GROWTH, effort.aim
    for remaining in reversed(range(effort.trials)):
        sizes, used = plan(allowed)
        if not sizes or sizes in tried:
            break
        tried.append(sizes)
        result, strain = trial(sizes)
        point = max(used, 1e-15), float(np.clip(np.nan_to_num(strain, nan=1e3), 0.02, 1e3))
        if strain <= 1:
            best, held = result, point
            if strain >= effort.good_enough:
                break
        else:
            if failed and point[0] < failed[0]:
                growth = float(np.clip(np.log(point[1] / failed[1]) / np.log(point[0] / failed[0]), *GROWTHS))
            failed = point
        del result
        if held and failed:
            (low, low_strain), (high, high_strain) = np.log([held, failed])
            allowed = float(np.exp(low + (high - low) * (np.log(aim) - low_strain) / (high_strain - low_strain)))
        elif held:
            allowed = max(allowed, point[0]) * min(8, (aim / point[1]) ** (1 / GROWTH))
        else:  # the last trial must hold, so it aims lower
            allowed = point[0] * ((aim if remaining > 1 else aim / 1.5) / point[1]) ** (1 / growth)
    return best
