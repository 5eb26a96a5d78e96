"""Somewhere to keep each layer's arrays when a model is too large to keep them all in memory."""

import os
import tempfile
import threading
import weakref
from collections.abc import Callable

import numpy as np

Shelved = Callable[[], np.ndarray]


class Shelf:
    """Holds arrays in memory up to `room` bytes, and the rest in a temporary file."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._lock = threading.Lock()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (lives as long as the shelf)
        weakref.finalize(self, self._file.close)

    def put(self, array: np.ndarray) -> Shelved:
        """Returns the function that fetches it."""
        with self._lock:
            if array.nbytes <= self._room:
                self._room -= array.nbytes
                return lambda: array
            offset, shape, dtype = self._file.seek(0, os.SEEK_END), array.shape, array.dtype
            self._file.write(np.ascontiguousarray(array).data)
        return lambda: self._read(offset, np.empty(shape, dtype))

    def _read(self, offset: int, into: np.ndarray) -> np.ndarray:
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(into.data)
        return into
