"""Read an array as samples of an input: count them, lay them out and cast them, or say why it does not fit."""

import math
from dataclasses import dataclass

import numpy as np

from pfa_onnx.errors import BadInput
from pfa_onnx.samples.inputs import Shape, Slot, matches, spell
from pfa_onnx.samples.storage import Spool, check_count, check_sample_size, rows_per_piece


@dataclass(frozen=True)
class Fit:
    """An array's memory as `count` rows of `stored` shape, and how a row becomes a sample."""

    slot: Slot
    count: int
    stored: Shape
    shape: Shape  # `stored` with any axes of length 1 that were left out
    channels_from: int | None = None  # where the channel axis is stored, if not where the model wants it

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        rows = rows.reshape(len(rows), *self.shape)
        if self.channels_from is not None:
            rows = np.moveaxis(rows, 1 + self.channels_from, 3 - self.channels_from)
        return cast(rows, self.slot)


def cast(rows: np.ndarray, slot: Slot) -> np.ndarray:
    wanted = slot.input.dtype
    with np.errstate(invalid="ignore", over="ignore"):  # overflow is reported later, as infinity
        result = np.ascontiguousarray(rows, wanted)
    if wanted.kind in "iub" and not np.can_cast(rows.dtype, wanted) and not np.array_equal(result, rows):
        raise BadInput(
            f"The samples for {slot.input} hold values, such as {rows[result != rows][0]}, that are not {wanted}. "
            "Save them as the model takes them."
        )
    return result


def find_fit(shape: Shape, dtype: np.dtype, slot: Slot) -> Fit:
    """How an array that holds one sample, a batch or a stack of batches fits `slot`."""
    if dtype.kind not in "fiub":
        raise BadInput(
            f"The samples for {slot.input} are not numbers but {dtype}. "
            "Save them as one numeric array; for photos or sentences, give the path of their folder or file."
        )
    fit = _search(shape, slot)
    if fit is None:
        raise BadInput(
            f"The samples are shaped {spell(shape)}, which does not fit the model's input {slot.input}. "
            f"Give N samples as one array of {spell_stack(slot)}."
        )
    check_sample_size(fit.stored, max(dtype, slot.input.dtype, key=lambda kind: kind.itemsize))
    check_count(fit.count)
    return fit


def spell_stack(slot: Slot) -> str:
    return f"Nx{spell(slot.sample_shape)}" if slot.sample_shape else "N values"


def _search(shape: Shape, slot: Slot) -> Fit | None:
    wanted = slot.sample_shape
    if wanted is None:
        return Fit(slot, shape[0], shape[1:], shape[1:]) if shape else None
    for sizes in (wanted, tuple(size for size in wanted if size != 1)):
        leading = len(shape) - len(sizes)
        if leading < 0 or not _counts_samples(shape[:leading], slot):
            continue
        count, stored = math.prod(shape[:leading]), shape[leading:]
        if matches(stored, sizes):
            rest = iter(stored)
            return Fit(
                slot, count, stored, stored if sizes is wanted else tuple(1 if s == 1 else next(rest) for s in wanted)
            )
        if sizes is wanted and slot.channel_axis is not None:
            moved = (stored[2], *stored[:2]) if slot.channel_axis == 0 else (*stored[1:], stored[0])
            if matches(moved, wanted):
                return Fit(slot, count, stored, stored, 2 - slot.channel_axis)
    return None


def _counts_samples(leading: Shape, slot: Slot) -> bool:
    """A second leading axis is the batch of a stack of feeds; any other would hide a wrong shape."""
    if len(leading) != 2:
        return len(leading) < 2
    three_channels = slot.channel_axis is not None and 3 in (slot.sample_shape or ())
    return leading[1] in (1, slot.fixed_batch) or three_channels


def batch_axis_in(shape: Shape, slot: Slot) -> int:
    """Where an array shaped like a feed, or a stack of feeds, has a batch axis that is not in front; else 0."""
    declared = slot.input.shape
    if slot.batch_axis and declared and len(shape) >= len(declared) and matches(shape[-len(declared) :], declared):
        return len(shape) - len(declared) + slot.batch_axis
    return 0


def add_samples(spool: Spool, array: np.ndarray, slot: Slot) -> int:
    """Spool the samples in `array`, and return how many there were."""
    if axis := batch_axis_in(array.shape, slot):
        array = np.moveaxis(array, axis, axis - (slot.batch_axis or 0))
    fit = find_fit(array.shape, array.dtype, slot)
    rows = array.reshape(fit.count, *fit.stored)
    step = rows_per_piece(rows[:1].nbytes)
    for start in range(0, fit.count, step):
        spool.add(fit(rows[start : start + step]))
    return fit.count
