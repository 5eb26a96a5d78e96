"""Fewer filters: the order in which a group's units go."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from pfa_onnx import pfa
from pfa_onnx.channels import Group
from pfa_onnx.graph import Layer, Weights, read_weights
from pfa_onnx.observe import Block, Inputs, Observation
from pfa_onnx.subject import Subject

TWINS = 1 - 1e-4  # correlation


@dataclass(frozen=True)
class Order:
    units: np.ndarray  # first to go first; may stop short of the whole group
    errors: np.ndarray  # after each: the share of the readers' variance lost. Empty if they were not observed


def by_readers(subject: Subject, observation: Observation, group: Group, count: int, given: np.ndarray | None) -> Order:
    readers = []
    for name in group.reads:
        seen, weights = observation.inputs[name], read_weights(subject.graph, subject.layers[name])
        scale = np.sqrt(seen.worth / len(group.reads))
        for block, covariance in zip(seen.blocks, seen.covariances):
            if (columns := unit_columns(block, group.reads[name])).size:
                readers.append(pfa.Reader(block.scaled(weights, scale), covariance(), seen.rows, columns))
    copies = exact_copies(subject, observation, group) if given is None else ()
    return Order(*pfa.removal_order(readers, count, given, copies))


def unit_columns(block: Block, channels: np.ndarray) -> np.ndarray:
    """[units, k]: the columns of the block's window that hold each unit's `channels`."""
    unit_of = np.full(max(channels.max(), block.channels.max()) + 1, -1)
    unit_of[channels] = np.arange(len(channels))[:, None]
    units = unit_of[block.channels]
    return np.argsort(units, kind="stable")[np.count_nonzero(units < 0) :].reshape(len(channels), -1)


def by_correlation(observation: Observation, group: Group, rule: str) -> np.ndarray | None:
    """Where several filters make a unit, or several layers write it, their correlations are averaged."""
    views = [
        (observation.responses[name], filters)
        for name, channels in group.writes.items()
        if name in observation.responses
        for filters in channels.T
    ]
    if not views:
        return None
    strength = reduce(np.add, (np.abs(seen.correlation()[filters][:, filters]) for seen, filters in views)) / len(views)
    return pfa.correlation_order(strength, np.all([seen.dead[filters] for seen, filters in views], axis=0), rule)


def exact_copies(subject: Subject, observation: Observation, group: Group) -> np.ndarray:
    """The units that repeat an earlier one, in their weights and in what every reader gets from them.

    Noise proves no more than that: a unit that it never wakes, or never switches off, may do both on real samples.
    """
    same = np.tri(group.size, k=-1, dtype=bool)
    for name, channels in group.reads.items():
        seen = observation.inputs[name]
        for block, covariance in zip(seen.blocks, seen.covariances) if same.any() else ():
            alike = np.abs(pfa.correlation(covariance())) > TWINS
            for columns in unit_columns(block, channels).T:
                same &= alike[columns].take(columns, axis=1)
    for name, channels in group.writes.items() if same.any() else ():
        rows = read_weights(subject.graph, subject.layers[name]).weight[channels].reshape(group.size, -1)
        same &= np.abs(pfa.correlation(rows @ rows.T)) > TWINS
    return np.flatnonzero(same.any(axis=1))


def without_inputs(layer: Layer, weights: Weights, seen: Inputs | None, lost: np.ndarray) -> Weights:
    """The weights with the `lost` input channels (a mask) at zero, made up for as far as `seen` allows."""
    by_group = weights.weight.reshape(layer.groups, layer.out_channels // layer.groups, -1, len(lost) // layer.groups)
    weight = np.ascontiguousarray(by_group * ~lost.reshape(layer.groups, 1, 1, -1)).reshape(layer.out_channels, -1)
    bias = weights.bias.copy()
    if seen is None:
        return Weights(weight.reshape(weights.weight.shape), bias)
    for block, covariance, mean in zip(seen.blocks, seen.covariances, seen.means):
        old = block.matrix(weights)
        new = pfa.make_up(old, covariance(), seen.rows, lost[block.channels])
        weight[block.outputs, block.columns.ravel()] = new.reshape(-1, block.columns.size)
        bias[block.outputs] += layer.has_bias * ((old - new) @ mean).reshape(-1, len(block.columns)).sum(axis=1)
    return Weights(weight.reshape(weights.weight.shape), bias)
