"""What every reader of samples hands back."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pfa_onnx.samples.inputs import Slot
from pfa_onnx.samples.storage import Column


@dataclass(frozen=True)
class Found:
    """Samples as read, before they are checked."""

    slots: list[Slot]
    columns: dict[str, Column]
    notes: list[str] = field(default_factory=list)
    labels: np.ndarray | None = None  # those that came with the samples, if they were asked for
    files: list[Path] = field(default_factory=list)  # each sample's file, relative to the folder

    def __len__(self) -> int:
        return min(map(len, self.columns.values()))
