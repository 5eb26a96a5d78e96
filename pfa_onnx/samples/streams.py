"""Samples that come one after another, and perhaps only once: iterables, calibration readers, data loaders."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pfa_onnx import limits
from pfa_onnx.errors import BadInput
from pfa_onnx.samples.arrays import LABELS_KEY
from pfa_onnx.samples.conform import add_samples
from pfa_onnx.samples.found import Found
from pfa_onnx.samples.inputs import Feed, Input, Slot, find_slots, main_input, matches, may_lack_batch_axis
from pfa_onnx.samples.loaders import named_feeds
from pfa_onnx.samples.storage import Spool


class Reading:
    """The feeds so far, as samples of `slots`."""

    def __init__(self, slots: list[Slot], labelled: bool) -> None:
        self.slots, self.labelled = slots, labelled
        self.spools = {slot.input.name: Spool() for slot in slots}
        self.labels: list[np.ndarray] = []

    def add(self, feed: Feed, number: int) -> None:
        counts = [add_samples(self.spools[slot.input.name], feed[slot.input.name], slot) for slot in self.slots]
        count = max(counts)
        if not count or any(own not in (1, count) for own in counts):
            raise BadInput(f"Batch {number} holds {counts} samples for the model's inputs. Give each as many, not 0.")
        for slot, own in zip(self.slots, counts):
            for _ in range(count - own):  # a value that the batch shares
                add_samples(self.spools[slot.input.name], feed[slot.input.name], slot)
        if self.labelled and LABELS_KEY in feed:
            given = feed[LABELS_KEY].copy()  # a reader may fill the same buffer again
            self.labels.append(given.reshape(count, -1) if given.size % count == 0 else given.reshape(-1, 1))

    def found(self) -> Found:
        if len({part.shape[1] for part in self.labels}) > 1:
            raise BadInput("The samples' labels differ in shape. Give one class index per sample.")
        columns = {name: spool.column() for name, spool in self.spools.items()}
        return Found(self.slots, columns, labels=np.concatenate(self.labels) if self.labels else None)


def from_stream(items: Iterable[Any], inputs: Sequence[Input], *, labelled: bool) -> Found:
    """Each item is a sample or a batch: an array, a feed, or a tuple of the inputs and then the labels."""
    rows, main = Reading(find_slots(inputs), labelled), main_input(inputs)
    # 8x20 is one whole sample, or a batch of 8. Only a short last batch may tell, so both readings are kept up.
    undecided = may_lack_batch_axis(inputs) and not labelled and not getattr(items, "batch_size", None)
    whole = Reading(find_slots(inputs, whole_feeds=True), labelled) if undecided else None
    number, refusal = 0, None
    for number, feed in enumerate(named_feeds(items, inputs), 1):
        if whole and matches(feed[main.name].shape, main.shape or ()):
            whole.add(feed, number)
        else:
            whole = None
        if refusal is None:
            try:
                rows.add(feed, number)
            except BadInput as error:
                refusal = error
        if refusal and not whole:
            raise refusal
    return (whole if whole and (refusal or number >= limits.FEWEST_SAMPLES) else rows).found()
