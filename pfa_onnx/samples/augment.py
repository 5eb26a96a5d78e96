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
    dtype, channels = own.dtype, None if slot.channel_axis is None else 1 + slot.channel_axis
    difference = np.subtract(second, third, dtype=np.float32)  # it has every value's own scale, whatever its unit
    if channels is not None:
        own, second = (_moved(each, channels, random) for each in (own, second))
    way = random.integers(4, size=len(own))
    amount = random.random((len(own), *[1] * (own.ndim - 1)), np.float32)
    changed, (blended, shifted, noisy, spliced) = own.astype(np.float32), (way == each for each in range(4))
    changed[blended] += 0.5 * amount[blended] * (second[blended] - changed[blended])
    changed[shifted] += 0.7 * amount[shifted] * difference[shifted]
    noise = random.standard_normal(changed[noisy].shape, np.float32) * difference[noisy]
    changed[noisy] += (0.7 if channels is None else 0.2) * amount[noisy] * noise
    changed[spliced] = np.where(_patches(own[spliced].shape, channels, random), second[spliced], changed[spliced])
    return changed.clip(*ends).astype(dtype)


def _patches(shape: tuple[int, ...], channels: int | None, random: np.random.Generator) -> np.ndarray:
    """A mask for each sample: of a vector, scattered values; of anything else, one block."""
    if len(shape) <= 2:
        return random.random(shape) < random.uniform(0.1, 0.5, (shape[0], *[1] * (len(shape) - 1)))
    inside = np.ones((), bool)
    for axis in set(range(1, len(shape))) - {channels}:
        low, high = np.sort(random.integers(shape[axis] + 1, size=(2, shape[0], 1)), axis=0)
        along = (low <= np.arange(shape[axis])) & (np.arange(shape[axis]) < high)
        inside = inside & np.expand_dims(along, [each for each in range(1, len(shape)) if each != axis])
    return inside


def _moved(images: np.ndarray, channels: int, random: np.random.Generator) -> np.ndarray:
    """Mirrored, turned, stretched and shifted at random. What comes in from outside repeats the edge."""
    count, sides = len(images), [axis for axis in (1, 2, 3) if axis != channels]
    moved, places = np.empty_like(images), []
    for axis, mirrored in zip(sides, (0.1, 0.5)):
        size, (stretch, shift) = images.shape[axis], random.triangular(-1, 0, 1, (2, count, 1))
        step, centre = ZOOM**stretch * np.where(random.random((count, 1)) < mirrored, -1, 1), (size - 1) / 2
        places.append((centre + 0.15 * size * shift + step * (np.arange(size) - centre)).round().astype(int))
    turned = (random.random(count) < 0.25) & (images.shape[sides[0]] == images.shape[sides[1]])
    for index, (image, down, across) in enumerate(zip(images, *places)):
        image = image.take(down, sides[0] - 1, mode="clip").take(across, sides[1] - 1, mode="clip")
        moved[index] = image.swapaxes(sides[0] - 1, sides[1] - 1) if turned[index] else image
    return moved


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
