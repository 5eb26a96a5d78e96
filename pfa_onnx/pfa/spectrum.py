"""A layer's spectrum, and the two recipes that turn it into a number of filters."""

import math

import numpy as np
from scipy.linalg import eigvalsh
from scipy.special import entr

ROUNDING = 1e-9  # 0.7 + 0.2 must reach 0.9
WIDEST_IN_FLOAT64 = 512  # beyond, float32 halves the time and still resolves every eigenvalue that counts


def spectrum_type(width: int) -> type[np.floating]:
    return np.float64 if width <= WIDEST_IN_FLOAT64 else np.float32


def spectrum(covariance: np.ndarray) -> np.ndarray:
    """Eigenvalues, descending, scaled to sum to 1. Responses that never vary have all of it in the first."""
    total = float(np.trace(covariance))
    if not total > 0:
        return np.eye(1, len(covariance))[0]
    dtype = spectrum_type(len(covariance))
    values = eigvalsh((covariance / total).astype(dtype, copy=False), overwrite_a=True, check_finite=False, driver="ev")
    values = values[::-1].astype(np.float64).clip(min=0)
    return values / values.sum()


def energy_count(spectrum: np.ndarray, energy: float) -> int:
    """PFA-En: the fewest filters whose eigenvalues add up to `energy`. At 1, all of them."""
    if energy >= 1:
        return len(spectrum)
    return min(len(spectrum), int(np.searchsorted(np.cumsum(spectrum), energy - ROUNDING)) + 1)


def kl_divergence(spectrum: np.ndarray) -> float:
    """From the uniform spectrum, in nats."""
    return math.log(len(spectrum)) - float(entr(spectrum).sum())


def kl_count(spectrum: np.ndarray) -> int:
    """PFA-KL: every filter for a uniform spectrum, one for a single spike."""
    width = len(spectrum)
    if width == 1:
        return 1
    share = 1 - kl_divergence(spectrum) / math.log(width)
    return max(1, math.ceil(share * width - ROUNDING))
