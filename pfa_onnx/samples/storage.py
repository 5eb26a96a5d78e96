"""Rows of samples on disk. Plain reads, because the resident pages of a memory map would count as memory."""

import math
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from io import FileIO
from itertools import pairwise
from pathlib import Path
from typing import cast

import numpy as np

from pfa_onnx import limits
from pfa_onnx.errors import BadInput
from pfa_onnx.samples.inputs import Shape, spell

PIECE_BYTES = 4 * 2**20  # read at a time; small enough to stay in the processor's cache
BYTES_PER_READ = 2**15  # copying this much costs no more than a further call

Convert = Callable[[np.ndarray], np.ndarray]


class File:
    """An open file that any thread may read, closed with its last user. With no path, a temporary spool."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path
        self.raw = FileIO(path) if path else cast(FileIO, tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        self.lock = threading.Lock()
        self.written = 0
        weakref.finalize(self, self.raw.close)

    def read_into(self, array: np.ndarray, offset: int) -> None:
        rest = array.reshape(-1).view(np.uint8).data
        with self.lock:
            self.raw.seek(offset)
            while rest:
                done = self.raw.readinto(rest)
                if not done:
                    raise BadInput(f"{self.path} is cut short, or changed while it was in use. Save it again.")
                rest = rest[done:]

    def append(self, data: bytes) -> int:
        """Add `data` at the end, and return where it starts."""
        start, rest = self.written, memoryview(data)
        _check_unpacked(start + len(data))
        with self.lock:
            self.raw.seek(start)
            try:
                while rest:
                    rest = rest[self.raw.write(rest) :]
            except OSError as error:
                raise _no_room(str(error.strerror)) from error
        self.written += len(data)
        return start


def check_spool_size(size: int) -> None:
    """Refuse now what would fail after minutes of unpacking."""
    _check_unpacked(size)
    if size and size > shutil.disk_usage(tempfile.gettempdir()).free:
        raise _no_room(f"they need {size >> 20:,} MiB")


def _no_room(cause: str) -> BadInput:
    return BadInput(
        f"Cannot keep the samples in {tempfile.gettempdir()}: {cause}. "
        "Free some space, set TMPDIR to a larger disk, or use fewer samples."
    )


def _check_unpacked(size: int) -> None:
    if size > limits.SPOOL_BYTES:
        raise BadInput(f"The samples unpack to over {limits.SPOOL_BYTES >> 30} GiB, the limit. A thousand are enough.")


def check_count(count: int) -> None:
    if count > limits.MOST_SAMPLES:
        raise BadInput(f"There are over {limits.MOST_SAMPLES:,} samples, the limit. A thousand are enough.")


def check_sample_size(shape: Shape, dtype: np.dtype) -> None:
    if math.prod(shape) * dtype.itemsize > limits.SAMPLE_BYTES:
        raise BadInput(
            f"A sample of {spell(shape)} is over the limit of {limits.SAMPLE_BYTES >> 20} MiB. Use smaller samples."
        )


@dataclass(frozen=True)
class Block:
    """`count` rows that lie one after another in a file. `convert` makes samples of them, as the model wants them."""

    file: File
    offset: int
    count: int
    shape: Shape
    dtype: np.dtype
    convert: Convert = np.asarray
    repeated: bool = False  # one stored row stands for all

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def read(self, rows: np.ndarray) -> np.ndarray:
        rows = np.zeros_like(rows) if self.repeated else rows
        if len(rows) > 1 and (span := int(np.ptp(rows)) + 1) * self.row_bytes <= len(rows) * BYTES_PER_READ:
            stored = np.empty((span, *self.shape), self.dtype)
            self.file.read_into(stored, self.offset + int(rows.min()) * self.row_bytes)
            return self.convert(stored[rows - rows.min()])
        stored = np.empty((len(rows), *self.shape), self.dtype)
        for start, stop in runs(rows - np.arange(len(rows))):
            self.file.read_into(stored[start:stop], self.offset + int(rows[start]) * self.row_bytes)
        return self.convert(stored)


def rows_per_piece(row_bytes: int) -> int:
    return max(1, PIECE_BYTES // max(1024, row_bytes))


def runs(values: np.ndarray) -> list[tuple[int, int]]:
    """Start and stop of each run of equal values."""
    edges = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist(), len(values)]
    return list(pairwise(edges)) if len(values) else []


class Column:
    """All the samples of one input."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks = list(blocks)
        self.starts = np.cumsum([0, *(block.count for block in blocks)])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def read(self, rows: np.ndarray) -> np.ndarray:
        """These samples, stacked. They must have one shape."""
        owners = np.searchsorted(self.starts, rows, side="right") - 1
        parts = [self.blocks[owners[a]].read(rows[a:b] - self.starts[owners[a]]) for a, b in runs(owners)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def pieces(self) -> Iterator[np.ndarray]:
        """Every sample in order, a few megabytes at a time."""
        for block in self.blocks:
            step = rows_per_piece(block.row_bytes)
            for start in range(0, block.count, step):
                yield block.read(np.arange(start, min(start + step, block.count)))


class Spool:
    """Builds a column in a temporary file, for samples that cannot be read again where they came from."""

    def __init__(self) -> None:
        self.file = File()
        self.blocks: list[Block] = []
        self.count = 0

    def add(self, rows: np.ndarray) -> None:
        self.count += len(rows)
        check_count(self.count)
        block = Block(self.file, self.file.append(rows.tobytes()), len(rows), rows.shape[1:], rows.dtype)
        if self.blocks and (self.blocks[-1].shape, self.blocks[-1].dtype) == (block.shape, block.dtype):
            self.blocks[-1] = replace(self.blocks[-1], count=self.blocks[-1].count + block.count)
        elif block.count:
            self.blocks.append(block)

    def column(self, convert: Convert = np.asarray) -> Column:
        return Column([replace(block, convert=convert) for block in self.blocks])
