"""Settle a draft: drop what it orphaned, and give new constants the names of those they replace."""

import hashlib
from collections import Counter, defaultdict
from dataclasses import dataclass

from onnx import NodeProto

from pfa_onnx.graph.draft import Draft
from pfa_onnx.graph.flatten import Flat, Scope
from pfa_onnx.graph.fusing import fuse
from pfa_onnx.graph.nodes import copied, reads, rename
from pfa_onnx.graph.values import Value


@dataclass(frozen=True)
class Changes:
    slots: dict[str, list[NodeProto]]  # a node of the graph -> the nodes that stand in its place, if any
    values: dict[str, Value]  # new stored constants, some under the name of a dropped one
    scope_of: dict[str, Scope]
    origin: dict[str, str]
    dropped: set[str]  # the graph's tensors that nothing reads any more


def settled(draft: Draft) -> Changes:
    flat = draft.graph.flat
    slots = {key: [copied(node) for node in nodes] for key, nodes in draft.slots.items()}
    for scope in flat.scopes:
        if scope.fused:
            fuse(scope, slots)
    _rename(slots, _twins(draft, slots))
    dropped = _sweep(flat, slots, draft)
    live = [name for name in draft.values if name not in dropped]
    computed = {node.output[0]: node for nodes in slots.values() for node in nodes if node.output[0] in draft.origin}
    heirs = {draft.origin[name]: name for name in reversed([*live, *computed]) if draft.origin.get(name) in dropped}
    names = {name: origin for origin, name in heirs.items()}
    for name in names.keys() & computed.keys():
        if computed[name].name:
            computed[name].name = flat.producer[names[name]].name
    _rename(slots, names)
    return Changes(
        slots,
        {names.get(name, name): draft.values[name] for name in live},
        {names.get(name, name): draft.scope_of[name] for name in live},
        {names.get(name, name): draft.origin[name] for name in live if name in draft.origin},
        dropped,
    )


def _rename(slots: dict[str, list[NodeProto]], names: dict[str, str]) -> None:
    for nodes in slots.values():
        for node in nodes:
            rename(node, lambda name: names.get(name, name))


def _twins(draft: Draft, slots: dict[str, list[NodeProto]]) -> dict[str, str]:
    """Copies of one shared constant that came out equal, each with the first such copy: they are shared again."""
    read = {name for nodes in slots.values() for node in nodes for name in node.input}
    alike = defaultdict(list)
    for name, value in draft.values.items():
        if name in read and name in draft.origin:
            alike[draft.origin[name], draft.scope_of[name], value.shape, value.dtype].append(name)
    twins = {}
    for names in filter(lambda names: len(names) > 1, alike.values()):
        first: dict[bytes, str] = {}
        for name in names:
            twins[name] = first.setdefault(hashlib.sha256(draft.values[name].read().tobytes()).digest(), name)
    return twins


def _always_read(flat: Flat) -> list[str]:
    """What the file needs though no flat node reads it."""
    names = [name for _, name in flat.unseen_reads()] + list(flat.links)
    for scope in flat.scopes:
        if scope.graph is not None:
            names += [value.name for value in scope.graph.output]
        elif scope.node is not None:  # a call that stays needs even the operands that its function ignores
            nodes = [entry.node if isinstance(entry, Scope) else entry for entry in scope.entries]
            inside = {name for node in filter(None, nodes) for name in reads(node)}
            names += [name for name in scope.node.input if name not in inside]
    return names


def _sweep(flat: Flat, slots: dict[str, list[NodeProto]], draft: Draft) -> set[str]:
    """Remove from `slots` the nodes that lost their last reader, and return their tensors and such constants.

    What was dead in the user's file stays.
    """
    uses = Counter(_always_read(flat))
    made = {name: (key, node) for key, nodes in slots.items() for node in nodes for name in node.output if name}
    pending = [name for name in made if name not in flat.producer] + list(draft.values)
    for key, names in flat.reads.items():
        if key in slots:
            pending += names
            uses.update(name for node in slots[key] for name in reads(node))
        else:
            uses.update(names)
    dropped: set[str] = set()
    while pending:
        name = pending.pop()
        if uses[name] or name in dropped:
            continue
        if name in made:
            key, node = made[name]
        elif name in flat.producer and flat.producer[name].output[0] not in slots:
            node = flat.producer[name]
            key = node.output[0]
        else:
            dropped.add(name)
            continue
        if not any(uses[output] for output in node.output if output):
            slots[key] = [other for other in slots.get(key, []) if other is not node]
            dropped.update(node.output)
            uses.subtract(reads(node))
            pending += reads(node)
    return dropped - set(draft.graph.inputs)
