"""One request on a calibrated model: the probes and trials that a search may call on."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from pfa_onnx.channels import Group
from pfa_onnx.errors import BadInput
from pfa_onnx.graph import Graph, Model, trace
from pfa_onnx.moves import Catalogue, Scope, cost_model, probe, real_costs, recipe_floors
from pfa_onnx.options import OF_THE_MOVES, Options
from pfa_onnx.pipeline.calibration import Calibration
from pfa_onnx.plan import TARGETS, Key, Sizes, recipe_of
from pfa_onnx.quality import Drop, Reference, worst_of
from pfa_onnx.recipe import Costs, Recipe
from pfa_onnx.repair import Cut, build, draft, refit

PROBE_SAMPLES = (8, 32)  # fewest and most
PROBE_SAMPLES_FOR_WIDE_HEADS, WIDE_HEADS = (4, 16), 100  # with this many values, each sample tells more
PROBE_MACS = 1e9  # what one probe may cost in any case, so that a small model gets more samples
PROBE_PASSES = 5  # over the samples: what one round of probes may cost
# Without real samples, the guard alone sees too little: at a wrong scaling a model gives one answer with a huge margin.
PICTURES_VARIANCE = (0.2, 1.0)  # percent that may be lost on every scaling, if the pictures evoke few classes, or all
PICTURES_DEPTH = 0.5  # the share of the layers that they can judge
NOISE_VARIANCE = 0.01
ROWS_PER_INPUT = {"kl": 8, "energy": 8}  # of a repair: these cuts are shallow
ROWS_PER_INPUT_OTHERWISE = 32
DEEP_DROP = 5  # points. A repair that leaves more may have overfitted, and a wary one is tried too


@dataclass(frozen=True)
class Trial:
    recipe: Recipe
    model: Model
    drop: Drop  # the worst over the scalings
    strain: float  # the drop's upper bound, as a share of what is allowed


class Study:
    def __init__(self, calibration: Calibration, scope: Scope, options: Options) -> None:
        self.calibration, self.scope, self.options = calibration, scope, options
        self.subject, self.evidence, self.before = calibration.subject, calibration.evidence, calibration.before
        self.fit, self.references, self.observation = calibration.fit, calibration.references, calibration.observation
        score, limit = self.references[0].score, options.drop_limit
        if options.metric is not None and score is not None and limit is not None and 0 <= score <= limit:
            raise BadInput(
                f"The metric gives the original {score:g}, so a drop of {limit:g} would allow anything. "
                "Return points from 0 to 100, or lower --max-drop."
            )
        self.costs = cost_model(self.subject, scope.branches, TARGETS[options.target])
        self._probed: dict[tuple[Key, int], float] = {}

    def asked_for(self, scope: Scope, options: Options) -> Study:
        """The study of another request. If that offers the same moves, they are not ranked or probed again."""
        study = Study(self.calibration, scope, options)
        same = scope.keys == self.scope.keys and study.floors == self.floors
        if same and all(getattr(options, name) == getattr(self.options, name) for name in OF_THE_MOVES):
            study.catalogue, study._probed = self.catalogue, self._probed
        return study

    @cached_property
    def floors(self) -> dict[str, int]:
        """The fewest units that each group in scope may keep."""
        options, groups = self.options, self.scope.groups
        if isinstance(options.recipe, Recipe):
            return dict(options.recipe.units)
        if options.asked in ("kl", "energy"):
            floors = recipe_floors(self.observation, groups, options.energy)
            sized_by_probes = options.kl and options.drop_limit is not None and not options.paper
            return floors | {group.key: 1 for group in groups if group.heads and sized_by_probes}
        return {group.key: 1 for group in groups}

    def rounded(self, group: Group, units: int) -> int:
        """Up to the next width that the target and --round-to allow. The paper's method knows no target."""
        round_to = self.options.round_to or (1 if self.options.paper else None)
        widths = self.costs.target.widths(group.size, group.filters_per_unit, round_to)
        return int(widths[widths >= units].min(initial=group.size))

    @cached_property
    def copies_only(self) -> set[str]:
        """The groups that made-up samples cannot judge.

        Pictures of discs hold edges and colours as photographs do, but no dogs: later filters only seem idle on them.
        """
        if not self.evidence.synthetic:
            return set()
        stages = self.subject.stages
        judged = 0 if self.evidence.noise else PICTURES_DEPTH * stages.count
        return {group.key for group in self.scope.groups if any(stages.of_layer[name] > judged for name in group.reads)}

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue(
            self.subject,
            self.observation,
            self.scope,
            self.options,
            self.floors,
            self.calibration.shelf,
            self.copies_only,
        )

    @cached_property
    def _probe_references(self) -> list[Reference]:
        """On the last samples of the fit, which the observation of most layers' inputs did not use."""
        wide = sum(self.subject.positions(head.tensor, 1) for head in self.subject.heads) >= WIDE_HEADS
        fewest, most = PROBE_SAMPLES_FOR_WIDE_HEADS if wide else PROBE_SAMPLES
        samples = len(self.evidence.fit[0])
        runs = 2 * PROBE_PASSES * samples  # a probe starts half-way through the model, on average
        affordable = min(samples // 6, runs // max(1, len(self.scope.keys)))
        cheap = min(samples // 2, PROBE_MACS / max(1, self.before.macs))
        count, subject = int(max(fewest, max(cheap, min(most, affordable)) // len(self.fit))), self.subject
        sets = [subject.batches(samples[-count:].unlabelled()) for samples in self.evidence.fit]
        if self.evidence.augmented:
            sets[0] += subject.batches(self.evidence.augmented[0][-count:])
        return [Reference(subject.graph.model, subject.heads, batches, subject.runtime) for batches in sets]

    def probe(self, sizes: Sizes) -> dict[Key, float]:
        if new := {
            key: self.catalogue.swaps(key, size) for key, size in sizes.items() if (key, size) not in self._probed
        }:
            errors = probe(self.subject, self._probe_references, new)
            self._probed.update({(key, sizes[key]): error for key, error in errors.items()})
        return {key: self._probed[key, size] for key, size in sizes.items()}

    def _cut(self, recipe: Recipe) -> Cut:
        catalogue = self.catalogue
        return Cut(
            catalogue.removed_units(recipe),
            recipe.ranks,
            {name: catalogue.principals[name].emphasis for name in recipe.ranks},
            {name: partial(catalogue.silenced, name) for name in recipe.removed},
            frozenset(node for name in recipe.removed for node in self.scope.branches[name]),
        )

    def draft(self, sizes: Sizes) -> Model:
        if not sizes:
            return self.subject.graph.model
        cut = self._cut(recipe_of(sizes))
        return draft(self.subject, cut) if self._repairs or cut.ranks else build(self.subject, cut, {})

    @property
    def _repairs(self) -> bool:
        return self.options.repair and not self.options.paper

    def trial(self, sizes: Sizes) -> Trial:
        """Cut, repair and measure, always from the original."""
        recipe, subject = recipe_of(sizes), self.subject
        if not sizes:
            return self.judge(recipe, subject.graph.model)
        cut = self._cut(recipe)
        if not self._repairs:
            swaps = {name: partial(self.catalogue.at_rank, name, rank) for name, rank in recipe.ranks.items()}
            return self.judge(recipe, build(subject, cut, swaps))
        rows = ROWS_PER_INPUT.get(self.options.asked or "", ROWS_PER_INPUT_OTHERWISE)
        prior = partial(self.catalogue.made_up, cut.units)
        plain = self.judge(recipe, build(subject, cut, refit(subject, self.fit, cut, rows, prior)))
        if plain.drop.points <= DEEP_DROP:
            return plain
        wary = refit(subject, self.fit, cut, rows, prior, wary=True)
        return min(plain, self.judge(recipe, build(subject, cut, wary)), key=lambda trial: trial.drop.points)

    def judge(self, recipe: Recipe, model: Model) -> Trial:
        drops = [reference.drop(model) for reference in self.references]
        worst, limit = worst_of(drops), self.options.drop_limit
        strain = 0 if limit is None else worst.high / max(limit, 1e-6)
        if self.evidence.synthetic and limit is not None:
            allowed = NOISE_VARIANCE if self.evidence.noise else _pictures_variance(drops)
            strain = max(worst.points / max(limit, 1e-6), worst.variance_lost / allowed)
        return Trial(recipe, model, worst, float(np.nan_to_num(strain, nan=np.inf)))

    def traced(self, model: Model) -> Graph:
        graph = self.subject.graph
        return graph if model is graph.model else trace(model, graph.probing_feeds, self.subject.runtime)

    def count(self, model: Model) -> Costs:
        return real_costs(self.traced(model), self.subject.traced_samples)


def _pictures_variance(drops: list[Drop]) -> float:
    unseen = min(drop.details.get("percent_of_classes_never_seen", 100) for drop in drops)
    return float(np.interp(100 - unseen, (0, 100), PICTURES_VARIANCE))
