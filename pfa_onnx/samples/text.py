"""Lines and tables in text files, however Windows or a spreadsheet saved them."""

import csv
import json
import re
import unicodedata
from pathlib import Path

from pfa_onnx import limits
from pfa_onnx.errors import BadInput

DELIMITERS = "\t;,|"


def read_text(path: Path) -> str:
    if path.stat().st_size > limits.TEXT_BYTES:
        raise BadInput(
            f"{path} is over {limits.TEXT_BYTES >> 20} MiB, the limit for text. A thousand lines are enough."
        )
    data = path.read_bytes()
    try:
        return unicodedata.normalize("NFC", data.decode(json.detect_encoding(data)))
    except UnicodeError as error:
        raise BadInput(f"{path} is not UTF-8 text. Save it again with the UTF-8 encoding.") from error


def read_lines(path: Path) -> list[str]:
    """The lines that are not blank."""
    return [line for line in map(str.strip, re.split(r"[\r\n]+", read_text(path))) if line]


def read_table(path: Path) -> list[list[str]]:
    """The rows that are not blank, split at the delimiter that most lines have."""
    lines = re.findall(r"[^\r\n]*[\r\n]+|[^\r\n]+", read_text(path))
    unquoted = [re.sub(r'"[^"]*"', "", line) for line in lines[:100]]
    delimiter = max(DELIMITERS, key=lambda mark: sum(mark in line for line in unquoted))
    try:
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        cells = [[cell.strip() for cell in row] for row in rows]
    except csv.Error:  # quotes that are part of the text, as in most .tsv files
        cells = [[cell.strip() for cell in line.split(delimiter)] for line in lines]
    return [row for row in cells if any(row)]


def find_header(rows: list[list[str]], names: re.Pattern[str]) -> tuple[int, int] | None:
    """The row and column of the heading that `names` matches. A title may stand above it."""
    places = ((number, column, cell) for number, row in enumerate(rows[:10]) for column, cell in enumerate(row))
    found = [
        (len(list(filter(None, rows[number]))), -number, -column)
        for number, column, cell in places
        if names.fullmatch(cell)
    ]
    return (-max(found)[1], -max(found)[2]) if found else None
