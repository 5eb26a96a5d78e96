"""Write samples as an .npz of feeds, for a quantiser or a later run."""

import zipfile
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path

import numpy as np

from pfa_onnx.errors import BadInput
from pfa_onnx.files import atomic_write, check_writable
from pfa_onnx.samples.arrays import LABELS_KEY
from pfa_onnx.samples.inputs import Slot
from pfa_onnx.samples.sets import Samples
from pfa_onnx.samples.storage import Column, rows_per_piece


def check_samples_path(path: str | PathLike[str]) -> None:
    """Refuse, before the long work, a path that cannot take the samples."""
    if Path(path).suffix.lower() != ".npz":
        raise BadInput(f"Samples are saved as an .npz, which {path} is not. End the name with .npz.")
    check_writable(path)


def save_samples(samples: Samples, path: str | PathLike[str]) -> None:
    """One array per input, samples along its first axis. If their shapes differ, one per sample, as NAME/INDEX."""
    check_samples_path(path)
    columns, rows = samples.table.columns, samples.rows
    uniform = all(len({block.shape for block in column.blocks}) == 1 for column in columns.values())
    with atomic_write(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for slot in samples.table.slots:
            name, column = slot.input.name, columns[slot.input.name]
            if uniform:
                _write(archive, name, len(rows), _pieces(column, rows, slot))
            else:
                for index in range(len(rows)):
                    _write(archive, f"{name}/{index}", 1, _pieces(column, rows[index : index + 1], slot))
        if samples.labels is not None and LABELS_KEY not in columns:
            _write(archive, LABELS_KEY, len(rows), [samples.labels])


def _pieces(column: Column, rows: np.ndarray, slot: Slot) -> Iterator[np.ndarray]:
    step = rows_per_piece(column.blocks[0].row_bytes)
    for start in range(0, len(rows), step):
        piece = column.read(rows[start : start + step])
        # A batch axis that is not in front stays, with length 1, so that each row is a feed.
        yield np.expand_dims(piece, 1 + slot.batch_axis) if slot.batch_axis else piece


def _write(archive: zipfile.ZipFile, name: str, count: int, pieces: Iterable[np.ndarray]) -> None:
    # A bare ZipInfo has a fixed date, so the same samples give the same bytes.
    with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
        for index, piece in enumerate(pieces):
            if index == 0:
                header = {"descr": piece.dtype.str, "fortran_order": False, "shape": (count, *piece.shape[1:])}
                np.lib.format.write_array_header_1_0(member, header)
            member.write(piece.tobytes())
