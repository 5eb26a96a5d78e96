"""A text file as lines, and lines as rows of cells."""

import csv
import json
import re
import statistics
import unicodedata
from contextlib import suppress
from io import StringIO
from pathlib import Path

from pfa_onnx import limits
from pfa_onnx.errors import BadInput

TAB, SPACE = "\t", " "
COMMAS = ";|,"  # and their like, which texts have too; the rarest first
UNSPLIT = "\x1f"  # the delimiter of a single column: no text has it
USUAL_CELL_LINES = 5  # of a cell that has line breaks
QUOTED = re.compile(r'"((?:[^"]|"")*)"')
NUMERAL = re.compile(r"[-+−(]?[.,]?\d[\d.,\xa0\u202f]*(e[-+]?\d+)?[-)%]?|true|false", re.IGNORECASE)

Rows = dict[int, list[str]]  # those that are not blank, by their first line, counted from 1


def read_lines(path: Path) -> list[str]:
    """Every line, with its end."""
    if path.stat().st_size > limits.TEXT_BYTES:
        raise BadInput(
            f"{path} is over {limits.TEXT_BYTES >> 20} MiB, the limit for text. A thousand lines are enough."
        )
    data = path.read_bytes()
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeError as error:
        raise BadInput(f"{path} is not UTF-8 text. Save it again with the UTF-8 encoding.") from error
    return StringIO(unicodedata.normalize("NFC", text), newline=None).readlines()


def split_lines(lines: list[str], delimiter: str) -> Rows:
    """A row for each line."""
    rows = _stripped({number: _cells(line.strip(" \n"), delimiter) for number, line in enumerate(lines, 1)})
    # A writer that quotes cells doubles the quotes inside them. A single one there shows that all are text.
    if delimiter in COMMAS or any('"' in cell.replace('""', "")[1:-1] for row in rows.values() for cell in row):
        return rows
    return _stripped({number: list(map(_unquoted, row)) for number, row in rows.items()})


def split_rows(lines: list[str], delimiter: str, heading_line: int = 0) -> Rows:
    """A quoted cell may run over lines, unless the quotes are part of the text, as in most .tsv files."""
    by_line = split_lines(lines, delimiter)
    widths = {len(row) for number, row in by_line.items() if number >= heading_line}
    if delimiter == SPACE or (len(widths) == 1 and delimiter != UNSPLIT):  # every line is a whole row
        return by_line
    csv.field_size_limit(limits.TEXT_BYTES)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        rows = {reader.line_num - "".join(row).count("\n"): row for row in reader}
    except csv.Error:
        return by_line
    spans = [range(first, first + breaks + 1) for first, row in rows.items() if (breaks := "".join(row).count("\n"))]
    if delimiter == UNSPLIT:  # any line is a whole row: a few quotes that would swallow many lines are strays
        opened = sum(line.startswith('"') for line in lines)
        strays = opened < min(max(map(len, spans), default=0) - USUAL_CELL_LINES, len(rows) / 2)
    else:
        swallowed = {len(by_line[number]) for span in spans for number in span if number in by_line}
        strays = swallowed == {usual_width(by_line)}
    return by_line if strays else _stripped(rows)


def usual_width(rows: Rows) -> int:
    return statistics.mode(map(len, rows.values())) if rows else 0


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == SPACE:
        return _words(line)
    if delimiter in COMMAS and '"' in line:
        with suppress(csv.Error):
            return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
    return line.split(delimiter)


def _unquoted(cell: str) -> str:
    return quoted[1].replace('""', '"') if (quoted := QUOTED.fullmatch(cell)) else cell


def _words(line: str) -> list[str]:
    """What stands beside numbers is one cell, as a file's name may have spaces."""
    words = line.removeprefix("# ").split()
    places = [place for place, word in enumerate(words) if not NUMERAL.fullmatch(word)]
    if 0 < len(places) < len(words):
        words[places[0] : places[-1] + 1] = [" ".join(words[places[0] : places[-1] + 1])]
    return words


def _stripped(rows: Rows) -> Rows:
    return {number: cells for number, row in rows.items() if any(cells := [cell.strip() for cell in row])}
