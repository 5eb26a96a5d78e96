"""The true class of each sample: from a file, from class folders, or from the samples themselves."""

import re
from dataclasses import replace
from os import PathLike
from pathlib import Path, PureWindowsPath
from typing import Any
from unicodedata import normalize

import numpy as np

from pfa_onnx.errors import BadInput
from pfa_onnx.samples.arrays import LABELS_KEY, numeric, open_arrays
from pfa_onnx.samples.found import Found
from pfa_onnx.samples.loaders import as_array
from pfa_onnx.samples.sheets import Sheet, read_sheet

FOLDERS = "folders"
LABEL_WORDS = ["label", "target", "class", "category", "y"]  # the surest first: `y` may be a coordinate
HEADING = re.compile(rf"(?:# )?({'|'.join(LABEL_WORDS)})s?(?:[ _]?(?:id|index|idx))?", re.IGNORECASE)
NOT_AN_INDEX = "That is no class index. Give each sample's class as its number in the model's output."
SHOWN_CLASSES = 20
NO_CLASS = (-100, -1)  # the usual marks of a token or pixel that is not scored


def is_word(labels: Any, word: str) -> bool:
    return isinstance(labels, str | PathLike) and str(labels) == word


def read_labels(labels: Any, found: Found) -> tuple[np.ndarray, list[str]]:
    """int64 labels, one per sample or per position in it, and what to tell the user about them."""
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
    if values.ndim > 1:
        wrong &= ~np.isin(values, NO_CLASS)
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
    sheet = read_sheet(path, HEADING)
    rows = {line: row for line, row in sheet.rows.items() if not row[0].startswith("# ")}
    if len(rows) == 1:
        return sheet.numbers(sheet.filled_columns(), NOT_AN_INDEX)[0]
    if not rows:
        return np.zeros(0)
    sheet = replace(sheet, rows=rows)
    column = label_column(sheet)
    column = _unheaded_column(sheet) if column is None else column
    return sheet.numbers([column], NOT_AN_INDEX)[_row_of_each_file(sheet, column, files), 0]


def label_column(sheet: Sheet) -> int | None:
    """The column whose heading most surely means the label. Of `label` and `label_id`, the one of numbers."""
    ranked = [
        (LABEL_WORDS.index(heading[1]), not sheet.is_numeric(column), column)
        for column, heading in enumerate(map(HEADING.fullmatch, sheet.headings))
        if heading and (heading[1] != "y" or "x" not in sheet.headings or len(sheet.headings) == 2)
    ]
    return min(ranked)[2] if ranked else None


def own_labels(sheet: Sheet, column: int | None) -> np.ndarray | None:
    return None if column is None else sheet.numbers([column], NOT_AN_INDEX)[:, 0]


def _unheaded_column(sheet: Sheet) -> int:
    """The one column of numbers, apart from those that identify a row and the zeros after a decimal comma."""
    filled = sheet.filled_columns()
    distinct = {column: len(set(sheet.cells(column))) == len(sheet.rows) for column in filled}
    numeric = [column for column in filled if sheet.is_numeric(column)]
    if any(not distinct[column] for column in filled if column not in numeric):  # names of classes
        numeric = [column for column in numeric if not distinct[column]]
    if len(filled) > 1:
        numeric = [c for c in numeric if not (sheet.counts_rows(c) and (c == 0 or len(numeric) > 1))]
    if len(numeric) > 1:
        numeric = [column for column in numeric if "".join(sheet.cells(column)).strip("0")] or numeric[:1]
    if len(numeric) > 1:
        raise BadInput(f"{sheet.path} has several columns of numbers. Head the right one 'label', or keep only that.")
    return numeric[0] if numeric else max(filled, key=lambda column: (not distinct[column], column))


def _row_of_each_file(sheet: Sheet, labels: int, files: list[Path]) -> list[int]:
    """Rows that name the samples' files may come in any order; others are in the samples' order."""
    suffixes = {file.suffix.lower() for file in files} - {""}
    named: dict[str, list[tuple[tuple[str, ...], int]]] = {}
    for number, row in enumerate(sheet.rows.values() if files else []):
        for name in (PureWindowsPath(cell.lower()) for cell in row):  # reads both kinds of slash
            if name.suffix in suffixes:
                named.setdefault(name.name, []).append((name.parts[::-1], number))
    if not named:
        return _row_of_each_stem(sheet, labels, [file.stem for file in files])
    numbers = []
    for file in files:
        parts = PureWindowsPath(normalize("NFC", str(file)).lower()).parts[::-1]
        fitting = [n for listed, n in named.get(parts[0], []) if all(a == b for a, b in zip(listed, parts))]
        if len(fitting) != 1:
            raise BadInput(
                f"{sheet.path} has {len(fitting) or 'no'} lines for {file}. Give each sample one, with its folder."
            )
        numbers += fitting
    return numbers


def _row_of_each_stem(sheet: Sheet, labels: int, stems: list[str]) -> list[int]:
    """A column of ids may name the files without their suffix."""
    for column in sheet.filled_columns():
        numbers = {cell: number for number, cell in enumerate(sheet.cells(column))}
        if column != labels and 0 < len(stems) == len(numbers.keys() & stems):
            return [numbers[stem] for stem in stems]
    return list(range(len(sheet.rows)))
