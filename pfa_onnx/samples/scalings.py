"""The usual ways to scale an image's pixels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pfa_onnx.samples.inputs import Feed, Input, Slot, find_slots, main_input


@dataclass(frozen=True)
class Scaling:
    """(pixel - mean) / std, with red, green and blue from 0 to 255."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    bgr: bool = False

    def apply(self, pixels: np.ndarray, axis: int | None) -> np.ndarray:
        """Scale `pixels`, whose channels lie along `axis`."""
        mean, std, flipped = self._along(pixels, axis)
        values = np.flip(pixels, flipped).astype(np.float32, order="C")
        values -= np.flip(mean, flipped)
        values /= np.flip(std, flipped)
        return values

    def undo(self, values: np.ndarray, axis: int) -> np.ndarray:
        mean, std, flipped = self._along(values, axis)
        return np.flip(values, flipped) * std + mean

    def _along(self, array: np.ndarray, axis: int | None) -> tuple[np.ndarray, np.ndarray, tuple[int, ...]]:
        mean, std = np.array(self.mean, np.float32), np.array(self.std, np.float32)
        if axis is None or array.shape[axis] != 3:
            return np.asarray(mean.mean()), np.asarray(std.mean()), ()
        shape = [-1 if index == axis else 1 for index in range(array.ndim)]
        return mean.reshape(shape), std.reshape(shape), (axis,) if self.bgr else ()

    def samples(self, slot: Slot, pixels: np.ndarray) -> np.ndarray:
        """Samples for `slot` from pixels that are laid out as it wants."""
        axis = None if slot.channel_axis is None else 1 + slot.channel_axis
        return self.apply(pixels, axis).astype(slot.input.dtype, copy=False)


SCALINGS = {
    "unit": Scaling((0,), (255,)),
    "signed": Scaling((127.5,), (127.5,)),
    "imagenet": Scaling((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "raw": Scaling((0,), (1,)),
    "caffe": Scaling((123.68, 116.779, 103.939), (1,), bgr=True),
}


def rescalings(batch_feed: Feed, inputs: Sequence[Input]) -> dict[str, Feed]:
    """The same images under each other usual scaling, by preset; nothing if they are not images."""
    main = main_input(inputs)
    slot = next(slot for slot in find_slots(inputs) if slot.input is main)
    if slot.channel_axis is None or main.dtype.kind != "f":
        return {}
    values = batch_feed[main.name].astype(np.float32)
    axis = values.ndim - 3 + slot.channel_axis
    if not np.ptp(values):
        return {}
    current, pixels = _recognise(values, axis)
    others = {name: scaling for name, scaling in SCALINGS.items() if name != current}
    return {name: batch_feed | {main.name: s.apply(pixels, axis).astype(main.dtype)} for name, s in others.items()}


def _recognise(values: np.ndarray, axis: int) -> tuple[str | None, np.ndarray]:
    """The narrowest scaling that makes `values` pixels, and those pixels. Failing one, their range is stretched."""
    for name, scaling in SCALINGS.items():
        pixels = scaling.undo(values, axis)
        if pixels.min() > -12 and pixels.max() < 267 and np.ptp(pixels) > 48:
            return name, pixels
    return None, (values - values.min()) * (255 / np.ptp(values))
