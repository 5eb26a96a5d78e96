"""From a cut and its weights to a model."""

from functools import partial
from math import prod

import numpy as np

from pfa_onnx.graph import Edit, Layer, Model, Weights, read_weights, remove_branch, write_factors, write_weights
from pfa_onnx.repair.cut import Cut
from pfa_onnx.subject import Subject
from pfa_onnx.walk import Swaps


def build(subject: Subject, cut: Cut, swaps: Swaps) -> Model:
    """Layers that are not in `swaps` keep their own weights, less the slices that go."""
    edit = Edit(subject.graph)
    for name, weights in swaps.items():
        if name not in cut.gone:
            write_weights(edit, subject.layers[name], weights())
    kept = {key: np.delete(np.arange(subject.groups[key].size), units) for key, units in cut.units.items()}
    subject.channels.cut(edit, kept)
    for name in (*cut.ranks, *cut.silenced):
        layer = subject.layers[name]
        outputs = np.flatnonzero(~subject.lost_outputs(layer, cut.units))
        if name in cut.silenced:
            bias = cut.silenced[name]().bias[outputs]
            remove_branch(edit, layer, bias if bias.any() else None)
        else:
            write_factors(edit, layer, swaps[name](), np.flatnonzero(~subject.lost_inputs(layer, cut.units)), outputs)
    return edit.finish()


def draft(subject: Subject, cut: Cut) -> Model:
    """A model with the shapes that the repaired one will have, to be counted or timed."""

    def stand_in(layer: Layer) -> Weights:
        weights = read_weights(subject.graph, layer)
        nudge = np.float32(1 + subject.stages.of_layer[layer.name] / 64)  # equal copies would be stored once
        bias = weights.bias + nudge * layer.has_bias
        if not (rank := cut.ranks.get(layer.name)):
            return Weights(weights.weight * nudge, bias)
        first = np.eye(rank, prod(layer.kernel[:1]) * layer.in_channels, dtype=np.float32)
        second = np.eye(layer.out_channels * prod(layer.kernel[1:]), rank, dtype=np.float32)
        return Weights.of_factors(layer, first * nudge, second * nudge, bias)

    changed = [layer for layer in subject.layers.values() if cut.changes(subject, layer)]
    return build(subject, cut, {layer.name: partial(stand_in, layer) for layer in changed})
