"""A graph's costs, as terms that follow the moves."""

from collections.abc import Mapping
from math import prod

import numpy as np

from pfa_onnx.graph import Charge, Graph, Layer, charges
from pfa_onnx.plan import BRANCH, UNITS, Axis, CostModel, Key, LayerTerm, Target, Term
from pfa_onnx.recipe import Costs
from pfa_onnx.subject import Subject


def real_costs(graph: Graph, traced_samples: int) -> Costs:
    found = charges(graph, traced_samples)
    return Costs(round(sum(each.macs for each in found)), round(sum(each.params for each in found)), graph.model.size)


def cost_model(subject: Subject, branches: Mapping[str, list[str]], target: Target) -> CostModel:
    branch_of = {node: (BRANCH, name) for name, nodes in branches.items() for node in nodes}
    weights = {name: np.zeros(5) for name in subject.layers}
    others: dict[tuple[tuple[Axis, ...], Key | None], np.ndarray] = {}  # those that change alike are one term
    for charge in subject.charges:
        if charge.is_weight and charge.node in weights:
            weights[charge.node] += _amounts(charge)
        else:
            axes = tuple(axis for tensor, index in charge.axes if (axis := _axis(subject, tensor, index)).shares)
            alike = (axes, branch_of.get(charge.node))
            others[alike] = others.get(alike, 0) + _amounts(charge)
    terms = [Term("", amounts, axes, branch) for (axes, branch), amounts in others.items()]
    terms += [_layer_term(subject, subject.layers[name], each, branch_of.get(name)) for name, each in weights.items()]
    return CostModel(terms, target)


def _amounts(charge: Charge) -> np.ndarray:
    return np.array([charge.macs, charge.params, charge.bytes, charge.macs, charge.macs], float)


def _axis(subject: Subject, tensor: str, index: int) -> Axis:
    along = subject.channels.along(tensor, index)
    shares = tuple(((UNITS, key), subject.groups[key].size, each) for key, each in along.items())
    return Axis(subject.graph.tensors[tensor].shape[index], shares)


def _layer_term(subject: Subject, layer: Layer, whole: np.ndarray, branch: Key | None) -> LayerTerm:
    name, after = layer.name, subject.rows_per_sample(layer)
    read = tuple(((UNITS, g.key), g.size, g.reads[name].shape[1]) for g in subject.groups_read[name])
    written = tuple(((UNITS, g.key), g.size, g.writes[name].shape[1]) for g in subject.groups_written[name])
    outputs = Axis(layer.out_channels, written)
    between = after
    if layer.factorizable and layer.output and prod(layer.kernel[1:]) > 1:
        # The first factor strides only along the first axis, unless the second has no kernel along another.
        sides = zip(*(subject.graph.tensors[tensor].shape[3:] for tensor in (layer.input, layer.output)))
        between *= prod(wide / narrow for (wide, narrow), size in zip(sides, layer.kernel[1:]) if size > 1)
    return LayerTerm(
        name,
        whole,
        (outputs if layer.depthwise else Axis(layer.in_channels, read), outputs),
        branch,
        groups=0 if layer.depthwise else layer.groups,
        convolution=bool(layer.kernel),
        taps=(prod(layer.kernel[:1]), prod(layer.kernel[1:])),
        positions=(subject.positions(layer.input, layer.in_channels), between, after),
        new_bias=layer.adds_bias,
    )
