"""A recipe made definite."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pfa_onnx.graph import Layer
from pfa_onnx.subject import Subject
from pfa_onnx.walk import Swaps


@dataclass(frozen=True)
class Cut:
    units: Mapping[str, np.ndarray]  # removed, by group
    ranks: Mapping[str, int]
    emphasis: Mapping[str, np.ndarray]  # for each factorised layer: what an error in each filter counts for
    silenced: Swaps  # the last layer of each removed branch
    gone: frozenset[str]  # all nodes of those branches

    def changes(self, subject: Subject, layer: Layer) -> bool:
        """Whether the layer stays, and loses inputs or rank."""
        return layer.name not in self.gone and (
            layer.name in self.ranks or bool(subject.lost_inputs(layer, self.units).any())
        )
