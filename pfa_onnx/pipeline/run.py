"""The whole job."""

import time
from dataclasses import replace
from typing import Any, NamedTuple

import onnx

from pfa_onnx import finetune
from pfa_onnx.errors import CannotMeet
from pfa_onnx.files import all_or_none
from pfa_onnx.graph import Model, in_memory, load, save
from pfa_onnx.moves import find_scope
from pfa_onnx.options import SIZES, FilePath, Options
from pfa_onnx.pipeline import replay, sizing
from pfa_onnx.pipeline.destinations import check_destinations
from pfa_onnx.pipeline.preparation import prepare
from pfa_onnx.pipeline.reporting import make_report
from pfa_onnx.pipeline.retry import explaining_failures, on_the_device
from pfa_onnx.pipeline.study import Study, Trial
from pfa_onnx.quality import Invalid, verify
from pfa_onnx.recipe import Recipe
from pfa_onnx.report import Report, read_recipe, write_report
from pfa_onnx.runtime import Runtime, choose_runtime
from pfa_onnx.samples import Samples, save_samples
from pfa_onnx.subject import Subject


class Pruned(NamedTuple):
    model: onnx.ModelProto
    report: Report


def prune(model: FilePath | onnx.ModelProto, data: Any = None, **given: Any) -> Pruned:
    """Prune `model`, a path or a ModelProto, on the sample inputs in `data`.

    The keywords are the command line's options, listed in `Options`: `prune(model, data, macs=0.5)`. Nothing is written
    without `output` or `reports`. Raises BadInput or CannotMeet.
    """
    if data is None and all(given.get(size) is None for size in SIZES if size != "kl"):
        given |= {"kl": True}
    started, options = time.perf_counter(), Options(**given)
    if options.finetune:
        finetune.require()
    original = load(model)
    check_destinations(original, data, options)
    if options.recipe is not None and not isinstance(options.recipe, Recipe):
        options = replace(options, recipe=read_recipe(options.recipe))
    runtime = choose_runtime(options.device, options.threads)
    with runtime.limiting_threads(), explaining_failures(runtime):
        result, report, samples = _pruned(original, data, options, runtime)

    with all_or_none():
        if options.save_samples is not None:
            save_samples(samples, options.save_samples)
        if options.output is not None and not options.dry_run:
            result = save(result, options.output)
            report = replace(report, output=str(options.output))
        report = replace(report, seconds=time.perf_counter() - started)
        for path in options.reports:
            write_report(report, path)
        return Pruned(in_memory(result) if report.output is None else result.proto, report)


def _pruned(original: Model, data: Any, options: Options, runtime: Runtime) -> tuple[Model, Report, Samples]:
    subject, evidence = prepare(original, data, options, runtime)
    scope = find_scope(subject, options, evidence.synthetic)
    if isinstance(options.recipe, Recipe):
        recipe, scope = replay.fitted(options.recipe, subject, scope)
        options = replace(options, recipe=recipe)

    def search(subject: Subject) -> tuple[Study, Trial]:
        study = Study(subject, evidence, scope, options)
        return study, sizing.answer(study)

    study, trial = on_the_device(subject, search)
    trial, notes = _finished(study, trial)
    _verify(subject, trial.model)
    return trial.model, make_report(original, study, trial, notes), evidence.all


def _finished(study: Study, trial: Trial) -> tuple[Trial, list[str]]:
    """The trial fine-tuned and held to --max-drop, with the notes that say what became of it."""
    tuned, notes, interrupted = _fine_tuned(study, trial) if study.options.finetune else (trial, [], False)
    if (final := sizing.within_limit(study, tuned, interrupted)) is not tuned:
        notes = ["The plan for this size lost too much, so this is the smallest model found within --max-drop."]
        notes += ["It is not fine-tuned."] * bool(study.options.finetune)
    return final, notes


def _fine_tuned(study: Study, trial: Trial) -> tuple[Trial, list[str], bool]:
    """With the notes, and whether Ctrl-C ended the training."""
    subject, options = study.subject, study.options
    if trial.model is subject.graph.model:
        return trial, ["Nothing was fine-tuned, as nothing was cut."], False
    cut, sets = study.traced(trial.model), (study.evidence.fit[0], study.evidence.held_out[0])
    tuned = finetune.train(
        subject.graph, cut, subject.heads, *sets, options.finetune, subject.runtime, subject.progress, subject.seed
    )
    notes = list(tuned.notes)
    if options.labels is not None and options.eval_data is not None:
        notes.append("The labels belong to --eval-data, so they were not trained on.")
    if tuned.best_step:
        after = study.judge(trial.recipe, tuned.model)
        if after.drop.points <= trial.drop.points:
            return after, [*notes, f"Before fine-tuning, the drop was {trial.drop.points:.2f}."], tuned.interrupted
        notes.append(f"That step had the lowest loss but a larger drop, {after.drop.points:.2f}, so the repair stays.")
    return trial, notes, tuned.interrupted


def _verify(subject: Subject, model: Model) -> None:
    if model is subject.graph.model:
        return
    try:
        verify(subject.graph.model, model, subject.graph.probing_feeds, subject.runtime)
    except Invalid as fault:
        raise CannotMeet(
            f"The pruned model failed its check, so nothing was written: {fault}\n"
            "This is a fault of pfa-onnx. To get past it, protect the layers near that node with --keep."
        ) from fault
