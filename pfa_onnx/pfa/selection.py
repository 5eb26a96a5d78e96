"""Which filters go first, judged by their correlations: the paper's rule (l1max) and its three variants."""

from collections.abc import Iterator

import numpy as np

TIE = 1e-9


def correlation_order(correlation: np.ndarray, dead: np.ndarray, rule: str) -> np.ndarray:
    """All filters, in the order of their removal. Dead ones come first."""
    living = np.flatnonzero(~dead)
    strength = np.abs(correlation[np.ix_(living, living)]).astype(np.float64)
    sign = 1 if rule.endswith("max") else -1
    removals = (_by_row_sum if rule.startswith("l1") else _by_pair)(strength, sign)
    return np.concatenate([np.flatnonzero(dead), living[list(removals)]])


def _by_row_sum(strength: np.ndarray, sign: int) -> Iterator[int]:
    """The filter with the largest (or smallest) sum. On a tie, the one with the higher single correlation stays."""
    np.fill_diagonal(strength, 0)
    sums = sign * strength.sum(axis=1)
    left = np.ones(len(strength), bool)
    while left.any():
        tied = np.flatnonzero(left & (sums >= sums[left].max() - TIE))
        removed = int(tied[strength[tied][:, left].max(axis=1).argmin()])
        yield removed
        left[removed] = False
        sums -= sign * strength[removed]


def _by_pair(strength: np.ndarray, sign: int) -> Iterator[int]:
    """Of the most (or least) correlated pair, the one whose next correlations go further the same way."""
    score = sign * strength
    np.fill_diagonal(score, -np.inf)
    left = np.ones(len(score), bool)
    partner = score.argmax(axis=1) if len(score) else np.zeros(0, int)
    while left.sum() > 1:
        first = int(np.where(left, score[np.arange(len(score)), partner], -np.inf).argmax())
        removed = max(first, int(partner[first]), key=lambda row: np.sort(score[row])[::-1].round(9).tolist())
        yield removed
        left[removed] = False
        score[:, removed] = -np.inf
        widowed = left & (partner == removed)
        partner[widowed] = score[widowed].argmax(axis=1)
    yield from np.flatnonzero(left).tolist()
