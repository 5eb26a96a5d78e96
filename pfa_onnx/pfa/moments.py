"""Means and covariances of rows that arrive a few at a time."""

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import get_blas_funcs

ROWS_PER_UPDATE = 1024  # fewer, and reading the accumulator costs more than the arithmetic
DEAD_SHARE = 1e-8


class Moments:
    """Streaming moments of `width` columns. The last `targets` of them are only related to the others.

    Each update is centred on its own mean, and one further row holds the step between the means (Chan's method). So
    neither a large mean nor a change of scale costs precision.
    """

    def __init__(self, width: int, targets: int = 0, dtype: DTypeLike = np.float64) -> None:
        self.rows = 0
        self._inputs = width - targets
        self._weight = 0.0
        self._mean = np.zeros(width)
        self._scatter = np.zeros((self._inputs, self._inputs), dtype, order="F")
        self._cross = np.zeros((targets, self._inputs), dtype)
        self._target_squares = np.zeros(targets)
        self._pending: list[tuple[np.ndarray, float]] = []
        self._pending_rows = 0

    def add(self, rows: np.ndarray, weight: float = 1.0) -> None:
        self._pending.append((rows, weight))
        self.rows += len(rows)
        self._pending_rows += len(rows)
        if self._pending_rows >= ROWS_PER_UPDATE:
            self._update()

    def _update(self) -> None:
        pending, count = self._pending, self._pending_rows
        self._pending, self._pending_rows = [], 0
        if not count:
            return
        added = sum(weight * len(rows) for rows, weight in pending)
        total = np.sum([weight * rows.sum(axis=0, dtype=np.float64) for rows, weight in pending], axis=0)
        centre, split, dtype = total / added, self._inputs, self._scatter.dtype
        x, y = np.empty((count + 1, split), dtype), np.empty((count + 1, len(self._cross)), dtype)
        between = (centre - self._mean) * np.sqrt(added * self._weight / (added + self._weight))
        for centred, columns in ((x, slice(split)), (y, slice(split, None))):
            start, origin, centred[-1] = 0, centre[columns].astype(dtype), between[columns]
            for rows, weight in pending:
                part = np.subtract(rows[:, columns], origin, out=centred[start : start + len(rows)])
                if weight != 1:
                    part *= weight**0.5
                start += len(rows)
        self._weight += added
        self._mean += (centre - self._mean) * (added / self._weight)
        syrk = get_blas_funcs("syrk", (x,))
        self._scatter = syrk(1.0, x.T, beta=1.0, c=self._scatter, overwrite_c=True)
        if y.size:
            self._cross += y.T @ x
            self._target_squares += np.einsum("ij,ij->j", y, y)

    @property
    def mean(self) -> np.ndarray:
        self._update()
        return self._mean.copy()

    def covariance(self, centred: bool = True) -> np.ndarray:
        """Of the columns that are not targets. Not `centred`, it is their mean product, for a fit with no bias."""
        self._update()
        return self._about_zero(mirrored(self._scatter / (self._weight or 1)), slice(self._inputs), centred)

    def cross_covariance(self, centred: bool = True) -> np.ndarray:
        """Targets by the other columns."""
        self._update()
        return self._about_zero(self._cross / (self._weight or 1), slice(self._inputs, None), centred)

    def target_variance(self, centred: bool = True) -> np.ndarray:
        mean = self.mean[self._inputs :]
        return self._target_squares / (self._weight or 1) + (0 if centred else mean**2)

    def _about_zero(self, products: np.ndarray, rows: slice, centred: bool) -> np.ndarray:
        if not centred:
            mean = self._mean.astype(products.dtype)
            products += np.outer(mean[rows], mean[: self._inputs])
        return products


def mirrored(upper: np.ndarray, tile: int = 256) -> np.ndarray:
    """Fill in place the lower triangle that BLAS and LAPACK leave out, in tiles that stay in the cache."""
    for start in range(0, len(upper), tile):
        stop = start + tile
        corner = np.triu(upper[start:stop, start:stop])
        upper[start:stop, start:stop] = corner + np.triu(corner, 1).T
        upper[stop:, start:stop] = upper[start:stop, stop:].T
    return upper.T if upper.flags.f_contiguous else upper


def dead_filters(covariance: np.ndarray) -> np.ndarray:
    """Which filters hardly vary."""
    variance = covariance.diagonal()
    return variance <= DEAD_SHARE * variance.max()


def correlation(covariance: np.ndarray) -> np.ndarray:
    """Pearson correlation. A dead filter is correlated with nothing but itself."""
    deviation = np.sqrt(np.where(dead_filters(covariance), np.inf, covariance.diagonal()))
    result = covariance / deviation / deviation[:, None]
    np.fill_diagonal(result, 1)
    return result
