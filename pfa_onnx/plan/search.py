"""The searches for a budget that a real file must meet."""

from collections.abc import Callable

import numpy as np

from pfa_onnx.plan.move import Sizes

HALVINGS = 40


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
