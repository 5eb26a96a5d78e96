"""Sentences, or pairs of them, in a text file."""

import re
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Literal

import numpy as np

from pfa_onnx.errors import BadInput
from pfa_onnx.samples.labels import HEADING, label_column, own_labels
from pfa_onnx.samples.sheets import DELIMITERS, Sheet, is_prose, mostly, read_sheet
from pfa_onnx.samples.text import TAB

# The headings of a pair's first half, of a sentence or either half, and of a pair's second half.
PLACES = (
    r"query|question|premise|anchor|(?:sentence|text|question|sent)[ _]?[1a]",
    r"sentences?|texts?",
    r"text_pair|hypothesis|passage|document|context|answer|positive|(?:sentence|text|question|sent)[ _]?[2b]",
)
TEXT_HEADING = re.compile("|".join(f"({place})" for place in PLACES), re.IGNORECASE)
KNOWN_HEADING = re.compile(f"{TEXT_HEADING.pattern}|{HEADING.pattern}", re.IGNORECASE)
LABELS_TOO = ("answer", "positive", "context")  # headings of a second half that a column of classes may have as well
DATE = re.compile(
    r"(?=.*\d)(?:[\d\W]|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun)[a-z]*"
    r"|[ap]m|utc|gmt|[a-z]{1,2}[sde]t|st|nd|rd|th|at|t|z)++",
    re.IGNORECASE,
)
FEW_CLASSES = 10
NAME_WORDS, NAME_BYTES = 2, 24  # the most in the usual name of a class
STRAY_TABS = 0.05  # the share of sentences that may have one
HEAD_THEM = "Head a sentence 'text', and a pair 'text' and 'text_pair'."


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
    else:
        notes += _single_column_notes(sheet, columns[0])
    if lacking := sorted(sheet.rows.keys() - whole.keys()):
        if len(lacking) > len(whole):
            raise BadInput(
                f"Most rows of {path}, such as line {lacking[0]}, lack a text in {sheet.named(columns)}. Fill them in."
            )
        notes.append(f"Skipped {len(lacking)} of the rows, such as line {lacking[0]}: a text is missing.")
    labels = own_labels(replace(sheet, rows=whole), label_column(sheet)) if labelled else None
    return Sentences([[" ".join(row[column].split()) for column in columns] for row in whole.values()], labels, notes)


def _single_column_notes(sheet: Sheet, column: int) -> list[str]:
    cells, heading, notes = sheet.cells(column), sheet.headings[column], []
    if heading and not TEXT_HEADING.fullmatch(heading):
        notes.append(f"Took '{heading}' for a heading, and not a sentence.")
    if tabbed := [line for line, row in sheet.rows.items() if TAB in row[column]]:
        found = f"{len(tabbed)} of the {len(cells)} lines of {sheet.path}, such as line {tabbed[0]}, have a tab"
        if len(tabbed) > max(1, STRAY_TABS * len(cells)):
            raise BadInput(f"{found}, as a pair does. Give every line one tab, or none.")
        notes.append(f"{found}, and are read as one sentence.")
    if marks := [mark for mark in DELIMITERS if all(mark in cell for cell in cells)]:
        notes.append(f"Every line has {marks[0]!r}, and is read as one sentence. A pair is separated by a tab.")
    return notes


def _text_columns(sheet: Sheet) -> list[int]:
    """One, or the two of a pair in their order; none if all are numbers."""
    if {"text", "text_pair"} <= set(sheet.headings):
        return [sheet.headings.index("text"), sheet.headings.index("text_pair")]
    kinds = {column: _kind(sheet, column) for column in range(len(sheet.headings)) if not sheet.is_numeric(column)}
    places = {
        column: heading.lastindex or 0
        for column, heading in enumerate(map(TEXT_HEADING.fullmatch, sheet.headings))
        if heading and column in kinds and (heading[0] not in LABELS_TOO or kinds[column] == "text")
    }
    if len(places) == 2 or list(places.values()) == [2]:
        return sorted(places, key=places.__getitem__)
    texts = [
        column for column in sheet.filled_columns() if column in kinds and not HEADING.fullmatch(sheet.headings[column])
    ]
    texts = [
        column
        for column in texts
        if column in places or (kinds[column] != "other" and sheet.headings[column] not in LABELS_TOO)
    ] or texts
    if len(texts) < 2:
        return texts
    prose = [column for column in texts if mostly(map(is_prose, sheet.cells(column)))]
    if len(places) < 2 and len(prose) == 2 and (sheet.delimiter == TAB or any(sheet.headings)):
        if unclear := [column for column in prose if kinds[column] == "unclear" and column not in places]:
            raise BadInput(f"In {sheet.path}, {sheet.named(unclear)} may hold classes or queries. {HEAD_THEM}")
        return sorted(prose, key=lambda column: places.get(column, 2))
    if len(places) == 1 and prose == list(places):
        return prose
    raise BadInput(
        f"{sheet.path} has text in {sheet.named(texts)}, and it is unclear what the model reads. {HEAD_THEM}"
    )


def _kind(sheet: Sheet, column: int) -> Literal["text", "other", "unclear"]:
    """Dates and classes are no text. Short queries repeat as classes do, but are many, and each keeps to its rows."""
    cells = list(filter(None, sheet.cells(column)))
    if mostly(map(DATE.fullmatch, cells)):
        return "other"
    values = set(cells)
    short = mostly(len(value.split()) <= NAME_WORDS and len(value.encode()) <= NAME_BYTES for value in values)
    if not short or not 1 < len(values) <= len(cells) / 3:
        return "text"
    few, in_runs = len(values) <= FEW_CLASSES, len(list(groupby(cells))) == len(values)
    return "unclear" if few == in_runs else "other" if few else "text"
