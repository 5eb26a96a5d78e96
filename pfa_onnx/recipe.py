"""The widths of a pruned model: what a plan decides, a report stores and `--recipe` replays."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Recipe:
    """Units kept per group, the rank of each factorised layer, and the last layer of each removed residual branch.

    Whatever is absent stays whole.
    """

    units: Mapping[str, int] = field(default_factory=dict)
    ranks: Mapping[str, int] = field(default_factory=dict)
    removed: tuple[str, ...] = ()


@dataclass(frozen=True)
class Costs:
    """Multiply-accumulates per sample, parameters, and bytes on disk."""

    macs: int
    params: int
    bytes: int
