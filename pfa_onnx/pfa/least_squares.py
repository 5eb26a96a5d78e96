"""Ridge regression from moments. A ridge is always a share of each input's own variance."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import LinAlgError, cho_solve, cholesky

from pfa_onnx.pfa.moments import Moments

LEAST_RIDGE = 1e-3
MOST_RIDGE = 10.0
QUIET_SHARE = 1e-6  # of the mean variance: inputs quieter than this get no large weights
CAUTION = 1.0  # rows of one sample are not independent, so they count for less
TRACE_VECTORS = 8


@dataclass(frozen=True)
class Fit:
    change: np.ndarray  # to add to the weights, [targets, inputs]
    metric: np.ndarray  # the ridged covariance: what a further change of the weights would cost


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


def ridge_fit(moments: Moments, centred: bool) -> Fit:
    """Predict the targets of `moments` from its other columns.

    The ridge follows the evidence: it is the ratio of what the inputs cannot explain to what they can, over the rows
    per input. Exact twins get almost none, and a wide layer with few rows stays near its old weights.
    """
    covariance, cross = moments.covariance(centred), moments.cross_covariance(centred)
    total, crowding = float(moments.target_variance(centred).sum()), len(covariance) / max(moments.rows, 1)
    scale = deviations(covariance)
    signs = np.random.default_rng(0).choice(np.array([-1, 1], scale.dtype), (TRACE_VECTORS, len(scale))) * scale
    better = min(MOST_RIDGE, max(LEAST_RIDGE, CAUTION * crowding / 2))
    for _ in range(4):
        ridge = better
        change, echoes = np.split(solve(ridged_cholesky(covariance, ridge), np.vstack([cross, signs])), [len(cross)])
        freedom = len(scale) - ridge * float(np.sum(echoes * signs)) / TRACE_VECTORS  # Hutchinson's estimate
        left = max(0.0, total - float(np.sum(change * cross)) - ridge * float(np.sum((change * scale) ** 2)))
        noise = left / max(1 - freedom / max(moments.rows, 1), 0.02)
        better = min(MOST_RIDGE, max(LEAST_RIDGE, CAUTION * crowding * noise / max(total - noise, 0.01 * total, 1e-30)))
        if 0.4 < better / ridge < 2.5:
            break
    return Fit(change, ridged(covariance, ridge))


def wide_fit(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The same change of weights for far more inputs than rows, through the rows' own products."""
    variance = np.mean(inputs**2, axis=0)
    scaled = inputs / (variance + QUIET_SHARE * (variance.mean() or 1))
    return solve(ridged_cholesky(scaled @ inputs.T, 0.1), targets.T) @ scaled
