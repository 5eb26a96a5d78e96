"""Which input pixels each output position of a convolution sees, and how to gather them quickly."""

from dataclasses import dataclass
from math import prod

import numpy as np
from onnx import NodeProto

from pfa_onnx.graph.nodes import attribute

PADDING = -1
# Picking a value out of a channels-first map misses the cache; it costs about as much as transposing this many.
PICK_COST = 3


@dataclass(frozen=True)
class Slide:
    """How a kernel moves along one spatial axis."""

    kernel: int
    stride: int
    dilation: int
    pads: tuple[int, int]
    auto_pad: str
    transposed: bool
    output_padding: int
    output_size: int | None

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    def sources(self, size: int) -> np.ndarray:
        """int [output size, kernel]: the input index under each kernel position, or PADDING."""
        before, after = self._padding(size)
        taps = np.arange(self.kernel) * self.dilation
        if self.transposed:  # the same as a Conv with a flipped kernel over an input with stride - 1 zeros in each gap
            starts = np.arange(self._spread(size) - before - after) + before - (self.span - 1)
            index, gap = np.divmod(starts[:, None] + taps, self.stride)
            index[gap != 0] = PADDING
        else:
            index = np.arange(-before, size + after - self.span + 1, self.stride)[:, None] + taps
        return np.where((index >= 0) & (index < size), index, PADDING)

    def _spread(self, size: int) -> int:
        return self.stride * (size - 1) + self.span + self.output_padding

    def _padding(self, size: int) -> tuple[int, int]:
        if self.output_size is not None:
            total = self._spread(size) - self.output_size
        elif not self.auto_pad.startswith("SAME"):
            return self.pads
        elif self.transposed:
            total = max(0, self._spread(size) - size * self.stride)
        else:
            total = (size - 1) // self.stride * self.stride + self.span - size
        # A stride past the kernel makes a Conv's total negative, and this is how onnxruntime then shares it out.
        shared = max(0, total) if self.transposed else total + (total < 0)
        before = int((shared + (self.auto_pad != "SAME_UPPER")) / 2)
        return before, total - before


def slides_of(node: NodeProto, kernel: tuple[int, ...]) -> tuple[Slide, ...]:
    rank = len(kernel)
    auto_pad = attribute(node, "auto_pad") or "NOTSET"
    pads = (attribute(node, "pads") if auto_pad == "NOTSET" else None) or [0] * 2 * rank
    strides = attribute(node, "strides") or [1] * rank
    dilations = attribute(node, "dilations") or [1] * rank
    output_padding = attribute(node, "output_padding") or [0] * rank
    output_shape = (attribute(node, "output_shape") or [None] * rank)[-rank:]
    transposed = node.op_type == "ConvTranspose"
    return tuple(
        Slide(size, stride, dilation, (before, after), auto_pad, transposed, extra, output_size)
        for size, stride, dilation, before, after, extra, output_size in zip(
            kernel, strides, dilations, pads, pads[rank:], output_padding, output_shape
        )
    )


def positions(slides: tuple[Slide, ...], shape: tuple[int, ...]) -> tuple[int, ...]:
    """The samples and the sides of the output, for an input of this shape."""
    return shape[0], *(len(slide.sources(size)) for slide, size in zip(slides, shape[2:]))


def windows(slides: tuple[Slide, ...], x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """float32 [len(rows), kernel positions, channels]: what the output positions `rows` see of `x`."""
    tables = [slide.sources(size) for slide, size in zip(slides, x.shape[2:])]
    sample, *places = np.unravel_index(rows, (len(x), *map(len, tables)))
    area = prod(x.shape[2:])
    pixels = sample[:, None] * area
    outside = -len(x) * area  # keeps a sum of offsets negative if any of them is padding
    for axis, (table, place) in enumerate(zip(tables, places)):
        offsets = np.where(table == PADDING, outside, table * prod(x.shape[3 + axis :]))
        pixels = pixels[:, :, None] + offsets.take(place, axis=0)[:, None, :]
        pixels = pixels.reshape(len(rows), prod(pixels.shape[1:]))
    return gather(x.reshape(len(x), x.shape[1], area), np.maximum(pixels, PADDING, out=pixels))


def gather(maps: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """float32 [*pixels.shape, channels] from [samples, channels, area]. Pixels count over all samples."""
    samples, channels, area = maps.shape
    if pixels.size * PICK_COST < samples * area:
        sample, place = np.divmod(pixels, area)
        picked = maps[sample, :, place].astype(np.float32, copy=False)
        picked[pixels == PADDING] = 0
        return picked
    channels_last = np.empty((samples * area + 1, channels), np.float32)
    channels_last[:-1].reshape(samples, area, channels)[...] = maps.transpose(0, 2, 1)
    channels_last[PADDING] = 0
    return channels_last.take(pixels, axis=0)
