"""Spectra that answer any number of recipes without another pass."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from pfa_onnx.channels import Group
from pfa_onnx.graph import load
from pfa_onnx.moves import cost_model, find_scope, recipe_floors
from pfa_onnx.observe import Observation, observe
from pfa_onnx.options import FilePath, Options
from pfa_onnx.pipeline.preparation import prepare
from pfa_onnx.pipeline.retry import on_the_device
from pfa_onnx.plan import TARGETS, CostModel, sizes_of
from pfa_onnx.recipe import Costs, Recipe
from pfa_onnx.runtime import choose_runtime
from pfa_onnx.shelf import Shelf
from pfa_onnx.subject import Subject


@dataclass(frozen=True, repr=False)
class Analysis:
    _observation: Observation
    _groups: list[Group]
    _costs: CostModel

    @property
    def spectra(self) -> Mapping[str, np.ndarray]:
        """By layer: the eigenvalues of its responses' covariance, descending, summing to 1."""
        return {name: responses.spectra[0]() for name, responses in self._observation.responses.items()}

    def kl(self) -> Recipe:
        """PFA-KL's recipe, unrounded and unguarded."""
        return Recipe(recipe_floors(self._observation, self._groups, None))

    def energy(self, energy: float) -> Recipe:
        """PFA-En's recipe at this τ."""
        return Recipe(recipe_floors(self._observation, self._groups, Options(energy=energy).energy))

    def costs(self, recipe: Recipe | None = None) -> Costs:
        """What the model would cost with `recipe`, or does without. The bytes are a close estimate."""
        return Costs(*(round(each) for each in self._costs.total(sizes_of(recipe or Recipe()))[:3]))


def analyze(model: FilePath | onnx.ModelProto, data: Any = None, **given: Any) -> Analysis:
    """Observe `model` on `data`, as `prune` would with the same keywords. Pass it a recipe to cut the model."""
    options = Options(**given | {"specialize": True})  # a spectrum is that of the samples alone
    subject, evidence = prepare(load(model), data, options, choose_runtime(options.device, options.threads))
    scope = find_scope(subject, options, evidence.synthetic)

    def look(subject: Subject) -> Observation:
        return observe(subject, [subject.batches(each) for each in evidence.fit], (), Shelf(subject.memory // 4))

    costs = cost_model(subject, scope.branches, TARGETS[options.target])
    return Analysis(on_the_device(subject, look), scope.groups, costs)
