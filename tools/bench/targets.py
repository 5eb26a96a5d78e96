"""The targets that a row is held to."""

from collections.abc import Callable
from typing import NamedTuple

from bench.results import Result, Run

Stored = dict[Run, Result]
# Sums of percentages carry rounding, and a drop of exactly 1 must meet a target of 1.
ROUNDING = 1e-9


class Target(NamedTuple):
    field: str
    text: str
    holds: Callable[[Result, Stored], bool]
    """Raises KeyError where a figure that it needs has not been measured."""


def at_most(field: str, limit: float) -> Target:
    return Target(field, f"≤ {limit:g}", lambda result, _: result[field] <= limit + ROUNDING)


def at_least(field: str, limit: float) -> Target:
    return Target(field, f"≥ {limit:g}", lambda result, _: result[field] >= limit - ROUNDING)


def under(field: str, limit: float) -> Target:
    return Target(field, f"< {limit:g}", lambda result, _: result[field] < limit)


def within(passes: float, seconds: float) -> Target:
    return Target(
        "passes",
        f"≤ {passes:g} + {seconds:g} s",
        lambda result, _: result["seconds"] <= passes * result["pass_seconds"] + seconds,
    )


def same_as(field: str, other: Run, tolerance: float) -> Target:
    return Target(
        field, f"as {other.case}", lambda result, stored: abs(result[field] - stored[other][field]) <= tolerance
    )


def no_more_memory_than(other: Run) -> Target:
    """To within 5%, which is how much the allocator varies."""
    return Target(
        "peak_gb", f"≤ {other.case}", lambda result, stored: result["peak_gb"] <= 1.05 * stored[other]["peak_gb"]
    )


def no_slower_than(other: Run, factor: float) -> Target:
    return Target(
        "seconds", f"≤ {factor:g}×", lambda result, stored: result["seconds"] <= factor * stored[other]["seconds"]
    )


def half_the_drop_of(other: Run) -> Target:
    return Target("drop", "≤ half", lambda result, stored: result["drop"] <= stored[other]["drop"] / 2 + ROUNDING)


def _honest(result: Result, _: Stored) -> bool:
    """The estimate may understate the true drop by a point or a third, whichever is larger."""
    return result["estimate"] is not None and result["drop"] - result["estimate"] <= max(1, result["drop"] / 3)


HONEST = Target("estimate", "", _honest)
SOUND = Target("faults", "", lambda result, _: not result["faults"])
TWICE_THE_MODEL = Target("peak_gb", "≤ 2 × the model", lambda result, _: result["peak_gb"] <= 2 * result["model_gb"])
