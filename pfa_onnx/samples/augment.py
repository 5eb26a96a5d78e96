"""New inputs a little beyond the user's: blends, splices, noisy and moved copies. The original labels any input."""

from collections.abc import Iterator

import numpy as np

from pfa_onnx.samples.inputs import Feed, Slot, main_input
from pfa_onnx.samples.sets import Samples, Table
from pfa_onnx.samples.storage import rows_per_piece

INSPECTED = 64  # samples, for each input's range
FEWEST_LEVELS = 3  # an input with fewer different values is a mask or a switch, and stays as it is
ZOOM = 1.6


def augment(samples: Samples, parents: np.ndarray, random: np.random.Generator) -> Iterator[Feed]:
    """A changed copy of each of the `parents`, which index `samples`, in parts for `Samples.like`."""
    table = samples.table
    kinds, parents = table.kinds[samples.rows], samples.rows[parents]
    ranges = {slot.input.name: found for slot in table.slots if (found := _range(samples, slot))}
    for kind in np.unique(table.kinds[parents]):
        alike, chosen = samples.rows[kinds == kind], parents[table.kinds[parents] == kind]
        step = rows_per_piece(sum(column.read(alike[:1]).nbytes for column in table.columns.values()))
        for start in range(0, len(chosen), step):
            rows = chosen[start : start + step]
            others = random.choice(alike, (2, len(rows)))
            part = {name: column.read(rows) for name, column in table.columns.items()}
            for slot in table.slots:
                if (name := slot.input.name) in ranges:
                    part[name] = _changed(table, slot, rows, others, ranges[name], random)
            yield part


def _range(samples: Samples, slot: Slot) -> tuple[float, float] | None:
    """Of an input that may be changed. Of whole numbers that is the main input alone: the others describe it."""
    table, value = samples.table, slot.input
    shared = slot.batch_axis is None and table.fixed_batch != 1
    tokens = table.padding.tokens if table.padding else main_input([each.input for each in table.slots]).name
    if shared or (value.dtype.kind != "f" and value.name != tokens):
        return None
    rows = [table.columns[value.name].read(row) for row in samples.rows[:INSPECTED, None]]
    levels = np.unique(np.concatenate([row.ravel()[:: 1 + row.size // 997] for row in rows]))
    if len(levels) < FEWEST_LEVELS and len(table.slots) > 1:
        return None
    return (min(float(row.min()) for row in rows), max(float(row.max()) for row in rows)) if len(levels) else None


def _changed(
    table: Table,
    slot: Slot,
    rows: np.ndarray,
    others: np.ndarray,
    ends: tuple[float, float],
    random: np.random.Generator,
) -> np.ndarray:
    column = table.columns[slot.input.name]
    own, second, third = (column.read(each) for each in (rows, *others))
    if own.dtype.kind != "f" and slot.channel_axis is None:
        return np.where(_swappable(table, own, rows, others[0], random), second, own)
    changed = own.astype(np.float32)
    for index, (other, third_one) in enumerate(zip(second.astype(np.float32), third)):
        if slot.channel_axis is not None:
            changed[index], other = (_moved(each, slot.channel_axis, random) for each in (changed[index], other))
        changed[index] = _mixed(changed[index], other, other - third_one, slot.channel_axis, random)
    return changed.clip(*ends).astype(own.dtype)


def _mixed(
    own: np.ndarray, other: np.ndarray, difference: np.ndarray, channel_axis: int | None, random: np.random.Generator
) -> np.ndarray:
    """The `difference` of two samples has every value's own scale, whatever its unit."""
    match random.integers(4):
        case 0:
            return own + random.uniform(0, 0.5) * (other - own)
        case 1:
            return own + random.uniform(0, 0.7) * difference
        case 2:
            strength = random.uniform(0, 0.7 if channel_axis is None else 0.2)
            return own + strength * difference * random.standard_normal(own.shape, np.float32)
    if own.ndim < 2:
        return np.where(random.random(own.shape) < random.uniform(0.1, 0.5), other, own)
    ends = (np.sort(random.integers(size + 1, size=2)) for size in own.shape)
    block = tuple(slice(None) if axis == channel_axis else slice(*each) for axis, each in enumerate(ends))
    own[block] = other[block]
    return own


def _moved(image: np.ndarray, channel_axis: int, random: np.random.Generator) -> np.ndarray:
    """Mirrored, turned, stretched and shifted at random. What comes in from outside repeats the edge."""
    sides = [axis for axis in range(3) if axis != channel_axis]
    if image.shape[sides[0]] == image.shape[sides[1]] and random.random() < 0.25:
        image = image.swapaxes(*sides)
    for axis, mirrored in zip(sides, (0.1, 0.5)):
        size, step = image.shape[axis], ZOOM ** random.triangular(-1, 0, 1) * (-1 if random.random() < mirrored else 1)
        centre = (size - 1) / 2
        places = centre + size * random.triangular(-0.15, 0, 0.15) + step * (np.arange(size) - centre)
        image = image.take(places.round().astype(int), axis, mode="clip")
    return image


def _swappable(
    table: Table, ids: np.ndarray, rows: np.ndarray, others: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Where to take another sample's id. It comes from the same place, so it is valid there, and the ends stay."""
    chosen = random.random(ids.shape) < random.uniform(0.1, 0.6, (len(ids), *[1] * (ids.ndim - 1)))
    if table.padding is None:
        return chosen
    real = table.padding.real_tokens(table.columns, rows) & table.padding.real_tokens(table.columns, others)
    inner = real & np.roll(real, 1, axis=1) & np.roll(real, -1, axis=1)
    inner[:, [0, -1]] = False
    return chosen & inner.reshape(ids.shape) if inner.size == ids.size else chosen
