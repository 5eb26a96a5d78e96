"""From units to groups, and a reason for every filter that is in none."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pfa_onnx.channels.flow import Flow, Mark, describe
from pfa_onnx.channels.labels import Labels
from pfa_onnx.channels.units import PINNED, Units, flatten

NO_GROUP = -1


@dataclass(frozen=True, eq=False)
class Group:
    """Units with the same writers and readers. Any of them can go, as long as one stays."""

    key: str  # "<first writer's name>:<first channel>"
    size: int  # units
    writes: dict[str, np.ndarray]  # layer name -> [size, k], its output channels in each unit; in graph order
    reads: dict[str, np.ndarray]  # reader name -> [size, k], its input channels in each unit
    residual: bool  # several writers, or writers and padding, meet in an Add
    heads: bool  # the units are attention heads

    @property
    def filters_per_unit(self) -> int:
        return next(iter(self.writes.values())).shape[1]


@dataclass(frozen=True)
class Grouping:
    groups: list[Group]
    members: dict[str, np.ndarray]  # group key -> its units, in order
    group_of: np.ndarray  # by unit: an index into `groups`, or NO_GROUP


def find_groups(flow: Flow, units: Units) -> Grouping:
    members = _alike(flow, units)
    group_of, place = np.full(flow.count, NO_GROUP), np.zeros(flow.count, int)
    for index, alike in enumerate(members):
        group_of[alike], place[alike] = index, np.arange(len(alike))

    def tables(layers: Mapping[str, Labels]) -> dict[int, dict[str, np.ndarray]]:
        found: dict[int, dict[str, np.ndarray]] = defaultdict(dict)
        for name, labels in layers.items():
            unit = units.of[labels]
            for channels in _runs(np.lexsort((place[unit], group_of[unit])), group_of[unit]):
                if (index := int(group_of[unit[channels[0]]])) != NO_GROUP:
                    found[index][name] = channels.reshape(len(members[index]), -1)
        return found

    writes, reads = tables(flow.writes), tables(flow.reads)
    residual, heads = (marked(flow, mark, units.of) for mark in (Mark.RESIDUAL, Mark.HEADS))
    groups = []
    for index, alike in enumerate(members):
        writer, channels = next(iter(writes[index].items()))
        is_heads = bool(heads[alike].any())
        is_residual = bool(residual[alike].any()) and not is_heads
        groups.append(
            Group(f"{writer}:{channels[0, 0]}", len(alike), writes[index], reads[index], is_residual, is_heads)
        )
    return Grouping(groups, {group.key: alike for group, alike in zip(groups, members)}, group_of)


def marked(flow: Flow, mark: Mark, index_of: np.ndarray) -> np.ndarray:
    result = np.zeros(flow.count, bool)
    result[index_of[flatten(flow.marks[mark])]] = True
    return result


def _runs(order: np.ndarray, keys: np.ndarray) -> Iterator[np.ndarray]:
    """`order`, which sorts `keys`, split wherever the key changes."""
    if len(order):
        ordered = keys[order]
        yield from np.split(order, np.flatnonzero(ordered[1:] != ordered[:-1]) + 1)


def _alike(flow: Flow, units: Units) -> list[np.ndarray]:
    """Sets of two or more units that are written and read, and have as many entries as each other in every tensor.

    That is finer than having the same writers and readers, and is why keeping one of each leaves no tensor empty.
    """
    vectors = list({id(axis): axis.units for axis in units.axes.values()}.values())
    vectors += [units.of[take.labels] for take in flow.takes]
    # A unit's signature is the sum of one random number for each of its entries, the same throughout a tensor.
    numbers = np.random.default_rng(0).integers(2**63, size=len(vectors), dtype=np.uint64)
    signature = np.zeros(flow.count, np.uint64)
    np.add.at(signature, flatten(vectors), np.repeat(numbers, [len(vector) for vector in vectors]))

    written, at = np.unique(units.of[flatten(list(flow.writes.values()))], return_index=True)
    written = written[np.argsort(at)]
    is_read = np.zeros(flow.count, bool)
    is_read[units.of[flatten(list(flow.reads.values()))]] = True
    free = written[is_read[written] & (written != PINNED)]
    runs = _runs(np.argsort(signature[free], kind="stable"), signature[free])
    return [free[run] for run in sorted(runs, key=lambda run: run[0]) if len(run) > 1]


def find_reasons(flow: Flow, units: Units, grouping: Grouping) -> dict[str, str]:
    """For each layer that has filters outside every group, why most of those are."""
    notes = [*flow.pins, *flow.ties]
    note_of = _first_note(units, [labels for labels, _ in notes])
    is_read = np.zeros(flow.count, bool)
    is_read[units.component[flatten(list(flow.reads.values()))]] = True
    reasons = {}
    for name, layer in flow.layers.items():
        labels = flow.writes[name]
        left = labels[_ungrouped(grouping, units, labels)]
        if not len(left):
            continue
        components = units.component[left]
        found, at, counts = np.unique(note_of[components], return_index=True, return_counts=True)
        note, label = found[counts.argmax()], left[at[counts.argmax()]]
        if note < len(flow.pins):
            reason = notes[note][1]
        elif not is_read[units.component[label]]:
            reason = f"{describe(layer.node)} writes them, and no layer reads them"
        elif note < len(notes):
            reason = f"{notes[note][1]}, which leaves no choice of what to remove"
        else:
            reason = f"{describe(layer.node)} writes them, and no two of them take the same way through the model"
        reasons[name] = reason if len(left) == len(labels) else f"{reason} ({len(left)} of {len(labels)} filters)"
    return reasons


def _first_note(units: Units, notes: Sequence[Labels]) -> np.ndarray:
    """By component, the index of the first of `notes` that holds one of its labels, or their number if none does."""
    result = np.full(len(units.component), len(notes))
    indices = np.repeat(np.arange(len(notes)), [labels.size for labels in notes])
    np.minimum.at(result, units.component[flatten(notes)], indices)
    return result


def find_reach(flow: Flow, units: Units, grouping: Grouping) -> float:
    """The share of the layers' weights that lie in a row or a column of some group.

    Layers between a normalised stream and either another or the model's edge (embeddings, mostly) are not counted.
    """
    normalised, output = (marked(flow, mark, units.component) for mark in (Mark.NORMALISED, Mark.OUTPUT))
    at_edge, reads = normalised | output, flow.reads
    reached = total = 0.0
    for name, layer in flow.layers.items():
        sides = [flow.writes[name], *([reads[name]] if name in reads else [])]
        components = [units.component[labels] for labels in sides]
        in_stream = [normalised[side].all() for side in components]
        if any(in_stream) and all((at_edge[side]).all() for side in components):
            continue
        weights = layer.out_channels * layer.in_channels // layer.groups * float(np.prod(layer.kernel))
        total += weights
        reached += weights * (1 - np.prod([_ungrouped(grouping, units, side).mean() for side in sides]))
    return float(reached / total) if total else 0.0


def _ungrouped(grouping: Grouping, units: Units, labels: np.ndarray) -> np.ndarray:
    unit = units.of[labels]  # named, as mypy's time is exponential in the depth of nested indexing
    return grouping.group_of[unit] == NO_GROUP
