"""One way to shrink one place in the model, and the error that each size is expected to cause."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from pfa_onnx.recipe import Recipe

UNITS, RANK, BRANCH = "units", "rank", "branch"
Key = tuple[str, str]  # one of those, and the name of the group or layer
Sizes = Mapping[Key, int]  # units kept, a rank, or 0 for a removed branch. Whatever is absent is whole.

SMALLEST_PROBE = 2e-3  # of local error: less says little about the larger sizes
CLOSE_ENOUGH = 1.4  # a ratio of local errors
BEYOND_THE_PROBES = 0.2  # error is taken to grow this much faster than locally, where no probe has been
HOPELESS = 1e3
BRANCHES_COMPOUND = 3.0  # removed together, they lose far more than their probes add up to


@dataclass(frozen=True)
class Move:
    """Steps count from 0, which leaves the place whole."""

    key: Key
    sizes: np.ndarray  # by step. A rank of 0 is a layer that is not factorised
    local: np.ndarray  # by step: the share of variance that the nearest layers lose
    branch: Key | None = None  # whose removal would take this place with it
    probed: dict[int, float] = field(default_factory=dict)  # step -> share of the heads' variance lost
    blamed: dict[int, float] = field(default_factory=dict)  # step -> what a trial lost beyond the probes, from there on

    def step_of(self, sizes: Sizes) -> int:
        return int(np.flatnonzero(self.sizes == sizes[self.key])[0]) if self.key in sizes else 0

    def errors(self) -> np.ndarray:
        """By step."""
        return (
            self._through_probes()
            + np.bincount([*self.blamed, 0], [*self.blamed.values(), 0], len(self.sizes)).cumsum()
        )

    def _through_probes(self) -> np.ndarray:
        """The local error, scaled to pass through the probes."""
        if not self.probed:
            return self.local
        compounding = BRANCHES_COMPOUND if self.key[0] == BRANCH else 1
        steps = sorted(self.probed)
        local = np.log(self.local + 1e-12)
        gains = np.log(np.nan_to_num([self.probed[step] for step in steps], nan=HOPELESS).clip(1e-14, HOPELESS))
        gain = np.interp(local, local[steps], gains - local[steps])
        gain += BEYOND_THE_PROBES * (local - local[steps[-1]]).clip(min=0)
        return compounding * np.maximum.accumulate(self.local * np.exp(gain))

    def step_to_probe(self, chosen: int) -> int | None:
        """The step that would tell most about the `chosen` one, unless a probe has been near it."""
        step = min(max(chosen, int(np.searchsorted(self.local, SMALLEST_PROBE)), 1), len(self.sizes) - 1)
        near = (self.local[step] + 1e-12) / (self.local[list(self.probed)] + 1e-12)
        return None if ((near < CLOSE_ENOUGH) & (near > 1 / CLOSE_ENOUGH)).any() else step


def recipe_of(sizes: Sizes) -> Recipe:
    def of_kind(wanted: str) -> dict[str, int]:
        return {name: int(size) for (kind, name), size in sizes.items() if kind == wanted}

    return Recipe(of_kind(UNITS), of_kind(RANK), tuple(of_kind(BRANCH)))


def sizes_of(recipe: Recipe) -> Sizes:
    by_kind = {UNITS: recipe.units, RANK: recipe.ranks, BRANCH: dict.fromkeys(recipe.removed, 0)}
    return {(kind, name): size for kind, sizes in by_kind.items() for name, size in sizes.items()}
