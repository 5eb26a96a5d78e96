"""What a model declares about its data inputs."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Input:
    """A data input. In `shape`, a name or None is a dynamic size; no shape is an unknown rank."""

    name: str
    dtype: np.dtype
    shape: tuple[int | str | None, ...] | None
