"""A table of numbers, a sample to a row, as a tabular model takes it."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pfa_onnx.errors import BadInput
from pfa_onnx.samples.arrays import from_arrays
from pfa_onnx.samples.found import Found
from pfa_onnx.samples.inputs import Input, Slot, find_slots, listed
from pfa_onnx.samples.labels import HEADING, label_column, own_labels
from pfa_onnx.samples.sheets import Sheet, read_sheet
from pfa_onnx.samples.streams import from_stream

ROW_HEADING = re.compile(r"#|unnamed: 0|index|row|(.*[ _])?id")
FEATURES_TOO = ("y", "class", "category")  # headings of labels that a feature may have as well
NOT_A_NUMBER = "Write a plain number there, such as -1234.5, or remove the row."


def from_features(path: Path, inputs: Sequence[Input], *, labelled: bool) -> Found:
    sheet = read_sheet(path, HEADING)
    if not sheet.rows:
        return from_stream([], inputs, labelled=False)
    slots = find_slots(inputs)
    if all(value.name.lower() in sheet.headings for value in inputs) and all(_size(slot) == 1 for slot in slots):
        chosen = [[sheet.headings.index(value.name.lower())] for value in inputs]
    elif len(slots) == 1:
        chosen = [_feature_columns(sheet, slots[0])]
    else:
        raise BadInput(
            f"{path} has no column for each of the model's inputs, {listed(inputs)}. "
            "Head a column with each input's name, save an .npz, or add --preprocess FILE.py:FN."
        )
    arrays = {
        slot.input.name: sheet.numbers(columns, NOT_A_NUMBER).reshape(len(sheet.rows), *_row_shape(slot))
        for slot, columns in zip(slots, chosen)
    }
    used = [column for columns in chosen for column in columns]
    unused = [column for column in sheet.filled_columns() if column not in used]
    note = f"Read {sheet.named(used)}, in that order and unscaled" + f", and not {sheet.named(unused)}" * bool(unused)
    label = label_column(sheet)
    labels = own_labels(sheet, label) if labelled and label not in used else None
    # As if labelled, so that rows are never taken for the whole feeds of a model with no batch axis.
    return replace(from_arrays(arrays, inputs, labelled=True), notes=[f"{note}."], labels=labels)


def _size(slot: Slot) -> int | None:
    """How many numbers a sample has, if the model says."""
    shape = slot.sample_shape
    return None if shape is None or None in shape else math.prod(size or 1 for size in shape)


def _row_shape(slot: Slot) -> list[int]:
    shape = [-1] if slot.sample_shape is None else [size or -1 for size in slot.sample_shape]
    return shape if _size(slot) else [1] * (len(shape) - 1) + [-1]


def _feature_columns(sheet: Sheet, slot: Slot) -> list[int]:
    """The columns of numbers, less the label and the row's number. A doubtful one stays if the model needs it."""
    numeric = [column for column in sheet.filled_columns() if sheet.is_numeric(column)]
    if not numeric:
        raise BadInput(
            f"{sheet.path} holds text, but the model's inputs are not just token ids and their masks. "
            "Add --preprocess FILE.py:FN, where FN turns a line into a feed."
        )
    label = label_column(sheet)
    numeric = [column for column in numeric if column != label or sheet.headings[column] in FEATURES_TOO]
    numeric = [column for column in numeric if not _numbers_rows(sheet, column)]
    unlabelled = [column for column in numeric if column != label]
    first_counts = [0] * sheet.counts_rows(0)
    readings = ([c for c in unlabelled if c not in first_counts], unlabelled, numeric)
    for columns in readings:
        if columns and _size(slot) in (None, len(columns)):
            return columns
    raise BadInput(
        f"{sheet.path} has {len(unlabelled)} features, in {sheet.named(unlabelled)}, but {slot.input} takes "
        f"{_size(slot)}. Give just the model's features, as numbers and in its order, and head any label 'label'."
    )


def _numbers_rows(sheet: Sheet, column: int) -> bool:
    """Headed like an id, or left unheaded as pandas leaves its index, and different in every row."""
    heading = sheet.headings[column]
    is_id = ROW_HEADING.fullmatch(heading) if heading else column == 0 and any(sheet.headings)
    return bool(is_id) and len(set(sheet.cells(column))) == len(sheet.rows)
