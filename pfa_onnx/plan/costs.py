"""What a model would cost at any sizes. One size may be an array, which prices all its candidates at once."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pfa_onnx.plan import targets
from pfa_onnx.plan.move import RANK, Key
from pfa_onnx.plan.targets import Target

MACS, PARAMS, BYTES, TIME, PADDED_MACS = range(5)
Candidates = Mapping[Key, Any]


@dataclass(frozen=True)
class Axis:
    length: int
    shares: tuple[tuple[Key, int, int], ...] = ()  # of each group on it: key, units when whole, entries per unit

    def at(self, sizes: Candidates) -> Any:
        return self.length - sum(each * (units - sizes.get(key, units)) for key, units, each in self.shares)


@dataclass(frozen=True)
class Term:
    """A cost in proportion to the lengths of some axes."""

    node: str
    whole: np.ndarray  # by measure
    axes: tuple[Axis, ...]
    branch: Key | None

    @property
    def keys(self) -> list[Key]:
        """Of the moves that change it."""
        return [key for axis in self.axes for key, _, _ in axis.shares] + ([self.branch] if self.branch else [])

    def at(self, sizes: Candidates, target: Target) -> np.ndarray:
        share = self._present(sizes)
        for axis in self.axes:
            share = share * axis.at(sizes) / axis.length
        return np.multiply.outer(share, self.whole)

    def _present(self, sizes: Candidates) -> Any:
        return 1 if self.branch is None else sizes.get(self.branch, 1)


@dataclass(frozen=True)
class LayerTerm(Term):
    """A layer's weight. Its axes are its inputs and its outputs."""

    groups: int  # 0 for a depthwise layer, whose groups follow its width
    convolution: bool
    taps: tuple[int, int]  # of the kernel, as two factors would share them
    positions: tuple[float, float, float]  # per sample: of the input, between two factors, and of the output
    new_bias: bool  # a repair gives it one
    pace: float = 1  # measured time over the rules' time

    @property
    def keys(self) -> list[Key]:
        return [*super().keys, (RANK, self.node)]

    def at(self, sizes: Candidates, target: Target) -> np.ndarray:
        inputs, outputs, rank = self.axes[0].at(sizes), self.axes[1].at(sizes), sizes.get((RANK, self.node), 0)
        taps, (before, between, after) = self.taps[0] * self.taps[1], self.positions
        work = self._work(target, inputs, outputs, taps, before, after)
        if np.any(rank):
            first = self._work(target, inputs, rank, self.taps[0], before, between)
            second = self._work(target, rank, outputs, self.taps[1], between, after)
            work = tuple(np.where(rank > 0, one + two, plain) for one, two, plain in zip(first, second, work))
        macs, weights, time, padded = work
        all_weights = taps * self.axes[1].length * (self.axes[0].length / self.groups if self.groups else 1)
        bias = outputs * self.new_bias * ((inputs < self.axes[0].length) | (rank > 0))
        per_mac, stored = self.whole[MACS] / (all_weights * after), self.whole[[PARAMS, BYTES]] / all_weights
        amounts = (macs * per_mac, weights * stored[0] + bias, weights * stored[1] + 4 * bias, time * self.pace)
        present = self._present(sizes)
        return np.stack(np.broadcast_arrays(*(amount * present for amount in (*amounts, padded * per_mac))), axis=-1)

    def _work(
        self, target: Target, inputs: Any, outputs: Any, taps: int, before: float, after: float
    ) -> tuple[Any, ...]:
        """MACs, weights, time and padded MACs of one plain layer."""
        if self.groups:
            inputs, outputs, groups = inputs / self.groups, outputs / self.groups, self.groups
            first_layer = self.axes[0].length < target.block and not self.axes[0].shares
            padded_inputs = inputs if first_layer or not self.convolution or groups > 1 else target.padded(inputs)
            weights = groups * taps * inputs * outputs
            padded = after * groups * taps * padded_inputs * target.padded(outputs)
            arithmetic, moved = padded, groups * (before * padded_inputs + after * target.padded(outputs))
        else:
            weights, padded = taps * outputs, after * taps * target.padded(outputs)
            arithmetic, moved = padded * targets.PER_DEPTHWISE_MAC, (before + after) * target.padded(outputs)
        if self.convolution and self.axes[0].length % (4 * max(1, self.groups)) == 0 and self.axes[0].length >= 16:
            arithmetic = arithmetic * np.where(inputs % 4, targets.MISALIGNED, 1)
        time = targets.PER_LAYER + arithmetic + targets.PER_ACTIVATION * moved + targets.PER_WEIGHT * weights
        return after * weights, weights, time, padded


class CostModel:
    def __init__(self, terms: Sequence[Term], target: Target) -> None:
        self.terms, self.target = terms, target
        self._touched: dict[Key, list[Term]] = {}
        for term in terms:
            for key in dict.fromkeys(term.keys):
                self._touched.setdefault(key, []).append(term)
        self.whole = self.total({})

    def total(self, sizes: Candidates, terms: Iterable[Term] | None = None) -> np.ndarray:
        """By measure."""
        return sum((term.at(sizes, self.target) for term in (self.terms if terms is None else terms)), np.zeros(5))

    def touched_by(self, key: Key, sizes: Candidates) -> np.ndarray:
        """The part of the total that this move can change."""
        return self.total(sizes, self._touched.get(key, ()))

    def untouched_by(self, keys: Iterable[Key]) -> np.ndarray:
        moved = set(keys)
        return self.total({}, (term for term in self.terms if moved.isdisjoint(term.keys)))
