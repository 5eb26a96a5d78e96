"""The constants that an edit makes. They are computed when read, and large ones wait on disk."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pfa_onnx.graph.saving import temporary_space
from pfa_onnx.graph.storage import TemporaryFolder

HELD_BYTES = 256 << 20
LEAST_SPILLED_BYTES = 64 << 10


@dataclass(frozen=True)
class Value:
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[], np.ndarray]

    def take(self, kept: np.ndarray, axis: int) -> Value:
        shape = (*self.shape[:axis], len(kept), *self.shape[axis + 1 :])
        return Value(shape, self.dtype, lambda: self.read().take(kept, axis))


class Spool:
    """Keeps copies of arrays: in memory at first, then on disk."""

    def __init__(self) -> None:
        self._bytes = 0
        self._folder: TemporaryFolder | None = None

    def keep(self, array: np.ndarray) -> Value:
        shape, dtype = array.shape, array.dtype
        self._bytes += array.nbytes
        if self._bytes <= HELD_BYTES or array.nbytes < LEAST_SPILLED_BYTES:
            copy = array.copy()
            copy.flags.writeable = False
            return Value(shape, dtype, lambda: copy)
        with temporary_space():
            folder = self._folder = self._folder or TemporaryFolder()
            name = str(self._bytes)
            (folder.path / name).write_bytes(np.ascontiguousarray(array).view(np.uint8).data)
        return Value(shape, dtype, lambda: np.asarray(np.memmap(folder.path / name, dtype, "r", shape=shape)))
