"""Ridge regression from moments. A ridge is always a share of each input's own variance."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import LinAlgError, cho_solve, cholesky

from pfa_onnx.pfa.moments import Moments

LEAST_RIDGE = 1e-3
MOST_RIDGE = 10.0
EXACT, EXACT_RIDGE = 2e-3, 1e-4  # a fit that leaves under this share of its target, as for twins, may do with this
QUIET_SHARE = 1e-6  # of the mean variance: inputs quieter than this get no large weights
TRACE_VECTORS = 8
MOST_RIDGES = 4
# Of a fit's step, other samples bear out some share. At a half, the whole step gains nothing.
BORNE_OUT = (0.5, 0.85)  # the shares at which none of the step is taken, and all of it
WIDE_RIDGE = 0.1
WIDE_QUIET_SHARE = 0.1  # with few rows, many inputs only seem quiet


@dataclass(frozen=True)
class Fit:
    change: np.ndarray  # to add to the weights, [targets, inputs]
    mean: np.ndarray  # of the inputs, then the targets
    metric: np.ndarray | None = None  # the ridged covariance: what a further change of the weights would cost

    def offset(self, change: np.ndarray) -> np.ndarray:
        """What to add to the bias, with this change of the weights."""
        return self.mean[change.shape[1] :] - change @ self.mean[: change.shape[1]].astype(change.dtype)


def deviations(covariance: np.ndarray) -> np.ndarray:
    """Each input's standard deviation, kept away from zero."""
    variance = covariance.diagonal().clip(min=0)
    return np.sqrt(variance + QUIET_SHARE * (variance.mean() or 1))


def ridged(covariance: np.ndarray, ridge: float) -> np.ndarray:
    result = covariance.copy()
    result[np.diag_indices_from(result)] += ridge * deviations(covariance) ** 2
    return result


def shrinkage(inputs: int, rows: int) -> float:
    """The ridge that stops a covariance from too few rows showing redundancy that is not there."""
    return LEAST_RIDGE + min(1.0, (0.5 * inputs / max(rows, 1)) ** 2)


def shrunk(covariance: np.ndarray, rows: int) -> np.ndarray:
    return ridged(covariance, shrinkage(len(covariance), rows) - LEAST_RIDGE)


def ridged_cholesky(covariance: np.ndarray, ridge: float) -> np.ndarray:
    """The upper factor. Where rounding leaves the matrix short of positive, the ridge grows."""
    try:
        return cholesky(ridged(covariance, ridge).T, overwrite_a=True, check_finite=False)
    except LinAlgError:
        if ridge > MOST_RIDGE:
            raise
        return ridged_cholesky(covariance, 10 * ridge)


def solve(upper: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`right` times the inverse of the matrix with this Cholesky factor."""
    return cho_solve((upper, False), right.T, check_finite=False).T


def make_up(weight: np.ndarray, covariance: np.ndarray, rows: int, lost: np.ndarray) -> np.ndarray:
    """`weight` with the `lost` columns (a mask) at zero, and the others standing in for them as well as they can."""
    kept = np.flatnonzero(~lost)
    upper = ridged_cholesky(covariance[kept][:, kept], shrinkage(len(covariance), rows))
    result = np.zeros_like(weight)
    result[:, kept] = weight[:, kept] + solve(upper, weight[:, lost] @ covariance[lost][:, kept])
    return result


class _Check:
    """Tests a fit on rows that it never saw, against no change at all."""

    def __init__(self, fit: Fit, centred: bool) -> None:
        self._change, self._origin = fit.change, (fit.mean * centred).astype(fit.change.dtype)
        self._borne_out = self._claimed = 0.0

    def add(self, rows: np.ndarray, weight: float) -> None:
        inputs, targets = np.split(rows - self._origin, [self._change.shape[1]], axis=1)
        claim = inputs @ self._change.T
        self._borne_out += weight * float(np.vdot(claim, targets))
        self._claimed += weight * float(np.vdot(claim, claim))

    def tempered(self, fit: Fit) -> Fit:
        """The offset goes back with the weights: the old mean around a weaker signal is worse than neither."""
        trust = float(np.interp(self._borne_out / (self._claimed or 1), BORNE_OUT, (0, 1)))
        inputs, targets = np.split(fit.mean, [self._change.shape[1]])
        return Fit(trust * fit.change, np.append(inputs, trust * targets), fit.metric)


class Regression:
    """Predicts the last `targets` columns of the rows from the `inputs` before them. `centred` allows an offset."""

    def __init__(self, inputs: int, targets: int, centred: bool) -> None:
        self._moments, self._centred = Moments(inputs + targets, targets, np.float32), centred
        self._check: _Check | None = None
        self._ridge: float | None = None  # of the last fit, where the next one starts

    def add(self, rows: np.ndarray, weight: float = 1.0) -> None:
        self._moments.add(rows, weight)
        if self._check:
            self._check.add(rows, weight)

    def start_checking(self) -> None:
        """The rows still to come are of other samples. As far as the fit so far fails on them, `fit` changes nothing.

        The rows of one image are alike, so thousands of them can look like ample evidence for what holds in a few.
        """
        self._check = _Check(self.fit(), self._centred)

    def fit(self) -> Fit:
        """The ridge follows the evidence: what the inputs cannot explain over what they can, times inputs per row.

        So exact twins get almost none, and a wide layer with few rows stays near its old weights.
        """
        moments, centred, rows = self._moments, self._centred, max(self._moments.rows, 1)
        covariance, cross = moments.covariance(centred), moments.cross_covariance(centred)
        total, crowding = float(moments.target_variance(centred).sum()), len(covariance) / rows
        scale = deviations(covariance)
        signs = np.random.default_rng(0).choice(np.array([-1, 1], scale.dtype), (TRACE_VECTORS, len(scale))) * scale
        better, least = self._ridge or crowding / 2, LEAST_RIDGE
        for _ in range(MOST_RIDGES):
            ridge = float(np.clip(better, least, MOST_RIDGE))
            solved = solve(ridged_cholesky(covariance, ridge), np.vstack([cross, signs]))
            change, echoes = np.split(solved, [len(cross)])
            freedom = len(scale) - ridge * float(np.sum(echoes * signs)) / TRACE_VECTORS  # Hutchinson's estimate
            left = max(0.0, total - float(np.sum(change * cross)) - ridge * float(np.sum((change * scale) ** 2)))
            noise = left / max(1 - freedom / rows, 0.02)
            better = crowding * noise / max(total - noise, 0.01 * total, 1e-30)
            least = EXACT_RIDGE if noise < EXACT * total and crowding < 0.25 else LEAST_RIDGE
            if 0.4 < np.clip(better, least, MOST_RIDGE) / ridge < 2.5:
                break
        self._ridge = ridge
        fit = Fit(change, moments.mean, ridged(covariance, ridge))
        return self._check.tempered(fit) if self._check else fit


class WideRegression:
    """The same for far more inputs than rows: it keeps the rows, and solves through their products."""

    def __init__(self, inputs: int, targets: int, centred: bool) -> None:
        self._inputs, self._centred = inputs, centred
        self._rows: list[np.ndarray] = []
        self._weights: list[float] = []

    def add(self, rows: np.ndarray, weight: float = 1.0) -> None:
        self._rows.append(rows)
        self._weights += [weight] * len(rows)

    def fit(self) -> Fit:
        rows, weights = np.concatenate(self._rows), np.array(self._weights, np.float32)
        mean = weights @ rows / weights.sum()
        rows -= mean * self._centred
        rows *= np.sqrt(weights)[:, None]
        inputs, targets = np.split(rows, [self._inputs], axis=1)
        variance = np.einsum("ij,ij->j", inputs, inputs)
        scaled = inputs / (variance + WIDE_QUIET_SHARE * (variance.mean() or 1))
        return Fit(solve(ridged_cholesky(scaled @ inputs.T, WIDE_RIDGE), targets.T) @ scaled, mean)
