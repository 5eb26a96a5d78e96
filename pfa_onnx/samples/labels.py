"""The true class of each sample: from a file, from class folders, or from the samples themselves."""

import re
from os import PathLike
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from pfa_onnx.errors import BadInput
from pfa_onnx.samples.arrays import LABELS_KEY, numeric, open_arrays
from pfa_onnx.samples.found import Found
from pfa_onnx.samples.streams import as_array
from pfa_onnx.samples.text import find_header, read_table

FOLDERS = "folders"
HEADING = re.compile(r"(labels?|class|target|y)([ _]?(id|index|idx))?", re.IGNORECASE)
NUMBER = re.compile(r"[+-]?\d+([.,]\d*)?(e[+-]?\d+)?", re.IGNORECASE)
SHOWN_CLASSES = 20


def is_word(labels: Any, word: str) -> bool:
    return isinstance(labels, str | PathLike) and str(labels) == word


def read_labels(labels: Any, found: Found) -> tuple[np.ndarray, list[str]]:
    """int64 labels, one per sample, and what to tell the user about them."""
    notes: list[str] = []
    if is_word(labels, FOLDERS):
        values, notes = _from_folders(found.files)
    elif is_word(labels, LABELS_KEY):
        if found.labels is None:
            raise BadInput(
                f"The samples come with no '{LABELS_KEY}'. Give --labels a file with a class for each sample."
            )
        values = found.labels
    elif isinstance(labels, str | PathLike):
        values = _from_file(Path(labels), found.files)
    else:
        values = as_array(labels)
    return _checked(values, len(found)), notes


def _checked(values: np.ndarray, count: int) -> np.ndarray:
    if values.dtype.kind not in "fiub":
        raise BadInput("The labels are not numbers. Give each sample's class as its index in the model's output.")
    values = np.atleast_1d(values.squeeze())
    if values.ndim == 2 and np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all():
        values = values.argmax(axis=1)
    if len(values) != count:
        raise BadInput(f"There are {len(values)} labels for {count} samples. Give one per sample, in the same order.")
    wrong = ~((values >= 0) & (values < 2**31) & (values == np.floor(values)))
    if wrong.any():
        raise BadInput(
            f"The label {values[wrong][0]:g} is not a class index. Give whole numbers from 0, "
            "or score the model with --metric."
        )
    return values.astype(np.int64)


def _from_folders(files: list[Path]) -> tuple[np.ndarray, list[str]]:
    loose = next((file for file in files if len(file.parts) < 2), None)
    if loose or not files:
        cause = f"{loose} is in none" if loose else "the samples are not such a folder"
        raise BadInput(
            f"--labels folders needs a folder for each class, but {cause}. Sort them, or give a labels file."
        )
    names = sorted({file.parts[0] for file in files})
    if all(name.isdecimal() for name in names):
        classes, note = {name: int(name) for name in names}, "Each folder's name is taken as its class index."
    else:
        classes = {name: index for index, name in enumerate(names)}
        shown = ", ".join(f"{name} = {index}" for index, name in enumerate(names[:SHOWN_CLASSES]))
        rest = f" ... {names[-1]} = {len(names) - 1}" if len(names) > SHOWN_CLASSES else ""
        note = f"Classes, from the folders in sorted order: {shown}{rest}."
    return np.array([classes[file.parts[0]] for file in files]), [note]


def _from_file(path: Path, files: list[Path]) -> np.ndarray:
    if not path.is_file():
        raise BadInput(f"There is no file {path}. Give --labels an .npy or text file, '{FOLDERS}' or '{LABELS_KEY}'.")
    if path.suffix.lower() not in (".npy", ".npz"):
        return _from_text(path, files)
    with open_arrays(path) as arrays:
        if LABELS_KEY not in arrays and len(arrays) != 1:
            raise BadInput(f"{path} has no array named '{LABELS_KEY}'. Save the labels under that name, or as an .npy.")
        return numeric(arrays.get(LABELS_KEY) or next(iter(arrays.values())))


def _from_text(path: Path, files: list[Path]) -> np.ndarray:
    """A label a line, perhaps under a heading and beside a row number or a file name."""
    rows = [row for row in read_table(path) if not row[0].startswith("#")]
    if all(len(row) == 1 for row in rows):  # separated by spaces, as in ImageNet's val.txt
        rows = [row[0].rsplit(maxsplit=1) if len(rows) > 1 else row[0].split() for row in rows]
    if len(rows) == 1:
        rows = [[cell] for cell in rows[0] if cell]
    if header := find_header(rows, HEADING):
        rows, column = rows[header[0] + 1 :], header[1]
    else:
        rows = _without_titles(rows)
        column = _label_column(rows, path)
    return class_indices(rows, column, path)[_row_of_each_file(rows, files, path)]


def class_indices(rows: list[list[str]], column: int, path: Path) -> np.ndarray:
    cells = [row[column] if column < len(row) else "" for row in rows]
    for row, cell in zip(rows, cells):
        if not NUMBER.fullmatch(cell):
            raise BadInput(
                f"In {path}, '{' '.join(row)[:60]}' has no class index. Give each sample's class as a number."
            )
    return np.array([float(cell.replace(",", ".")) for cell in cells])


def _numeric_columns(row: list[str]) -> list[int]:
    return [column for column, cell in enumerate(row) if NUMBER.fullmatch(cell)]


def _without_titles(rows: list[list[str]]) -> list[list[str]]:
    """From the first row that has numbers where the middle row has them."""
    patterns = [_numeric_columns(row) for row in rows]
    return rows[patterns.index(patterns[len(rows) // 2]) :] if rows else []


def _label_column(rows: list[list[str]], path: Path) -> int:
    """The one column of numbers, apart from row numbers and the zeros after a decimal comma."""
    columns = _numeric_columns(rows[0]) if rows else []
    if len(columns) > 1:
        counting = [str(number) for number in range(len(rows) + 1)]
        cells = {column: [row[column] for row in rows if column < len(row)] for column in columns}
        columns = [c for c in columns if cells[c] not in (counting[:-1], counting[1:]) and "".join(cells[c]).strip("0")]
    if len(columns) > 1:
        raise BadInput(f"{path} has several columns of numbers. Head the right one 'label', or keep only that one.")
    return columns[0] if columns else 0


def _row_of_each_file(rows: list[list[str]], files: list[Path], path: Path) -> list[int]:
    """Rows that name the samples' files may come in any order; others are in the samples' order."""
    suffixes = {file.suffix.lower() for file in files} - {""}
    named: dict[str, list[tuple[tuple[str, ...], int]]] = {}
    for number, row in enumerate(rows if files else []):
        for name in (PureWindowsPath(cell.lower()) for cell in row):  # reads both kinds of slash
            if name.suffix in suffixes:
                named.setdefault(name.name, []).append((name.parts[::-1], number))
    if not named:
        return list(range(len(rows)))
    numbers = []
    for file in files:
        parts = PureWindowsPath(str(file).lower()).parts[::-1]
        fitting = [n for listed, n in named.get(parts[0], []) if all(a == b for a, b in zip(listed, parts))]
        if len(fitting) != 1:
            raise BadInput(
                f"{path} has {len(fitting) or 'no'} lines for {file}. Give each sample one, with its folder."
            )
        numbers += fitting
    return numbers
