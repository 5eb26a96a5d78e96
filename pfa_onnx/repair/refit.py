"""The repair walk: in graph order, each changed layer is solved to give the original's output from what it now gets."""

from collections.abc import Callable, Sequence

import numpy as np

from pfa_onnx.graph import Layer, Weights
from pfa_onnx.repair.cut import Cut
from pfa_onnx.repair.layer import LayerRepair
from pfa_onnx.samples import Batch
from pfa_onnx.shelf import Shelf
from pfa_onnx.subject import Subject, batches_holding, interleaved
from pfa_onnx.walk import Swaps, Walk

FEWEST_SAMPLES = 192


def refit(
    subject: Subject,
    sets: Sequence[Sequence[Batch]],
    cut: Cut,
    rows_per_input: float,
    fallback: Callable[[Layer], Weights] | None = None,
) -> Swaps:
    """New, uncut weights for every layer that the cut changes. `sets` holds the samples under each scaling.

    A layer whose fit fails on samples that it did not see gets its `fallback` instead, if there is one.
    """
    batches = interleaved(sets)
    swaps, shelf = dict(cut.silenced), Shelf(subject.memory // 8)
    original, repaired = Walk(subject.stages, batches), Walk(subject.stages, batches, swaps)
    count = 0
    changed = {stage: layer for stage, layer in subject.stages.layers.items() if cut.changes(subject, layer)}
    for stage, layer in subject.progress(changed.items(), "Repairing"):
        wanted = _rows_wanted(layer.patch_width // layer.groups, rows_per_input)
        samples = max(FEWEST_SAMPLES, 4 * wanted / subject.rows_per_sample(layer))
        # Two walks. As the maps shrink, more samples fit, and they catch up through the repaired layers.
        count = max(count, batches_holding(batches, min(samples, subject.samples_that_fit(stage, subject.memory / 4))))
        original.advance(stage, count)
        repaired.advance(stage, count)
        repair = LayerRepair(subject, layer, cut, batches[:count], wanted)
        swaps[layer.name] = _shelved(repair.solve(original, repaired, len(sets) > 1, fallback), shelf)
    return swaps


def _rows_wanted(inputs: int, rows_per_input: float) -> float:
    """A fit costs rows × inputs², so the widest layers get fewer rows for each input."""
    return float(np.clip(rows_per_input * inputs, 256 * rows_per_input, max(1024 * rows_per_input, 4 * inputs)))


def _shelved(weights: Weights, shelf: Shelf) -> Callable[[], Weights]:
    weight, bias, factors = shelf.put(weights.weight), weights.bias, [shelf.put(each) for each in weights.factors or ()]
    return lambda: Weights(weight(), bias, (factors[0](), factors[1]()) if factors else None)
