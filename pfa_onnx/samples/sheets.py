"""A table in a text file, however a script or a spreadsheet saved it: its headings, its cells and its numbers."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pfa_onnx.errors import BadInput
from pfa_onnx.samples.text import (
    COMMAS,
    NUMERAL,
    SPACE,
    TAB,
    UNSPLIT,
    Rows,
    read_lines,
    split_lines,
    split_rows,
    usual_width,
)

DELIMITERS = TAB + COMMAS
INSPECTED = 100  # lines
MOST_TITLES = 20  # rows above the headings
LEAST_PROSE = 0.9  # the share of rows with a sentence, above which a first row without one is a heading
LEAST_REGULAR = 0.8  # the share of rows of one width that makes a table; titles and flaws are the rest
WRAPPING = re.compile(r"(```\w*|sep=.)\s*")  # a code fence, or Excel's hint
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([,\s]\d{3})+(\.\d*)?")  # by thousands
SWAPPED_MARKS = str.maketrans(".,", ",.")
TRUTHS = {"true": "1", "false": "0"}


@dataclass(frozen=True)
class Sheet:
    """Rows of one width. Headings are in lower case, and empty where the file has none."""

    path: Path
    headings: list[str]
    rows: Rows
    delimiter: str

    def cells(self, column: int) -> list[str]:
        return [row[column] for row in self.rows.values()]

    def filled_columns(self) -> list[int]:
        return [column for column in range(len(self.headings)) if any(row[column] for row in self.rows.values())]

    def is_numeric(self, column: int) -> bool:
        return mostly(NUMERAL.fullmatch(cell) for cell in self.cells(column) if cell)

    def counts_rows(self, column: int) -> bool:
        steps = enumerate(map(_number, self.cells(column)))
        return {number - step for step, number in steps} in ({0}, {1})

    def named(self, columns: Sequence[int]) -> str:
        names = [f"'{self.headings[column]}'" if self.headings[column] else str(column + 1) for column in columns]
        listed = ", ".join(names if len(names) < 9 else [*names[:4], "...", names[-1]])
        return f"column{'s' * (len(names) != 1)} {listed}"

    def numbers(self, columns: Sequence[int], advice: str) -> np.ndarray:
        """Rows x columns. The decimal mark is the one that reads more of the cells."""
        cells = [row[column] for row in self.rows.values() for column in columns]
        values = np.array([_number(cell) for cell in cells])
        if any("," in cell for cell in cells):
            by_comma = np.array([_number(cell.translate(SWAPPED_MARKS)) for cell in cells])
            gain = np.isfinite(by_comma).sum() - np.isfinite(values).sum()
            if gain == 0 and np.isfinite(values).all():
                cell = next(cell for cell in cells if "," in cell)
                raise BadInput(f"In {self.path}, the comma of {cell} may mark decimals or thousands. Write no commas.")
            values = by_comma if gain > 0 else values
        for place in np.flatnonzero(~np.isfinite(values))[:1].tolist():
            line, column = list(self.rows)[place // len(columns)], columns[place % len(columns)]
            held = f"'{cells[place][:40]}'" if cells[place] else "nothing"
            raise BadInput(f"Line {line} of {self.path} has {held} in {self.named([column])}. {advice}")
        return values.reshape(len(self.rows), len(columns))


def _number(cell: str) -> float:
    cell = TRUTHS.get(cell.lower(), cell.replace("−", "-"))
    try:
        return float(re.sub(r"[,\s]", "", cell) if GROUPED.fullmatch(cell) else cell)
    except ValueError:
        return math.nan


def mostly(votes: Iterable[object]) -> bool:
    tally = Counter(map(bool, votes))
    return tally[True] > tally[False]


def is_prose(cell: str) -> bool:
    """Several words, or a script that has no spaces, whose letters take three bytes."""
    return SPACE in cell or len(cell.encode()) > 2 * len(cell)


def read_sheet(path: Path, known: re.Pattern[str], delimiters: str = DELIMITERS + SPACE) -> Sheet:
    """A row with a `known` heading shows the delimiter. Failing that, it is the one of `delimiters` that rows share."""
    lines = ["\n" if WRAPPING.fullmatch(line) else line for line in read_lines(path)]
    first = lines[:INSPECTED]
    while len(first) > INSPECTED // 2 and "".join(first).count('"') % 2:  # not in the middle of a quoted cell
        first.pop()
    shared = next((mark for mark in delimiters if _is_table(split_rows(first, mark))), UNSPLIT)
    if shared in COMMAS and _has_one_heading(first, shared):
        shared = UNSPLIT
    delimiter, heading_line = _known_headings(first, known, shared) or (shared, 0)
    is_list = delimiter == UNSPLIT and path.suffix.lower() == ".txt"
    rows = split_lines(lines, delimiter) if is_list else split_rows(lines, delimiter, heading_line)
    heading_line = heading_line or _line_above_numbers(rows) or _line_of_names(rows)
    headings = rows.get(heading_line, [])
    rows = {line: row for line, row in rows.items() if line > heading_line and row != headings}
    if not any(map(known.fullmatch, headings)) and sum(map(bool, headings)) < usual_width(rows) - 1:
        headings = []  # only a title
    if headings and rows and rows[max(rows)][0].lower() in ("total", "totals"):
        rows.popitem()
    width = _filled_width(headings) or usual_width(rows)
    for line, row in rows.items():
        if _filled_width(row) > width:
            raise BadInput(
                f"Line {line} of {path} has {_filled_width(row)} cells, but the table has {width} columns. "
                f"Put double quotes round a cell that holds {delimiter!r}, and give every column a heading."
            )
    blank = [""] * width
    rows = {line: (row + blank)[:width] for line, row in rows.items()}
    return Sheet(path, [cell.lower().removeprefix("# ") for cell in headings + blank][:width], rows, delimiter)


def _filled_width(row: list[str]) -> int:
    return max((column for column, cell in enumerate(row, 1) if cell), default=0)


def _is_table(rows: Rows) -> bool:
    width = usual_width(rows)
    return width > 1 and sum(len(row) == width for row in rows.values()) >= LEAST_REGULAR * len(rows)


def _known_headings(lines: list[str], known: re.Pattern[str], shared: str) -> tuple[str, int] | None:
    """The delimiter and the line of the fullest row of names among which one is known."""
    found = []
    for mark in {*DELIMITERS, shared, TAB if shared == TAB else UNSPLIT}:
        rows = split_lines(lines, mark)
        if mark != UNSPLIT and not mostly(len(row) > 1 for row in rows.values()):
            continue
        counts = Counter(cell for row in rows.values() for cell in row)  # a class may be called "question" too
        for line, row in list(rows.items())[: MOST_TITLES // 4 if mark == UNSPLIT else MOST_TITLES]:
            is_names = (len(row) > 1 or mark == UNSPLIT) and mostly(len(cell.split()) < 5 for cell in row)
            if is_names and any(known.fullmatch(cell) and counts[cell] < 3 for cell in row):
                found.append((sum(map(bool, row)), -line, mark))
    return (max(found)[2], -max(found)[1]) if found else None


def _line_above_numbers(rows: Rows) -> int:
    """0 if the numbers start at once, or there are none."""
    first = dict(list(rows.items())[:INSPECTED])
    numerals = {line: {c for c, cell in enumerate(row) if NUMERAL.fullmatch(cell)} for line, row in first.items()}
    usual = {c for c in range(usual_width(first)) if mostly(c in columns for columns in numerals.values())}
    above = 0
    for line, row in first.items():
        is_data = 2 * len(numerals[line] & usual) >= len(usual)
        if is_data and (above or not _are_numeric_headings(row, list(first.values())[1:])):
            break
        above = line
    return above


def _are_numeric_headings(row: list[str], below: list[list[str]]) -> bool:
    """Numbers in order, such as wavelengths, years or those of pandas' unnamed columns, unlike the cells below."""
    below = [other for other in below if len(other) == len(row)]
    numbers = {column: _number(cell) for column, cell in enumerate(row) if NUMERAL.fullmatch(cell)}
    if not below or not numbers.keys() >= set(range(1, len(row) - 1)):  # an id or a target may have a name
        return False
    unlike = [_is_unlike(row[column], [other[column] for other in below]) for column in numbers]
    counting = [str(number) for number in range(len(row))]
    if row in (counting, ["", *counting[:-1]]):
        return len(row) > 2 or not row[0] or any(unlike)
    return len(numbers) > 1 and set(np.sign(np.diff(list(numbers.values())))) in ({1}, {-1}) and mostly(unlike)


def _is_unlike(cell: str, others: list[str]) -> bool:
    """The only whole number of its column, or farther from the rest than they are spread."""
    if cell.isdecimal() and not any(other.lstrip("-").isdecimal() for other in others):
        return True
    values = [value for value in map(_number, others) if math.isfinite(value)]
    low, high = min(values, default=0), max(values, default=0)
    return low < high and not 2 * low - high <= _number(cell) <= 2 * high - low


def _line_of_names(rows: Rows) -> int:
    """The first line, if it has bare words where nearly every other has a sentence; else 0."""
    prose = [any(is_prose(cell) or cell.endswith((".", "!", "?")) for cell in row) for row in rows.values()]
    return min(rows) if any(prose) and not prose[0] and sum(prose) >= LEAST_PROSE * (len(rows) - 1) else 0


def _has_one_heading(lines: list[str], delimiter: str) -> bool:
    """One name above sentences, however regular their commas are. Above more names, or numbers, it is a title."""
    whole, rows = split_rows(lines, UNSPLIT), split_rows(lines, delimiter)
    line = _line_of_names(whole)
    if len(rows.get(line, [])) != 1 or _line_above_numbers(rows):
        return False
    return is_prose(list(whole.values())[1][0])
