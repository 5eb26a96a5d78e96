"""Samples in .npy and .npz files, or in arrays. An uncompressed file is read where it lies."""

import math
import re
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import numpy as np

from pfa_onnx import limits
from pfa_onnx.errors import BadInput
from pfa_onnx.samples.conform import add_samples, batch_axis_in, find_fit
from pfa_onnx.samples.found import Found
from pfa_onnx.samples.inputs import Input, Shape, Slot, find_slots, listed, main_input, may_lack_batch_axis
from pfa_onnx.samples.storage import PIECE_BYTES, Block, Column, File, Spool, check_spool_size

LABELS_KEY = "labels"
UNNAMED = re.compile(r"arr_\d+")
DAMAGE = (ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, struct.error, tokenize.TokenError)


@dataclass(frozen=True)
class Stored:
    """An array in a file. Only its header has been read."""

    path: Path
    member: zipfile.ZipInfo | None
    archive: zipfile.ZipFile | None
    start: int  # of the values, within the member
    shape: Shape
    dtype: np.dtype
    fortran: bool

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def locate(self) -> tuple[File, int]:
        """A file that holds the values uncompressed, and where they start."""
        if self.member is None or self.archive is None:
            return File(self.path), self.start
        if self.member.compress_type == zipfile.ZIP_STORED:
            file, lengths = File(self.path), np.empty(2, "<u2")
            file.read_into(lengths, self.member.header_offset + 26)  # of the local header's name and extra field
            return file, self.member.header_offset + 30 + int(lengths.sum()) + self.start
        file = File()
        with refusing_damage(self.path), self.archive.open(self.member) as stream:
            while file.written < self.start + self.nbytes and (piece := stream.read(PIECE_BYTES)):
                file.append(piece)
        return file, self.start

    def load(self) -> np.ndarray:
        if self.nbytes > limits.SAMPLE_BYTES:
            raise BadInput(
                f"An array in {self.path} would have to be read whole, and is over {limits.SAMPLE_BYTES >> 20} MiB. "
                "Save one C-ordered array per input, with the samples along its first axis."
            )
        values = np.empty(self.shape[::-1] if self.fortran else self.shape, self.dtype)
        file, offset = self.locate()
        file.read_into(values, offset)
        return values.T if self.fortran else values


@contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except BadInput:
        raise
    except DAMAGE as error:
        raise BadInput(f"{path} is damaged, or is not a NumPy file. Save it again with numpy.savez.") from error


@contextmanager
def open_arrays(path: Path) -> Iterator[dict[str, Stored]]:
    """The arrays of an .npz by name, or the one array of an .npy as "arr_0"."""
    with path.open("rb") as stream:
        if stream.peek(6).startswith(np.lib.format.MAGIC_PREFIX):
            yield {"arr_0": _header(stream, path, path.stat().st_size)}
            return
        with refusing_damage(path):
            archive = zipfile.ZipFile(stream)
            members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
            check_spool_size(sum(member.file_size for member in members if member.compress_type != zipfile.ZIP_STORED))
            headers = (_header(archive.open(member), path, member.file_size) for member in members)
            arrays = {m.filename[:-4]: replace(h, member=m, archive=archive) for m, h in zip(members, headers)}
        yield arrays


def _header(stream: IO[bytes], path: Path, size: int) -> Stored:
    with refusing_damage(path):
        old = np.lib.format.read_magic(stream) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, fortran, dtype = read(stream)
    stored = Stored(path, None, None, stream.tell(), shape, dtype, fortran)
    # Pickled objects have no fixed size. They are refused if they are ever needed, and never loaded.
    if min(shape, default=0) < 0 or (not dtype.hasobject and stored.start + stored.nbytes > size):
        raise BadInput(f"{path} is cut short. Copy or save it again.")
    return stored


def numeric(stored: Stored) -> np.ndarray:
    if stored.dtype.kind not in "fiub":
        raise BadInput(f"{stored.path} holds {stored.dtype} values, not numbers. Save plain numeric arrays.")
    return stored.load()


def by_input[T](values: Mapping[str, T], inputs: Sequence[Input]) -> dict[str, T]:
    """Each input's value: by name, or in order if the values were saved without names."""
    unnamed = [name for name in values if UNNAMED.fullmatch(str(name))]
    missing = [value for value in inputs if value.name not in values]
    if missing and len(missing) > len(unnamed):
        held = ", ".join("an unnamed array" if name in unnamed else f"'{name}'" for name in list(values)[:6])
        raise BadInput(
            f"The samples have nothing for the model's input {listed(missing)}; they hold {held or 'no arrays'}. "
            "Key each array by its input's name."
        )
    keys = dict(zip((value.name for value in missing), unnamed))
    return {value.name: values[keys.get(value.name, value.name)] for value in inputs}


def from_arrays(arrays: Mapping[str, np.ndarray | Stored], inputs: Sequence[Input], *, labelled: bool) -> Found:
    """One array per input, holding all its samples, or the one value that they share."""
    chosen, main = by_input(arrays, inputs), main_input(inputs)
    shape = chosen[main.name].shape
    stack = len(shape) == len(main.shape or ()) + 1 and shape[0] >= limits.FEWEST_SAMPLES
    slots = find_slots(inputs, whole_feeds=stack and not labelled and may_lack_batch_axis(inputs))
    columns = {slot.input.name: _column(chosen[slot.input.name], slot) for slot in slots}
    count = len(columns[main.name])
    for name, column in columns.items():
        if len(column) == 1 and count:
            columns[name] = Column([replace(column.blocks[0], count=count, repeated=True)])
        elif count and len(column) != count:
            raise BadInput(
                f"There are {count} samples for '{main.name}' but {len(column)} for '{name}'. "
                "Give every input the same number."
            )
    notes = [
        f"The samples for '{value.name}' are 8-bit, and were not scaled. If the model wants 0-1, scale them first."
        for value in inputs
        if chosen[value.name].dtype == np.uint8 and value.dtype.kind == "f"
    ]
    labels = arrays.get(LABELS_KEY) if labelled else None
    return Found(slots, columns, notes, numeric(labels) if isinstance(labels, Stored) else labels)


def _column(array: np.ndarray | Stored, slot: Slot) -> Column:
    if isinstance(array, Stored):
        if not array.fortran and not batch_axis_in(array.shape, slot):
            fit = find_fit(array.shape, array.dtype, slot)
            return Column([Block(*array.locate(), fit.count, fit.stored, array.dtype, fit)])
        array = numeric(array)
    spool = Spool()
    add_samples(spool, array, slot)
    return spool.column()
