"""One way in which a model can be worse than the original, and how sure the samples make that figure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

# The guard keeps the best of up to five trials on the same samples. With a chance of 2% that a trial's bound is too
# low, the chance that any is stays within 10%.
CONFIDENCE = 0.98


@dataclass(frozen=True)
class Loss:
    """Its points are 100 × sum(lost) / sum(out_of). Both have one entry for each of `sample`."""

    measure: str  # what the points are, in words
    worst: str  # the output, and the class or column of it that lost most
    sample: np.ndarray
    lost: np.ndarray
    out_of: np.ndarray

    @property
    def points(self) -> float:
        return 100 * float(self.lost.sum() / (self.out_of.sum() or 1))

    def interval(self, scenes: np.ndarray) -> tuple[float, float]:
        """Over the choice of samples. Near-duplicates are not independent, so the spread is taken between scenes."""
        scene = np.unique(scenes[self.sample], return_inverse=True)[1]
        lost, out_of = np.bincount(scene, self.lost), np.bincount(scene, self.out_of)
        count, points = len(lost), self.points
        if not lost.any():
            return 0, 0
        if count < 2:
            return min(points, 0), max(points, 100)
        spread = np.linalg.norm(100 * lost - points * out_of) / (out_of.sum() or 1) * math.sqrt(count / (count - 1))
        reach = float(stdtrit(count - 1, CONFIDENCE) * spread)
        if reach >= points or (lost < 0).all():
            return (points - reach if (lost < 0).any() else 0), points + 1.5 * reach
        # A few samples hold most of a loss, so a small set more often understates it: the bound leans upwards.
        return points - reach, points + reach * (1 + reach / points / 2)


def pooled(losses: Sequence[Loss]) -> Loss:
    sample, lost, out_of = map(np.concatenate, zip(*((loss.sample, loss.lost, loss.out_of) for loss in losses)))
    return replace(max(losses, key=lambda loss: loss.lost.sum()), sample=sample, lost=lost, out_of=out_of)


def worst_class(output: str, classes: np.ndarray, lost: np.ndarray) -> str:
    """`classes` and `lost` have an entry for each row, and the rows are already weighted by class."""
    return f"class {np.bincount(classes, lost).argmax()} of {output}" if lost.any() else output
