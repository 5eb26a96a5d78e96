"""Gather what a run found into its report."""

import shlex
from collections.abc import Mapping

import numpy as np

from pfa_onnx.graph import Layer, Model
from pfa_onnx.moves import recipe_floors
from pfa_onnx.pipeline import timing
from pfa_onnx.pipeline.obstacles import locked_work, uncounted_work
from pfa_onnx.pipeline.reasons import why_unchanged, why_whole
from pfa_onnx.pipeline.study import Study, Trial
from pfa_onnx.plan import MACS, PADDED_MACS, UNITS, sizes_of
from pfa_onnx.quality import in_doubt, output_kinds
from pfa_onnx.recipe import Costs, Recipe
from pfa_onnx.report import DropReport, EnergyStep, LayerReport, Report, is_page

ENERGIES = (0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.88, 0.9, 0.92, 0.94, 0.95, 0.96, 0.97, 0.98, 0.99, 0.995, 0.999, 1.0)
CORRELATED_FILTERS = 48


def make_report(original: Model, study: Study, trial: Trial, notes: list[str]) -> Report:
    subject, options, evidence, drop = study.subject, study.options, study.evidence, trial.drop
    name, sizes = str(original.path or "the model"), sizes_of(trial.recipe)
    before, after = study.before, study.count(trial.model)
    beyond_macs = (total[PADDED_MACS] - total[MACS] for total in (study.costs.whole, study.costs.total(sizes)))
    padded = [round(costs.macs + extra) for costs, extra in zip((before, after), beyond_macs)]
    return Report(
        model=name,
        output=None,
        request=options.request,
        unchanged=why_unchanged(study) if trial.model is subject.graph.model and options.classes is None else None,
        warning=_warning(study),
        before=before,
        after=after,
        target=options.target,
        padded_macs=(padded[0], padded[1]) if padded != [before.macs, after.macs] else None,
        reach=subject.channels.reach,
        fixed=Costs(*(round(each) for each in study.costs.untouched_by(study.scope.keys)[:3])),
        latency=timing.latency(study, trial.model),
        drop=DropReport(
            points=drop.points,
            low=drop.low,
            high=drop.high,
            limit=options.drop_limit,
            measure=drop.measure,
            variance_lost=drop.variance_lost,
            samples=len(evidence.held_out[0]),
            synthetic=evidence.synthetic,
            before=drop.before,
            after=drop.after,
            details=drop.details,
            estimated=drop.estimated,
            worst=drop.worst,
            augmented=len(evidence.augmented[1]) if evidence.augmented and options.metric is None else 0,
            scalings=list(evidence.scalings.plausible) if options.metric is None else [],
        ),
        outputs=output_kinds(subject.graph.outputs, subject.heads),
        samples=_samples(study),
        layers=_layers(study, trial),
        recipe=Recipe(
            {key: trial.recipe.units.get(key, group.size) for key, group in subject.groups.items()},
            trial.recipe.ranks,
            trial.recipe.removed,
        ),
        energy_steps=[_energy_step(study, energy) for energy in ENERGIES],
        notes=[*dict.fromkeys([*evidence.fit[0].notes, *evidence.held_out[0].notes]), *_notes(study, name), *notes],
        seconds=0,
    )


def _warning(study: Study) -> str | None:
    evidence = study.evidence
    warnings = [evidence.scalings.warning, study.references[0].label_warning, uncounted_work(study.subject.graph)]
    return " ".join(filter(None, [*warnings, None if evidence.synthetic else evidence.all.warning])) or None


def _samples(study: Study) -> str:
    evidence = study.evidence
    if evidence.synthetic:
        return f"{evidence.all.description}, under {len(evidence.fit)} scaling{'s' * (len(evidence.fit) > 1)}"
    counts = f"{len(evidence.fit[0])} to fit and {len(evidence.held_out[0])} held out"
    return f"{evidence.all.description}: {counts}; {study.references[0].describe()}"


def _notes(study: Study, name: str) -> list[str]:
    notes = locked_work(study.subject)
    if study.evidence.synthetic:
        notes.append(
            "Real accuracy was not measured. With real samples the guard can measure it, and cut more: "
            f"pfa-onnx {shlex.quote(name)} --data samples.npz --kl"
        )
    if not study.evidence.synthetic and (doubtful := in_doubt(study.subject.heads)):
        notes.append(
            f"The output {doubtful[0]} may hold plain values, so it was held to that too. "
            f"Naming its kind, with --output {doubtful[0]}=KIND, can give a deeper cut."
        )
    if (classes := study.options.classes) is not None:
        notes.append(f"The output now holds these classes, in this order: {', '.join(map(str, classes))}.")
    crowded = sum(seen.rows < seen.blocks[0].columns.shape[1] for seen in study.observation.inputs.values())
    if crowded and not study.evidence.synthetic:
        notes.append(
            f"{crowded} of the layers have more inputs than the samples give rows, so their covariance was shrunk "
            "towards its diagonal. More samples would give a better cut."
        )
    return notes


def _width(study: Study, layer: Layer, units: Mapping[str, int]) -> int:
    groups = study.subject.groups_written[layer.name]
    return layer.out_channels - sum(g.writes[layer.name].shape[1] * (g.size - units.get(g.key, g.size)) for g in groups)


def _energy_step(study: Study, energy: float) -> EnergyStep:
    floors = recipe_floors(study.observation, study.scope.groups, energy)
    units = {group.key: study.rounded(group, floors[group.key]) for group in study.scope.groups}
    costs = study.costs.total({(UNITS, key): kept for key, kept in units.items()})
    widths = [_width(study, layer, units) for layer in study.subject.layers.values()]
    widths += [0] * len(study.subject.graph.unreached)
    return EnergyStep(energy, Costs(*(round(each) for each in costs[:3])), widths)


def _layers(study: Study, trial: Trial) -> list[LayerReport]:
    subject, recipe, sizes = study.subject, trial.recipe, sizes_of(trial.recipe)
    page = any(map(is_page, study.options.reports))
    ms_before, ms_after = (
        timing.layer_times(study, each) if page else {} for each in (subject.graph.model, trial.model)
    )
    terms = {term.node: term for term in study.costs.terms}
    gone = {node for name in recipe.removed for node in study.scope.branches[name]}
    reports = []
    for name, layer in subject.layers.items():
        responses, rank = study.observation.responses.get(name), recipe.ranks.get(name)
        kept = 0 if name in gone else _width(study, layer, recipe.units)
        moves = ["filters"] * (kept < layer.out_channels) + ["principal"] * bool(rank)
        shown = np.unique(np.linspace(0, layer.out_channels - 1, CORRELATED_FILTERS).round().astype(int))
        reports.append(
            LayerReport(
                name=name,
                operator=layer.node.op_type,
                width=layer.out_channels,
                kept=kept,
                pfa_count=responses.count(study.options.energy) if responses and responses.enough else None,
                move="removed" if name in gone else "+".join(moves) or "whole",
                rank=rank,
                reason=why_whole(study, name) if kept == layer.out_channels else None,
                note=responses.note if responses else None,
                macs_before=round(terms[name].whole[MACS]),
                macs_after=round(terms[name].at(sizes, study.costs.target)[MACS]),
                spectrum=responses.spectra[0]().tolist() if responses and responses.enough else [],
                ms_before=ms_before.get(name),
                ms_after=ms_after.get(name, 0) + ms_after.get(f"{name}_principal", 0) if name in ms_before else None,
                correlation=responses.correlation()[shown][:, shown].tolist() if page and responses else None,
            )
        )
    # Layers that no sample reaches were never traced, so their widths are unknown.
    for name, reason in subject.graph.unreached.items():
        reports.append(LayerReport(name, "", 0, 0, None, "whole", None, reason, None, 0, 0, []))
    return reports
