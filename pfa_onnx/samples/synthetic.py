"""Made-up samples, for when the user has none."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import repeat

import numpy as np
from numpy.random import Generator

from pfa_onnx.errors import BadInput
from pfa_onnx.samples.inputs import (
    Feed,
    Input,
    Shape,
    Shapes,
    Slot,
    find_slots,
    image_shape,
    listed,
    main_input,
    may_lack_batch_axis,
    with_shapes,
)
from pfa_onnx.samples.masks import MASK_NAME, PAST_NAME, POSITION_NAME, SEGMENT_NAME
from pfa_onnx.samples.pictures import dead_leaves
from pfa_onnx.samples.scalings import SCALINGS
from pfa_onnx.samples.sets import Samples, Table
from pfa_onnx.samples.storage import Column, Spool, check_sample_size, check_spool_size

RATE_NAME = re.compile(r"^sr$|rate", re.IGNORECASE)


@dataclass(frozen=True)
class Guess:
    """Values for what the model leaves open."""

    image: tuple[int, int]
    length: int
    vocabulary: int


# In order of trial: photos and sentences, lines of text and frames of audio, then small tables of embeddings.
GUESSES = [
    Guess((224, 224), 64, 100),
    Guess((48, 320), 512, 100),
    Guess((32, 320), 16000, 100),
    Guess((256, 256), 16, 10),
    Guess((512, 512), 3000, 10),
    Guess((32, 32), 8, 2),
]


def synthesize(
    inputs: Sequence[Input],
    metadata: Mapping[str, str],
    shapes: Shapes,
    *,
    pictures: bool,
    count: int,
    seed: int,
    accepts: Callable[[Feed], bool] = lambda feed: True,
) -> dict[str, Samples]:
    """The same `count` pictures, or noise, under each scaling; one set, "raw", if no input can be scaled.

    Sizes that nothing states are guessed, until the model `accepts` a feed.
    """
    sized = with_shapes(inputs, shapes)
    for value in sized:
        if value.shape is None:
            raise BadInput(f"The model states no shape for '{value.name}'. Give --data, or --shape {value.name}=1x...")
    declared = find_slots(inputs, whole_feeds=may_lack_batch_axis(inputs))
    slots = [Slot(value, slot.batch_axis) for value, slot in zip(sized, declared)]

    def make(guess: Guess, count: int) -> dict[str, Samples]:
        scaled = _columns(slots, metadata, guess, pictures, count, np.random.default_rng(seed))
        rows, description = np.arange(count), "synthetic pictures" if pictures else "synthetic noise"
        tables = {name: Table(declared, columns, np.zeros_like(rows), rows) for name, columns in scaled.items()}
        return {name: Samples(table, rows, description, synthetic=True) for name, table in tables.items()}

    for guess in GUESSES:
        if accepts(next(iter(make(guess, 1).values())).batches(1)[0].feed()):
            return make(guess, count)
    raise BadInput(
        f"The model does not run on made-up values for {listed(inputs)}. "
        "Give real samples with --data, or the sizes with --shape."
    )


def _columns(
    slots: list[Slot], metadata: Mapping[str, str], guess: Guess, pictures: bool, count: int, random: Generator
) -> dict[str, dict[str, Column]]:
    """By scaling, then by input. The scalings share one spool."""
    shapes = {slot.input.name: _sample_shape(slot, metadata, guess) for slot in slots}
    length = (shapes[main_input([slot.input for slot in slots]).name] or (1,))[-1]
    spools, scaled = {name: Spool() for name in shapes}, []
    for slot in slots:
        shape = shapes[slot.input.name]
        check_sample_size(shape, slot.input.dtype)
        check_spool_size(count * math.prod(shape))
        fixed = _fixed_value(slot, shape, length, slots)
        if fixed is not None:
            rows: Iterator[np.ndarray] = repeat(np.full(shape, fixed, slot.input.dtype), count)
        elif pictures and slot.channel_axis is not None:
            drawn = dead_leaves(count, image_shape(slot, metadata, guess.image), random)
            rows = (np.moveaxis(picture, 2, slot.channel_axis) for picture in drawn)
        else:
            rows = (_noise(slot, shape, guess, random) for _ in range(count))
        for row in rows:
            spools[slot.input.name].add(row[None])
        if fixed is None and slot.input.dtype.kind == "f":
            scaled.append(slot)
    plain = {name: spool.column() for name, spool in spools.items()}
    return {
        name: plain | {s.input.name: spools[s.input.name].column(partial(SCALINGS[name].samples, s)) for s in scaled}
        for name in (SCALINGS if scaled else ["raw"])
    }


def _sample_shape(slot: Slot, metadata: Mapping[str, str], guess: Guess) -> Shape:
    if slot.channel_axis is not None:
        height, width, channels = image_shape(slot, metadata, guess.image)
        return (channels, height, width) if slot.channel_axis == 0 else (height, width, channels)
    sizes = [size for axis, size in enumerate(slot.input.shape or ()) if axis != slot.batch_axis]
    # An empty key/value cache is the one length that agrees with the mask, however that is declared.
    return tuple(s if isinstance(s, int) else 0 if PAST_NAME.search(s or "") else guess.length for s in sizes)


def _fixed_value(slot: Slot, shape: Shape, length: int, slots: list[Slot]) -> int | np.ndarray | None:
    """What an input that steers the model must hold; None for one that carries data."""
    name, kind = slot.input.name, slot.input.dtype.kind
    if len(slots) == 1:
        return None
    if MASK_NAME.search(name):
        return int(not (kind == "b" and "pad" in name.lower()))  # PyTorch's key padding mask marks the padding
    if kind in "iu":
        if SEGMENT_NAME.search(name):
            return 0
        if POSITION_NAME.search(name) and shape:
            return np.arange(shape[-1])
        if RATE_NAME.search(name):
            return 16000
        if "len" in name.lower() and shape in ((), (1,)):
            return length
    shared = slot.batch_axis is None and any(other.batch_axis is not None for other in slots)
    return int(kind == "f") if shared or not shape else None


def _noise(slot: Slot, shape: Shape, guess: Guess, random: Generator) -> np.ndarray:
    """Floats are drawn like pixels, so that the scalings apply to them too."""
    if slot.input.dtype.kind == "f":
        return np.asarray(random.random(shape, np.float32) * 255)
    stop = {np.dtype(np.uint8): 256, np.dtype(bool): 2}.get(slot.input.dtype, guess.vocabulary)
    return np.asarray(random.integers(stop, size=shape), slot.input.dtype)
