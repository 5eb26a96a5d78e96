"""Which units go first, judged by how well their readers can make up for them (optimal brain surgeon)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import get_lapack_funcs

from pfa_onnx.pfa.least_squares import deviations, ridged_cholesky, shrinkage
from pfa_onnx.pfa.moments import mirrored

SHORTLIST_COLUMNS = 128
ROUNDS = 24


@dataclass(frozen=True)
class Reader:
    weight: np.ndarray  # [outputs, inputs], scaled so that squared errors of different readers add up
    covariance: np.ndarray  # of its inputs
    rows: int  # behind the covariance
    columns: np.ndarray  # [units, k]: the inputs that each unit gives it


@dataclass(frozen=True)
class _Patient:
    """A reader's view of the units still there: `k` adjacent columns each, on inputs of unit variance."""

    weight: np.ndarray  # transposed, [columns, outputs]
    inverse: np.ndarray
    k: int

    @classmethod
    def of(cls, reader: Reader) -> _Patient:
        scale = deviations(reader.covariance)
        upper = ridged_cholesky(reader.covariance, shrinkage(len(scale), reader.rows)) / scale
        inverse = mirrored(get_lapack_funcs("potri", (upper,))(upper, overwrite_c=True)[0])
        columns = reader.columns.ravel()
        return cls((reader.weight * scale).T[columns], inverse[columns][:, columns], reader.columns.shape[1])

    def _columns(self, units: np.ndarray) -> np.ndarray:
        return (units[:, None] * self.k + np.arange(self.k)).ravel()

    def errors(self) -> np.ndarray:
        """What removing each unit alone would add."""
        if self.k == 1:
            return np.einsum("ij,ij->i", self.weight, self.weight) / self.inverse.diagonal()
        units = len(self.inverse) // self.k
        blocks = np.einsum("uiuj->uij", self.inverse.reshape(units, self.k, units, self.k))
        weight = self.weight.reshape(units, self.k, -1)
        return np.einsum("uij,uij->u", np.linalg.inv(blocks), weight @ weight.transpose(0, 2, 1))

    def only(self, units: np.ndarray) -> _Patient:
        """The same choice among fewer units, with as few outputs as give the same errors."""
        columns = self._columns(units)
        weight = self.weight[columns]
        if weight.shape[1] > 2 * len(weight):
            weight = np.asarray(np.linalg.qr(weight.T, mode="r")).T
        return _Patient(weight, self.inverse[columns][:, columns], self.k)

    def without(self, gone: np.ndarray, left: np.ndarray) -> _Patient:
        lost, kept = self._columns(gone), self._columns(left)
        rows = self.inverse[kept]
        link = rows[:, lost]
        stand_in = link @ np.linalg.inv(self.inverse[lost][:, lost])
        inverse = rows.take(kept, axis=1)
        inverse -= np.dot(stand_in, link.T)
        return _Patient(self.weight[kept] - np.dot(stand_in, self.weight[lost]), inverse, self.k)


def removal_order(
    readers: Sequence[Reader], count: int, given: np.ndarray | None = None, first: Sequence[int] | np.ndarray = ()
) -> tuple[np.ndarray, np.ndarray]:
    """The first `count` units to remove, and the readers' squared error after each. A `given` order is only priced.

    Those in `first` go before all others: with few rows, the ridge hides that an exact twin costs nothing.
    Each round takes a shortlist of cheap units, removes half of it one at a time (twins are both cheap, until one has
    gone), and then updates the full matrices once.
    """
    patients = [_Patient.of(reader) for reader in readers]
    units = np.arange(len(readers[0].columns))
    turn, later = None if given is None else np.argsort(given), ~np.isin(units, first)
    per_round = max(1, SHORTLIST_COLUMNS // 2 // max(patient.k for patient in patients))
    per_round = min(max(per_round, len(units) // (ROUNDS * 4)), max(1, len(units) // 8))
    order: list[int] = []
    errors: list[float] = []
    while len(order) < count:
        ranking = np.sum([patient.errors() for patient in patients], axis=0) if turn is None else turn[units]
        shortlist = np.lexsort((ranking, later[units]))[: 2 * per_round]
        few = [patient.only(shortlist) for patient in patients]
        gone = []
        for _ in range(min(per_round, count - len(order))):
            cost = np.sum([patient.errors() for patient in few], axis=0)
            best = int(cost.argmin()) if turn is None and later[units[shortlist[0]]] else 0
            gone.append(shortlist[best])
            order.append(int(units[shortlist[best]]))
            errors.append(max(0.0, float(cost[best])))
            rest = np.delete(np.arange(len(shortlist)), best)
            few, shortlist = [patient.without(np.array([best]), rest) for patient in few], shortlist[rest]
        if len(order) < count:
            left = np.delete(np.arange(len(units)), gone)
            patients, units = [patient.without(np.array(gone), left) for patient in patients], units[left]
    return np.array(order, int), np.cumsum(errors)
