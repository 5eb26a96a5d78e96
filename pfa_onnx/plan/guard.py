"""The search for the deepest cut whose drop is within the limit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pfa_onnx.plan.move import Sizes

GROWTH = 0.85  # the drop grows as about this power of the expected error
GROWTHS = (0.35, 1.0)  # the least and the most that two failed trials may make of that
SURPRISE = 1.5  # a drop this many times the expected one comes from a move that its probes misjudged


@dataclass(frozen=True)
class Effort:
    """How near the guard tries to come to the limit, in shares of it."""

    trials: int
    aim: float  # below 1, as a trial just over the limit is wasted
    good_enough: float


class _Point(NamedTuple):
    sizes: Sizes
    allowed: float
    used: float
    strain: float


def guard[T](
    plan: Callable[[float], tuple[Sizes, float]],
    trial: Callable[[Sizes], tuple[T, float]],
    allowed: float,
    effort: Effort,
    blame: Callable[[Sizes, Sizes, float], None] | None = None,
) -> T | None:
    """The result of the deepest trial that holds, or None.

    `plan` gives the sizes for an `allowed` error, and how much of it they use. `trial` gives a result and its strain:
    the drop as a share of the limit. `blame` is told of an error that the plan did not expect between two sizes.
    """
    best: T | None = None
    held: _Point | None = None
    failed: _Point | None = None
    tried: list[Sizes] = []
    growth, aim = GROWTH, effort.aim
    for remaining in reversed(range(effort.trials)):
        sizes, used = plan(allowed)
        if not sizes or sizes in tried:
            break
        tried.append(sizes)
        result, strain = trial(sizes)
        point = _Point(sizes, allowed, max(used, 1e-15), float(np.clip(np.nan_to_num(strain, nan=1e3), 0.02, 1e3)))
        if strain <= 1:
            best, held = result, point
            if strain >= effort.good_enough:
                break
        elif blame and held and remaining > 1 and (shown := held.used * point.strain / held.strain) > SURPRISE * used:
            blame(held.sizes, sizes, shown - used)  # halving would only creep up to that move, so go round it
            failed, blame = None, None
        else:
            if failed and point.used < failed.used:
                growth = float(
                    np.clip(np.log(point.strain / failed.strain) / np.log(point.used / failed.used), *GROWTHS)
                )
            failed = point
        del result
        if held and failed:
            share = np.log(aim / held.strain) / np.log(failed.strain / held.strain)
            allowed = float(held.used * (failed.used / held.used) ** share)
        elif held:
            allowed = max(held.allowed, held.used) * min(8, (aim / held.strain) ** (1 / GROWTH))
        else:  # the last trial must hold, so it aims lower
            allowed = point.used * ((aim if remaining > 1 else aim / 1.5) / point.strain) ** (1 / growth)
    return best
