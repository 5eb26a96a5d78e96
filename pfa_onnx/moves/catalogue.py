"""Every move in scope, worked out from the observation."""

from collections.abc import Collection, Mapping
from functools import partial

import numpy as np

from pfa_onnx.channels import Group
from pfa_onnx.graph import Layer, Weights, read_weights
from pfa_onnx.moves import filters, principal
from pfa_onnx.moves.filters import Order
from pfa_onnx.moves.principal import Principal
from pfa_onnx.moves.scope import Scope
from pfa_onnx.observe import Observation, by_channel
from pfa_onnx.options import Options
from pfa_onnx.plan import BRANCH, RANK, TARGETS, UNITS, Key, Move
from pfa_onnx.plan.targets import thinned
from pfa_onnx.recipe import Recipe
from pfa_onnx.shelf import Shelf
from pfa_onnx.subject import Subject
from pfa_onnx.walk import Swaps


class Catalogue:
    """`floors` is the fewest units that each group may keep. Those in `copies_only` lose only exact twins."""

    def __init__(
        self,
        subject: Subject,
        observation: Observation,
        scope: Scope,
        options: Options,
        floors: Mapping[str, int],
        shelf: Shelf,
        copies_only: Collection[str],
    ) -> None:
        self.subject, self.observation, self.scope, self.options = subject, observation, scope, options
        self._copies_only = copies_only
        groups = [group for group in scope.groups if floors.get(group.key, group.size) < group.size]
        orders = subject.runtime.compute(lambda group: self._order(group, group.size - floors[group.key]), groups)
        self.orders = {g.key: order for g, order in zip(groups, subject.progress(orders, "Ranking", len(groups)))}
        layers = [layer for layer in scope.factorizable if principal.suits(layer, observation)]
        found = subject.runtime.compute(lambda layer: principal.principal(subject, observation, layer, shelf), layers)
        self.principals: dict[str, Principal] = {
            layer.name: each for layer, each in zip(layers, subject.progress(found, "Factorising", len(layers)))
        }

    def _order(self, group: Group, count: int) -> Order:
        rule = self.options.select or ("l1max" if self.options.paper else "readers")
        given = None
        if rule == "random":  # a baseline to compare the others with
            given = np.random.default_rng([self.subject.seed, *group.key.encode()]).permutation(group.size)
        elif rule != "readers":
            given = filters.by_correlation(self.observation, group, rule)
        if not self.observation.inputs.keys() >= group.reads.keys():
            return Order(np.zeros(0, int) if given is None else given[:count], np.zeros(0))
        if group.key in self._copies_only:
            copies = filters.exact_copies(self.subject, self.observation, group)
            given, count = np.append(copies, np.delete(np.arange(group.size), copies)), min(count, len(copies))
        return filters.by_readers(self.subject, self.observation, group, count, given)

    def moves(self) -> list[Move]:
        target, round_to = TARGETS[self.options.target], self.options.round_to
        branch_of = {node: (BRANCH, name) for name, nodes in self.scope.branches.items() for node in nodes}
        moves = [Move((BRANCH, name), np.array([1, 0]), np.array([0.0, 1.0])) for name in self.scope.branches]
        for key, order in self.orders.items():
            group = self.subject.groups[key]
            widths = target.widths(group.size, group.filters_per_unit, round_to)
            sizes = np.append(group.size, thinned(widths[widths >= group.size - len(order.errors)]))
            homes = {branch_of.get(name) for name in group.reads}
            local = np.append(0, order.errors)[group.size - sizes]
            moves.append(Move((UNITS, key), sizes, local, homes.pop() if len(homes) == 1 else None))
        for name, found in self.principals.items():
            ranks = thinned(target.widths(principal.break_even_rank(self.subject.layers[name]) + 1, 1, round_to))
            moves.append(
                Move((RANK, name), np.append(0, ranks), np.append(0, found.errors[ranks]), branch_of.get(name))
            )
        return moves

    def removed_units(self, recipe: Recipe) -> dict[str, np.ndarray]:
        counts = {key: self.subject.groups[key].size - kept for key, kept in recipe.units.items()}
        return {key: self.orders[key].units[:count] for key, count in counts.items() if count}

    def swaps(self, key: Key, size: int) -> Swaps:
        """The weights that stand for one move, made up for by the nearest layers alone."""
        kind, name = key
        if kind != UNITS:
            return {name: partial(self.at_rank, name, size) if kind == RANK else partial(self.silenced, name)}
        removed = self.removed_units(Recipe({name: size}))
        readers = self.subject.groups[name].reads
        return {reader: partial(self.made_up, removed, self.subject.layers[reader]) for reader in readers}

    def made_up(self, removed: Mapping[str, np.ndarray], layer: Layer) -> Weights:
        """The layer's weights, with the inputs that stay standing in for those that the `removed` units gave it."""
        seen = self.observation.inputs.get(layer.name) if self.options.repair else None
        seen = seen and by_channel(layer, self.subject.groups_read[layer.name], seen)
        lost = self.subject.lost_inputs(layer, removed)
        return filters.without_inputs(layer, read_weights(self.subject.graph, layer), seen, lost)

    def at_rank(self, name: str, rank: int) -> Weights:
        layer = self.subject.layers[name]
        weights = read_weights(self.subject.graph, layer)
        return principal.at_rank(layer, weights, self.observation.inputs[name], self.principals[name], rank)

    def silenced(self, name: str) -> Weights:
        """The last layer of a removed branch. After a Conv, adding even its mean would cost a change of layout."""
        layer = self.subject.layers[name]
        weights, seen = read_weights(self.subject.graph, layer), self.observation.inputs.get(name)
        bias = np.zeros_like(weights.bias)
        if seen and not layer.kernel and layer.has_bias:
            bias = weights.bias + seen.blocks[0].matrix(weights).dot(seen.means[0]).reshape(len(bias), -1).sum(axis=1)
        return Weights(np.zeros_like(weights.weight), bias)
