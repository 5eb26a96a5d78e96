"""Principal filters: one layer as two thinner ones, with the least error on the inputs it really gets.

A weight is [outputs, shifts, window] here. The first factor, [rank, window], runs at every shift, and the second,
[outputs, shifts, rank], mixes the results. For a k×k kernel the window is a column and the shifts go along the row;
a dense layer has one shift.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import eigh
from scipy.sparse.linalg import LinearOperator, cg

from pfa_onnx.pfa.least_squares import ridged_cholesky, solve

STEADYING_RIDGE = 1e-5
ALTERNATIONS = 4
GRADIENT_STEPS = 3


def principal_directions(matrix: np.ndarray, covariance: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The `count` directions in which `matrix`'s outputs vary most, as columns, and the variance along every one."""
    whitened = matrix @ ridged_cholesky(covariance, STEADYING_RIDGE).T
    size = np.abs(whitened).max() or 1
    whitened /= size
    tall = len(whitened) > whitened.shape[1]
    values, vectors = eigh(whitened.T @ whitened if tall else whitened @ whitened.T, check_finite=False, driver="evd")
    vectors = np.ascontiguousarray(vectors[:, ::-1][:, :count])
    if tall:
        vectors = np.linalg.qr(whitened @ vectors)[0]
    return vectors, values[::-1].clip(min=0).astype(np.float64) * float(size) ** 2


def factorize(weight: np.ndarray, metric: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Both factors. `metric` is the positive definite covariance of all shifts × window inputs."""
    outputs, shifts, window = weight.shape
    blocks = metric.reshape(shifts, window, shifts, window)
    one_window = np.einsum("sisj->ij", blocks) / shifts
    directions, _ = principal_directions(weight.reshape(-1, window), one_window, rank)
    first, second = directions.T @ weight.reshape(-1, window), directions.reshape(outputs, shifts, -1)
    if shifts > 1:  # neighbouring windows are correlated, which the directions above know nothing of
        first, second = _alternate(first, weight.reshape(outputs, -1) @ metric, metric, one_window)
    # Share the range evenly between the factors, for the sake of a later quantiser.
    ratio = (np.linalg.norm(second, axis=(0, 1)) + 1e-20) / (np.linalg.norm(first, axis=1) + 1e-20)
    return first * np.sqrt(ratio)[:, None], second / np.sqrt(ratio)


def _alternate(
    first: np.ndarray, goal: np.ndarray, metric: np.ndarray, one_window: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Alternating least squares: the second factor exactly, the first by a few conjugate gradient steps."""
    rank, window = first.shape
    shifts = len(metric) // window
    window_inverse = solve(ridged_cholesky(one_window, STEADYING_RIDGE), np.eye(window, dtype=metric.dtype))

    def spread(factor: np.ndarray) -> np.ndarray:
        """The covariance of the factor's outputs at every shift with all inputs."""
        return (factor @ metric.reshape(shifts, window, -1)).reshape(shifts * rank, -1)

    def best_second(first: np.ndarray, links: np.ndarray) -> np.ndarray:
        inner = (links.reshape(-1, window) @ first.T).reshape(shifts * rank, -1)
        wanted = (goal.reshape(-1, window) @ first.T).reshape(len(goal), -1)
        return solve(ridged_cholesky(inner, STEADYING_RIDGE), wanted)

    def better_first(first: np.ndarray, second: np.ndarray, links: np.ndarray) -> np.ndarray:
        stacked, products = second.reshape(-1, rank), second.T @ second
        by_shift = products.reshape(-1, rank)
        upper = ridged_cholesky(stacked.T @ stacked, STEADYING_RIDGE)
        return first + _conjugate_gradient(
            lambda step: by_shift.T @ spread(step).reshape(-1, window),
            stacked.T @ goal.reshape(-1, window) - by_shift.T @ links.reshape(-1, window),
            lambda residual: solve(upper, (residual @ window_inverse).T).T,
        )

    for _ in range(ALTERNATIONS):
        links = spread(first)
        first = better_first(first, best_second(first, links), links)
    return first, best_second(first, spread(first)).reshape(len(goal), shifts, rank)


def _conjugate_gradient(
    apply: Callable[[np.ndarray], np.ndarray], residual: np.ndarray, precondition: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    shape, size = residual.shape, residual.size

    def operator(function: Callable[[np.ndarray], np.ndarray]) -> LinearOperator:
        return LinearOperator((size, size), lambda flat: function(flat.reshape(shape)).ravel(), dtype=residual.dtype)

    step, _ = cg(operator(apply), residual.ravel(), maxiter=GRADIENT_STEPS, M=operator(precondition))
    return step.reshape(shape) if np.isfinite(step).all() else np.zeros_like(residual)
