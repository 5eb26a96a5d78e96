"""The widths of a pruned model: what a plan decides, a report stores and `--recipe` replays."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Recipe:
    """`units` kept per group (0 removes a residual branch) and the rank of each factorised layer. Absent is whole."""

    units: Mapping[str, int] = field(default_factory=dict)
    ranks: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Costs:
    """Multiply-accumulates per sample, parameters, and bytes on disk."""

    macs: int
    params: int
    bytes: int
