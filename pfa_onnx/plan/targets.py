"""Where a model will run: which widths suit it, and what a layer costs there. No clock is read."""

from dataclasses import dataclass
from math import gcd

import numpy as np

MOST_WIDTHS = 96  # to choose from, for one move

# Time is counted in MACs of a large convolution, at batch 1. `tools/benchmark layers` fits these to onnxruntime.
# They are set above the fit on an AVX2 CPU, because wider vector units speed up only the arithmetic.
PER_LAYER = 400_000
PER_ACTIVATION = 8
PER_WEIGHT = 10
PER_DEPTHWISE_MAC = 5
MISALIGNED = 2.5  # a convolution whose inputs are no multiple of 4 leaves the fast path


@dataclass(frozen=True)
class Target:
    block: int  # channels are padded to a multiple of this
    steps: tuple[tuple[int, int], ...]  # (from this width on, keep a multiple of this), so narrow layers still shrink

    def padded(self, channels: np.ndarray) -> np.ndarray:
        return -(-channels // self.block) * self.block

    def widths(self, size: int, channels_per_unit: int = 1, round_to: int | None = None) -> np.ndarray:
        """The numbers of units below `size` that are worth keeping, descending."""
        channels = round_to or max(step for width, step in self.steps if size * channels_per_unit >= width)
        step = channels // gcd(channels, channels_per_unit)
        return np.arange(step, size, step)[::-1]


def thinned(widths: np.ndarray) -> np.ndarray:
    """Few enough to search, with both ends."""
    return widths[np.unique(np.linspace(0, len(widths) - 1, min(len(widths), MOST_WIDTHS)).round().astype(int))]


TARGETS = {
    "onnxruntime": Target(16, ((0, 1), (16, 4), (128, 16))),
    "tensorrt-fp16": Target(8, ((0, 1), (9, 8))),
    "tensorrt-int8": Target(32, ((0, 1), (9, 8), (33, 32))),
    "tflite": Target(4, ((0, 1), (16, 4), (128, 8))),
}
