"""Samples that come one after another, and perhaps only once: iterables, calibration readers, data loaders."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np

from pfa_onnx import limits
from pfa_onnx.errors import BadInput
from pfa_onnx.samples.arrays import LABELS_KEY, by_input
from pfa_onnx.samples.conform import add_samples
from pfa_onnx.samples.found import Found
from pfa_onnx.samples.inputs import Input, find_slots, main_input, may_lack_batch_axis
from pfa_onnx.samples.storage import Spool


def as_array(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):  # a torch tensor, perhaps on a GPU
        value = value.detach().cpu()
    try:
        return np.asarray(value)
    except (ValueError, TypeError) as error:
        raise BadInput(f"A sample of type {type(value).__name__} is not an array. Give NumPy arrays.") from error


def calibration_feeds(reader: Any) -> Iterator[Any]:
    """The feeds of onnxruntime's CalibrationDataReader."""
    while (feed := reader.get_next()) is not None:
        yield feed


def from_stream(items: Iterable[Any], inputs: Sequence[Input], *, labelled: bool) -> Found:
    """Each item is a sample or a batch: an array, a feed, or a tuple of the inputs and then the labels."""
    feeds = (_named(item, inputs) for item in items)
    whole_feeds = False
    if may_lack_batch_axis(inputs) and not labelled:
        first, main = [_copied(feed) for feed in islice(feeds, limits.FEWEST_SAMPLES)], main_input(inputs)
        declared = main.shape or ()
        shapes = [feed[main.name].shape for feed in first]
        whole_feeds = len(first) == limits.FEWEST_SAMPLES and all(
            len(s) == len(declared) and s[0] == declared[0] for s in shapes
        )
        feeds = (feed for feed in chain(first, feeds))
    slots = find_slots(inputs, whole_feeds=whole_feeds)
    spools, labels = {value.name: Spool() for value in inputs}, []
    for number, feed in enumerate(feeds, 1):
        counts = [add_samples(spools[slot.input.name], feed[slot.input.name], slot) for slot in slots]
        count = max(counts)
        if not count or any(own not in (1, count) for own in counts):
            raise BadInput(f"Batch {number} holds {counts} samples for the model's inputs. Give each as many, not 0.")
        for slot, own in zip(slots, counts):
            for _ in range(count - own):  # a value that the batch shares
                add_samples(spools[slot.input.name], feed[slot.input.name], slot)
        if labelled and LABELS_KEY in feed:
            given = feed[LABELS_KEY]
            labels.append(given.reshape(count, -1).copy() if given.size % count == 0 else given.reshape(-1, 1).copy())
    if len({part.shape[1] for part in labels}) > 1:
        raise BadInput("The samples' labels differ in shape. Give one class index per sample.")
    columns = {name: spool.column() for name, spool in spools.items()}
    return Found(slots, columns, labels=np.concatenate(labels) if labels else None)


def _copied(feed: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: array.copy() for name, array in feed.items()}  # a reader may fill the same buffer again


def _named(item: Any, inputs: Sequence[Input]) -> dict[str, np.ndarray]:
    """An item's arrays by input name, and its labels if it has any."""
    if _is_record(item, len(inputs)):
        used = 1 if isinstance(item[0], Mapping) else len(inputs)
        values = dict(item[0]) if isinstance(item[0], Mapping) else {f"arr_{i}": v for i, v in enumerate(item[:used])}
        values |= {LABELS_KEY: item[used]} if len(item) > used else {}
    else:
        values = dict(item) if isinstance(item, Mapping) else {"arr_0": item}
    feed = {name: as_array(value) for name, value in by_input(values, inputs).items()}
    label = values.get(LABELS_KEY, values.get("label"))
    is_array = hasattr(label, "shape") or isinstance(label, int)  # a detector's targets are lists of dicts
    return ({LABELS_KEY: as_array(label)} if is_array else {}) | feed


def _is_record(item: Any, inputs: int) -> bool:
    """Whether `item` lists the inputs and then labels, and is not just an array written as a list."""
    if not isinstance(item, tuple | list) or not item:
        return False
    if isinstance(item[0], Mapping):
        return True
    alike = len(item) > inputs + 1 and len({getattr(part, "shape", None) for part in item}) == 1
    return hasattr(item[0], "shape") and not alike
