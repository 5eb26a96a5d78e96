"""Tell real tokens from padding, without being told how the samples mark it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pfa_onnx.samples.inputs import Slot
from pfa_onnx.samples.storage import Column

INSPECTED = 256  # samples
MASK_NAME = re.compile(r"mask|pad", re.IGNORECASE)
SEGMENT_NAME = re.compile(r"type|segment", re.IGNORECASE)
POSITION_NAME = re.compile(r"position", re.IGNORECASE)
PAST_NAME = re.compile(r"^past[^+]*$", re.IGNORECASE)  # of a key/value cache's length


@dataclass(frozen=True)
class Padding:
    """Input `name` holds `value` on padding. It is a mask, or the token ids themselves."""

    name: str
    value: int
    tokens: str | None  # the input that holds the ids, if any does

    def real_tokens(self, columns: Mapping[str, Column], rows: np.ndarray) -> np.ndarray:
        real = columns[self.name].read(rows) != self.value
        real = real.reshape(-1, real.shape[-1])
        if self.name == self.tokens:  # only a trailing run is padding: the same id may be a word too
            real = np.logical_or.accumulate(real[:, ::-1], axis=1)[:, ::-1].copy()
            real[:, 0] = True
        elif self.tokens is not None:  # with a key/value cache, the mask also covers the past
            real = real[:, -columns[self.tokens].read(rows[:1]).shape[-1] :]
        return real


def find_padding(slots: Sequence[Slot], columns: Mapping[str, Column]) -> Padding | None:
    """A 0/1 input that is not the segment ids; failing that, the id that the sequences end in a run of."""
    binary: dict[str, list[np.ndarray]] = {}
    ids: dict[str, list[np.ndarray]] = {}
    for slot in slots:
        name = slot.input.name
        if SEGMENT_NAME.search(name) or POSITION_NAME.search(name) or not (rows := _sequences(columns[name])):
            continue
        if len(slots) > 1 and all(((row == 0) | (row == 1)).all() for row in rows):
            binary[name] = rows
        elif slot.input.dtype.kind in "iu":
            ids[name] = rows
    tokens = next(iter(ids), None)
    for name in sorted(binary, key=lambda name: not MASK_NAME.search(name)):
        rows, named = binary[name], MASK_NAME.search(name)
        if not named and not (tokens and len(ids[tokens][0]) == len(rows[0])):
            continue
        starts_with_one = any(row[0] for row in rows)  # segment ids never do
        if "pad" in name.lower() and not starts_with_one:  # PyTorch's key padding mask marks the padding
            return Padding(name, 1, tokens)
        if (named or starts_with_one) and all(row.any() for row in rows):
            return Padding(name, 0, tokens)
    pad = _trailing_id(ids[tokens]) if tokens else None
    return Padding(tokens, pad, tokens) if tokens and pad is not None else None


def _sequences(column: Column) -> list[np.ndarray]:
    """Some of the column's samples, if they are sequences of single numbers."""
    first = column.read(np.zeros(1, int))[0]
    if first.ndim == 0 or first.size == 0 or first.size != first.shape[-1]:
        return []
    chosen = np.linspace(0, len(column) - 1, min(len(column), INSPECTED)).astype(int)
    return [row for index in chosen[:, None] if len(row := column.read(index).ravel())]


def _trailing_id(rows: Sequence[np.ndarray]) -> int | None:
    doubled = [int(row[-1]) for row in rows if len(row) > 1 and row[-1] == row[-2]]
    if not doubled:
        return None
    values, counts = np.unique(doubled, return_counts=True)
    return int(values[counts.argmax()]) if counts.max() >= max(0.8 * len(doubled), 0.1 * len(rows), 3) else None
