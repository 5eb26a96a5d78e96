"""One layer's repair. The unknown is the change of its weights, so that the ridge pulls towards the old ones."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pfa_onnx import pfa
from pfa_onnx.graph import Layer, Weights, read_weights
from pfa_onnx.limits import MOST_LAYER_INPUTS
from pfa_onnx.observe import evenly_loud, fitting_rows, kernel_blocks
from pfa_onnx.repair.cut import Cut
from pfa_onnx.samples import Batch
from pfa_onnx.subject import Subject
from pfa_onnx.walk import Walk

WIDEST_PLAIN_FIT = 8192  # a wider layer with few rows is solved through its rows' products
MOST_ROWS_OF_A_WIDE_FIT = 4096
ENTRIES_AT_ONCE = 2**24
SAMPLES_PER_INPUT = 2  # a fit on fewer can be checked on the last quarter of them


@dataclass(frozen=True)
class _Part:
    """What stays of one group of a grouped Conv, or of a whole layer."""

    patch: slice  # its share of a patch
    window: np.ndarray  # a mask: the columns of a window that stay
    columns: np.ndarray  # of the flattened weight, by shift and then window
    filters: np.ndarray


class LayerRepair:
    def __init__(self, subject: Subject, layer: Layer, cut: Cut, batches: Sequence[Batch], wanted: float) -> None:
        """To be solved on about `wanted` rows of the `batches`."""
        self._subject, self._layer, self._batches = subject, layer, batches
        self._rank, self._emphasis = cut.ranks.get(layer.name), cut.emphasis.get(layer.name)
        self._old = read_weights(subject.graph, layer)
        self._flat = self._old.weight.reshape(layer.out_channels, -1)
        lost_inputs, lost_outputs = subject.lost_inputs(layer, cut.units), subject.lost_outputs(layer, cut.units)
        self._parts, self._present = [], np.zeros(layer.patch_width, np.float32)
        for block in kernel_blocks(layer):
            window, patch = ~lost_inputs[block.channels], slice(block.offset, block.offset + block.columns.size)
            filters = np.arange(layer.out_channels)[block.outputs][~lost_outputs[block.outputs]]
            self._parts.append(_Part(patch, window, block.columns[:, window].ravel(), filters))
            self._present[patch][self._parts[-1].columns] = 1
        samples, inputs = sum(batch.count for batch in batches), len(self._parts[0].columns)
        available = samples * subject.rows_per_sample(layer)
        self._wide = inputs > WIDEST_PLAIN_FIT and not self._rank and (available < inputs or inputs > MOST_LAYER_INPUTS)
        doubtful = not self._wide and samples < SAMPLES_PER_INPUT * inputs and len(batches) >= 4
        self._first_check = len(batches) - len(batches) // 4 if doubtful else None
        self._wanted = min(wanted, available, MOST_ROWS_OF_A_WIDE_FIT if self._wide else np.inf)
        self._per_sample = np.inf if self._wanted == available else self._wanted / samples

    def _rows(self, original: Walk, repaired: Walk) -> Iterator[list[np.ndarray]]:
        """For each batch and part: the inputs that stay, beside what the old weights now miss of the old output."""
        subject, layer, batches = self._subject, self._layer, self._batches
        weights = [self._flat[part.filters].T for part in self._parts]

        def gather(index: int) -> list[np.ndarray]:
            before, now, batch = original.state(index), repaired.state(index), batches[index]
            # Rows that the model itself counts or sorts no longer pair up with the original's.
            if layer.input in subject.reordered or before[layer.input].shape != now[layer.input].shape:
                now = before
            seed = (subject.seed, index, subject.stages.of_layer[layer.name])
            chosen = fitting_rows(subject, layer, batch, now[layer.input], self._per_sample, seed)
            missed, given = layer.patches(before[layer.input], chosen), layer.patches(now[layer.input], chosen)
            owed = np.zeros((1, layer.out_channels), np.float32)
            if layer.skip and layer.skip in now and before[layer.skip].shape == now[layer.skip].shape:
                # Aim at the sum: make up for what the other operand of the Add has lost, too.
                owed = layer.rows_of(before[layer.skip], chosen) - layer.rows_of(now[layer.skip], chosen)
            given *= self._present
            missed -= given
            found = []
            for part, weight in zip(self._parts, weights):
                targets = missed[:, part.patch] @ weight + owed[:, part.filters]
                found.append(np.hstack([given[:, part.patch].take(part.columns, axis=1), targets]))
            return found

        # In turns, so that the caller's own algebra has all the threads, and few rows wait in memory.
        turn = max(subject.runtime.workers, int(len(batches) * ENTRIES_AT_ONCE / (self._wanted * layer.patch_width)))
        for start in range(0, len(batches), turn):
            yield from list(subject.runtime.compute(gather, range(len(batches))[start : start + turn]))

    def solve(
        self, original: Walk, repaired: Walk, balance: bool, fallback: Callable[[Layer], Weights] | None
    ) -> Weights:
        """With `balance`, quiet batches count as much as loud ones."""
        layer = self._layer
        regressions = [
            (pfa.WideRegression if self._wide else pfa.Regression)(len(part.columns), len(part.filters), layer.has_bias)
            for part in self._parts
        ]
        for index, batch in enumerate(self._rows(original, repaired)):
            if fallback and index == self._first_check:
                self._start_checks(regressions, fallback(layer))
            for regression, new in zip(regressions, batch):
                regression.add(new, evenly_loud(new) if balance else 1)
        weight, bias = np.zeros(self._flat.shape, np.float32), self._old.bias.copy()
        for part, regression in zip(self._parts, regressions):
            fit, old = regression.fit(), self._flat[part.filters][:, part.columns]
            new = old + fit.change
            if self._rank:
                first, second, new = self._factors(part, new, fit)
            bias[part.filters] += layer.has_bias * fit.offset(new - old)
            weight[np.ix_(part.filters, part.columns)] = new
        if self._rank:
            return Weights.of_factors(layer, first, second, bias)
        return Weights(weight.reshape(self._old.weight.shape), bias)

    def _start_checks(self, regressions: Sequence[pfa.Regression | pfa.WideRegression], safe: Weights) -> None:
        change, offset = safe.weight.reshape(self._flat.shape) - self._flat, safe.bias - self._old.bias
        for part, regression in zip(self._parts, regressions):
            assert isinstance(regression, pfa.Regression)
            regression.check_against(change[part.filters][:, part.columns], offset[part.filters])

    def _factors(self, part: _Part, weight: np.ndarray, fit: pfa.Fit) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Both factors at their uncut sizes, and their product on what stays."""
        assert self._rank and self._emphasis is not None and fit.metric is not None
        emphasis = self._emphasis[part.filters, None, None]
        by_shift = weight.reshape(len(weight), -1, np.count_nonzero(part.window))
        first, second = pfa.factorize(by_shift * emphasis, fit.metric, self._rank)
        second = second / emphasis
        uncut_first = np.zeros((self._rank, len(part.window)), np.float32)
        uncut_second = np.zeros((self._layer.out_channels, second.shape[1], self._rank), np.float32)
        uncut_first[: len(first), part.window], uncut_second[part.filters, :, : len(first)] = first, second
        return uncut_first, uncut_second, (second.reshape(-1, len(first)) @ first).reshape(weight.shape)
