"""Sentences, or pairs of them, in a text file."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pfa_onnx.errors import BadInput
from pfa_onnx.samples.labels import HEADING, label_column, own_labels
from pfa_onnx.samples.sheets import DELIMITERS, Sheet, mostly, read_sheet
from pfa_onnx.samples.text import TAB

# The headings of a pair's first half, of a sentence or either half, and of a pair's second half.
PLACES = (
    r"query|question|premise|anchor|(?:sentence|text|question|sent)[ _]?[1a]",
    r"sentences?|texts?",
    r"text_pair|hypothesis|passage|document|context|answer|positive|(?:sentence|text|question|sent)[ _]?[2b]",
)
TEXT_HEADING = re.compile("|".join(f"({place})" for place in PLACES), re.IGNORECASE)
KNOWN_HEADING = re.compile(f"{TEXT_HEADING.pattern}|{HEADING.pattern}", re.IGNORECASE)


@dataclass(frozen=True)
class Sentences:
    texts: list[list[str]]  # one or two for each sample
    labels: np.ndarray | None
    notes: list[str]


def read_sentences(path: Path, *, labelled: bool) -> Sentences | None:
    """None if the file has only numbers."""
    # A comma in a sentence is no delimiter, unless headings or the file's suffix say so.
    sheet = read_sheet(path, KNOWN_HEADING, DELIMITERS if path.suffix.lower() == ".csv" else TAB)
    columns = _text_columns(sheet)
    if not columns:
        return None
    whole = {line: row for line, row in sheet.rows.items() if all(row[column] for column in columns)}
    notes = []
    if len(sheet.filled_columns()) > 1:
        unused = [column for column in sheet.filled_columns() if column not in columns]
        read = f"Read {'pairs' if len(columns) == 2 else 'sentences'} from {sheet.named(columns)}"
        notes.append(f"{read}, and no text from {sheet.named(unused)}." if unused else f"{read}.")
    elif marks := [mark for mark in DELIMITERS if whole and all(mark in row[columns[0]] for row in whole.values())]:
        notes.append(f"Every line has {marks[0]!r}, and is read as one sentence. A pair is separated by a tab.")
    if lacking := sorted(sheet.rows.keys() - whole.keys()):
        if len(lacking) > len(whole):
            raise BadInput(
                f"Most rows of {path}, such as line {lacking[0]}, lack a text in {sheet.named(columns)}. Fill them in."
            )
        notes.append(f"Skipped {len(lacking)} of the rows, such as line {lacking[0]}: a text is missing.")
    labels = own_labels(replace(sheet, rows=whole), label_column(sheet)) if labelled else None
    return Sentences([[" ".join(row[column].split()) for column in columns] for row in whole.values()], labels, notes)


def _text_columns(sheet: Sheet) -> list[int]:
    """One, or the two of a pair in their order; none if all are numbers."""
    filled = sheet.filled_columns()
    texts = [column for column in filled if not sheet.is_numeric(column)]
    places = {
        column: heading.lastindex or 0
        for column, heading in enumerate(map(TEXT_HEADING.fullmatch, sheet.headings))
        if heading and not sheet.is_numeric(column)
    }
    if {"text", "text_pair"} <= set(sheet.headings):
        return [sheet.headings.index("text"), sheet.headings.index("text_pair")]
    if len(places) == 2 or list(places.values()) == [2]:
        return sorted(places, key=places.__getitem__)
    texts = [column for column in texts if not HEADING.fullmatch(sheet.headings[column])]
    prose = [column for column in texts if mostly(" " in cell or not cell.isascii() for cell in sheet.cells(column))]
    if len(texts) < 2:
        return texts
    if len(places) < 2 and len(prose) == 2 and (sheet.delimiter == TAB or any(sheet.headings)):
        return sorted(prose, key=lambda column: places.get(column, 2))
    if len(places) == 1 and prose == list(places):
        return prose
    raise BadInput(
        f"{sheet.path} has text in {sheet.named(texts)}, and it is unclear what the model reads. "
        "Head a sentence 'text', and a pair 'text' and 'text_pair'."
    )
