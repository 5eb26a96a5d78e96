"""What an item of an iterable or a torch DataLoader holds: which parts are inputs, and which the labels."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pfa_onnx.errors import BadInput
from pfa_onnx.samples.arrays import LABELS_KEY, by_input
from pfa_onnx.samples.inputs import Feed, Input

MOST_PARTS = 8  # a longer list of arrays of one shape is a batch, and not inputs and their targets


def as_array(value: Any) -> np.ndarray:
    if isinstance(value, list | tuple) and value and hasattr(value[0], "shape"):
        value = [as_array(part) for part in value]
    elif hasattr(value, "detach"):  # a torch tensor, perhaps on a GPU
        value = value.detach().cpu()
    if any(name in str(getattr(value, "dtype", "")) for name in ("bfloat16", "float8")):  # not NumPy's own types
        value = value.float() if hasattr(value, "float") else value.astype(np.float32)
    try:
        return np.asarray(value)
    except (ValueError, TypeError) as error:
        raise BadInput(
            f"A sample of type {type(value).__name__} is not an array of one shape. Give NumPy arrays."
        ) from error


def calibration_feeds(reader: Any) -> Iterator[Any]:
    """The feeds of onnxruntime's CalibrationDataReader."""
    while (feed := reader.get_next()) is not None:
        yield feed


def named_feeds(items: Iterable[Any], inputs: Sequence[Input]) -> Iterator[Feed]:
    """Each item's arrays by input name, and its labels if it has any."""
    collate = getattr(getattr(items, "collate_fn", None), "__name__", None)
    collated = collate == "default_collate"
    # A loader with a collate function of its own may list the samples of a batch.
    most_listed = 0 if collated else getattr(items, "batch_size", None) or 0
    unbatched = getattr(items, "batch_sampler", True) is None  # such a loader turns each sample's tuple into a list
    lists_are_records = None

    def array(value: Any) -> np.ndarray:
        """torch's collation turns a list in each sample into a list of tensors: one for each position."""
        is_list = isinstance(value, list | tuple) and len(value) > most_listed
        if is_list and (collated or _is_vector_tensor(value[0])):
            return np.moveaxis(as_array([array(part) for part in value]), 0, 1)
        return as_array(value)

    for item in items:
        is_record = isinstance(item, tuple | list) and len(item) > 0
        if is_record and lists_are_records is None:  # once: a short last batch may look like the other kind
            lists_are_records = _is_record(tuple(item) if unbatched else item, inputs, collated, most_listed)
        if is_record and lists_are_records:
            values = _record_values(item, inputs)
        elif isinstance(item, Mapping):
            values = dict(item)
        else:
            values = {"arr_0": array(item) if collated else as_array(item)}
        feed = {name: array(value) for name, value in by_input(values, inputs).items()}
        label: Any = values.get(LABELS_KEY, values.get("label"))
        first = label[0] if isinstance(label, list | tuple) and label else label
        is_number = isinstance(first, int) or (
            hasattr(first, "shape") and (first is label or collated or not first.shape)
        )
        yield ({LABELS_KEY: array(label)} if is_number else {}) | feed  # a detector's targets are lists of dicts


def _is_vector_tensor(value: Any) -> bool:
    return hasattr(value, "detach") and len(value.shape) == 1


def _is_record(item: Sequence[Any], inputs: Sequence[Input], collated: bool, most_listed: int) -> bool:
    """Whether `item` lists the inputs and then targets, and is not just one array written as a list."""
    first, declared = item[0], inputs[0].shape or ()
    if isinstance(first, Mapping) or len(inputs) > 1:
        return True
    if len({getattr(part, "shape", isinstance(part, list | tuple)) for part in item}) > 1:
        return True
    if isinstance(first, list | tuple):
        return len(item) == 2 and (isinstance(item, tuple) or (collated and len(declared) < 3))
    if not hasattr(first, "shape"):
        return False
    if len(first.shape) == collated:  # a number for each sample: the values of one input, if it takes several
        return all(size == 1 for size in declared[1:])
    if isinstance(item, list) and not collated and len(first.shape) < len(declared):  # each part may be a sample
        if len(item) == most_listed:
            return False
        if 2 < len(item) <= MOST_PARTS:
            raise BadInput(
                f"A list of {len(item)} arrays of one shape may be a batch, or an input and its targets. "
                "Stack a batch into one array, or give the input and its targets as a tuple."
            )
    return len(item) <= MOST_PARTS


def _record_values(item: Sequence[Any], inputs: Sequence[Input]) -> dict[str, Any]:
    first = item[0]
    if isinstance(first, Mapping):
        values, used = dict(first), 1
    else:
        grouped = isinstance(first, list | tuple) and len(first) == len(inputs) > 1 and len(item) <= 2
        used = 1 if grouped else len(inputs)
        values = {f"arr_{index}": part for index, part in enumerate(first if grouped else item[:used])}
    return values | ({LABELS_KEY: item[used]} if len(item) > used else {})
