"""A model that has been looked at once: its spectra, and any number of cuts."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from pfa_onnx.errors import BadInput
from pfa_onnx.graph import load
from pfa_onnx.moves import cost_model, find_scope, recipe_floors
from pfa_onnx.observe import Observation, observe
from pfa_onnx.options import OF_THE_SAMPLES, SIZES, FilePath, Options
from pfa_onnx.pipeline.job import Job
from pfa_onnx.pipeline.retry import on_the_device, running_on
from pfa_onnx.pipeline.run import Pruned, deliver, request
from pfa_onnx.plan import TARGETS, sizes_of
from pfa_onnx.recipe import Costs, Recipe
from pfa_onnx.shelf import Shelf
from pfa_onnx.subject import Subject


class Analysis:
    def __init__(self, job: Job, given: dict[str, Any]) -> None:
        self._job, self._given, options = job, given, Options(**given)

        def look(subject: Subject) -> Observation:
            sets = [subject.batches(each) for each in job.evidence.fit]
            return observe(subject, sets, (), Shelf(subject.memory // 4))

        with running_on(job.subject.runtime):
            scope = find_scope(job.subject, options, job.evidence.synthetic)
            self._groups, self._costs = scope.groups, cost_model(job.subject, scope.branches, TARGETS[options.target])
            self._observation = on_the_device(job.subject, look)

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

    def prune(self, **given: Any) -> Pruned:
        """As `pfa_onnx.prune` with the keywords of `analyze` and these, reusing the work of earlier calls."""
        if fixed := sorted(given.keys() & OF_THE_SAMPLES):
            raise BadInput(f"{fixed[0]} holds for the whole analysis. Give it to analyze, not to its prune.")
        job, earlier = self._job, {name: value for name, value in self._given.items() if name not in SIZES}
        return deliver(job.original, job.data, [request(earlier | given, job.data)], lambda: job, time.perf_counter())[
            0
        ]


def analyze(model: FilePath | onnx.ModelProto, data: Any = None, **given: Any) -> Analysis:
    """Observe `model` on `data`, as `prune` would with the same keywords."""
    options = Options(**given)
    return Analysis(Job(load(model), data, options), given)
