"""The arithmetic of QuantizeLinear and DequantizeLinear, per tensor, per axis or per block."""

from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

from pfa_onnx.graph.storage import is_float

REDUCED_RANGE = 64  # quantisers keep 8-bit weights within this for processors whose sums would saturate


@dataclass(frozen=True)
class Grid:
    """The values that a quantised tensor can take."""

    scale: np.ndarray
    zero: np.ndarray  # shaped like `scale`, and of the quantised type
    axis: int
    block: int

    def _spread(self, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """Per-slice values, made to broadcast against the tensor."""
        values = values.astype(np.float32)
        if self.block:
            return values.take(np.arange(shape[self.axis]) // self.block, self.axis)
        if values.size == 1:
            return values.reshape(())
        return values.reshape([-1 if axis == self.axis % len(shape) else 1 for axis in range(len(shape))])

    def _extreme(self, reduce: np.ufunc, array: np.ndarray) -> np.ndarray:
        """The least or greatest value of each slice, or zero, which every grid holds."""
        if self.block:
            return reduce(reduce.reduceat(array, np.arange(0, array.shape[self.axis], self.block), self.axis), 0)
        if self.scale.size == 1:
            return reduce.reduce(array, None, initial=0).reshape(self.scale.shape)
        others = tuple(axis for axis in range(array.ndim) if axis != self.axis % array.ndim)
        return reduce.reduce(array, others, initial=0)

    def _limits(self) -> tuple[float, float]:
        info = (ml_dtypes.finfo if is_float(self.zero.dtype) else ml_dtypes.iinfo)(self.zero.dtype)
        return float(info.min), float(info.max)

    def dequantize(self, levels: np.ndarray) -> np.ndarray:
        steps = levels.astype(np.float32) - self._spread(self.zero, levels.shape)
        return np.asarray(steps * self._spread(self.scale, levels.shape), self.scale.dtype)

    def quantize(self, array: np.ndarray) -> np.ndarray:
        exact = np.float64 if self.zero.dtype.itemsize > 2 else np.float32
        steps = array.astype(exact) / self._spread(np.where(self.scale == 0, 1, self.scale), array.shape)
        levels = (steps if is_float(self.zero.dtype) else np.rint(steps)) + self._spread(self.zero, array.shape)
        return np.asarray(np.clip(levels, *self._limits())).astype(self.zero.dtype)

    def fitted(self, array: np.ndarray, old_levels: np.ndarray) -> Grid:
        """A grid of this kind for `array`. A slice that its old grid suits keeps it, so equal values stay equal."""
        array, zero = array.astype(np.float32, copy=False), self.zero.astype(np.float32)
        least, most = self._limits()
        middle = 0 if least < 0 else (most + 1) / 2
        symmetric = bool((zero == middle).all())
        if self.zero.dtype == np.int8 and old_levels.min() >= -REDUCED_RANGE and old_levels.max() <= REDUCED_RANGE:
            least, most = -REDUCED_RANGE, REDUCED_RANGE
        low, high = self._extreme(np.minimum, array), self._extreme(np.maximum, array)
        scale = np.maximum(-low, high) / (most - middle) if symmetric else (high - low) / (most - least)
        scale = np.where(scale > 0, np.maximum(scale, ml_dtypes.finfo(self.scale.dtype).tiny), self.scale.max())
        new_zero = np.full(scale.shape, middle) if symmetric else np.clip(np.rint(least - low / scale), least, most)
        if scale.shape == self.scale.shape:
            old = self.scale.astype(np.float32)
            suits = (low >= (least - zero - 0.5) * old) & (high <= (most - zero + 0.5) * old) & (old <= 2 * scale)
            scale, new_zero = np.where(suits, old, scale), np.where(suits, zero, new_zero)
        return replace(self, scale=scale.astype(self.scale.dtype), zero=np.asarray(new_zero).astype(self.zero.dtype))
