"""What a model declares about its data inputs, and what follows: batch axes, image layouts, sizes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pfa_onnx.errors import BadInput

Feed = dict[str, np.ndarray]
Shape = tuple[int, ...]
Shapes = Mapping[str, Sequence[int]]

BATCH_NAME = re.compile(r"^(n|b|bs)$|^batch(?!.*[*+])", re.IGNORECASE)
LENGTH_NAME = re.compile(r"^t$|seq|time|len|frames|tokens|height|width", re.IGNORECASE)


@dataclass(frozen=True)
class Input:
    """A data input. In `shape`, a name or None is a dynamic size; no shape is an unknown rank."""

    name: str
    dtype: np.dtype
    shape: tuple[int | str | None, ...] | None

    def __str__(self) -> str:
        return f"'{self.name}' ({self.dtype}, {'any shape' if self.shape is None else spell(self.shape)})"


@dataclass(frozen=True)
class Slot:
    """An input, and the axis along which its samples are stacked. With none, a batch shares one value."""

    input: Input
    batch_axis: int | None

    @property
    def sample_shape(self) -> tuple[int | None, ...] | None:
        if self.input.shape is None:
            return None
        sizes = enumerate(self.input.shape)
        return tuple(size if isinstance(size, int) else None for axis, size in sizes if axis != self.batch_axis)

    @property
    def fixed_batch(self) -> int | None:
        size = None if self.input.shape is None or self.batch_axis is None else self.input.shape[self.batch_axis]
        return size if isinstance(size, int) else None

    @property
    def channel_axis(self) -> int | None:
        """0 or 2 if a sample is shaped like an image of three channels or one."""
        shape = self.sample_shape
        if shape is None or len(shape) != 3 or not (self.input.dtype.kind == "f" or self.input.dtype == np.uint8):
            return None
        places = [axis for channels in (3, 1) for axis in (0, 2) if shape[axis] == channels]
        return next((axis for axis in places if 1 not in (shape[1], shape[2 - axis])), None)


def spell(shape: Sequence[int | str | None]) -> str:
    return "x".join(str(size) if isinstance(size, int) else "?" for size in shape) or "a scalar"


def find_slots(inputs: Sequence[Input], *, whole_feeds: bool = False) -> list[Slot]:
    """Each input's batch axis. With `whole_feeds` there is none: a sample is all that one run takes."""
    if not inputs:
        raise BadInput("The model has no data inputs, so no samples can be run through it. Check the export.")
    for value in inputs:
        if value.dtype.kind in "OUS":
            raise BadInput(f"The model's input '{value.name}' is not numeric. Export it without its preprocessing.")
    main = main_input(inputs)
    axis = None if whole_feeds else _own_batch_axis(main)
    if axis is None:
        return [Slot(value, None) for value in inputs]
    size = main.shape[axis] if main.shape else None
    return [Slot(value, axis if value is main else _matching_axis(value, size)) for value in inputs]


def main_input(inputs: Sequence[Input]) -> Input:
    return next((value for value in inputs if value.shape is None or len(value.shape) > 1), inputs[0])


def may_lack_batch_axis(inputs: Sequence[Input]) -> bool:
    """Whether the declaration leaves it open: 80x3000 is a batch of 80, or one spectrogram."""
    main = main_input(inputs)
    shape = main.shape or ()
    return main.dtype.kind == "f" and len(shape) in (2, 3) and isinstance(shape[0], int) and shape[0] > 1


def _named(size: int | str | None, pattern: re.Pattern[str]) -> bool:
    return isinstance(size, str) and pattern.search(size) is not None


def _own_batch_axis(value: Input) -> int | None:
    if value.shape is None:
        return 0
    for axis, size in enumerate(value.shape):
        if _named(size, BATCH_NAME):
            return axis
    if len(value.shape) < 2 or _named(value.shape[0], LENGTH_NAME):
        return None
    first, last = value.shape[0], value.shape[-1]
    one_image = len(value.shape) == 3 and isinstance(first, int) and (first == 3 or (last == 3 and first > 16))
    return None if one_image else 0


def _matching_axis(value: Input, batch: int | str | None) -> int | None:
    if value.shape is None:
        return 0
    if isinstance(batch, int):
        return 0 if value.shape[:1] == (batch,) else None
    if batch is not None and batch in value.shape:
        return value.shape.index(batch)
    dynamic = (axis for axis, size in enumerate(value.shape) if not isinstance(size, int))
    return next((axis for axis in dynamic if not _named(value.shape[axis], LENGTH_NAME)), None)


def looks_like_image(inputs: Sequence[Input]) -> bool:
    """Whether the model takes one image: three channels, or one square channel."""
    if len(inputs) != 1:
        return False
    (slot,) = find_slots(inputs)
    if slot.channel_axis is None or slot.sample_shape is None:
        return False
    sides = list(slot.sample_shape)
    return sides.pop(slot.channel_axis) == 3 or sides[0] == sides[1]


def with_shapes(inputs: Sequence[Input], shapes: Shapes) -> list[Input]:
    """The inputs with --shape filled in, also where another input shares a named size. Batch sizes stay dynamic."""
    by_name = {value.name: value for value in inputs}
    named: dict[int | str | None, int] = {}
    for name, shape in shapes.items():
        if name not in by_name:
            raise BadInput(f"--shape names '{name}', but the model's inputs are {listed(inputs)}. Use one of those.")
        declared = by_name[name].shape
        if declared is not None and not matches(shape, declared):
            raise BadInput(f"--shape {spell(shape)} does not fit {by_name[name]}. Change only the sizes shown as ?.")
        named |= {size: given for size, given in zip(declared or (), shape) if isinstance(size, str)}

    def filled(slot: Slot) -> Input:
        value, given = slot.input, shapes.get(slot.input.name)
        if value.shape is None and given is None:
            return value
        declared = value.shape or (None,) * len(given or ())
        sizes: list[int | str | None] = [*(given or (named.get(size, size) for size in declared))]
        if slot.batch_axis is not None:
            sizes[slot.batch_axis] = declared[slot.batch_axis]
        return Input(value.name, value.dtype, tuple(sizes))

    return [filled(slot) for slot in find_slots(inputs)]


def matches(shape: Sequence[int], declared: Sequence[int | str | None]) -> bool:
    return len(shape) == len(declared) and all(a == b or not isinstance(b, int) for a, b in zip(shape, declared))


def image_shape(slot: Slot, metadata: Mapping[str, str], default: tuple[int, int]) -> Shape:
    """Height, width and channels of an image input. Dynamic sides come from Ultralytics' `imgsz`, else `default`."""
    assert slot.sample_shape is not None and slot.channel_axis is not None
    sides = list(slot.sample_shape)
    channels = sides.pop(slot.channel_axis) or 3
    stated = [int(size) for size in re.findall(r"[1-9]\d*", metadata.get("imgsz", ""))] or default
    return sides[0] or stated[0], sides[1] or stated[-1], channels


def listed(inputs: Sequence[Input]) -> str:
    return ", ".join(map(str, inputs[:6])) + (f" and {len(inputs) - 6} more" if len(inputs) > 6 else "")
