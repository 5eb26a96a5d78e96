"""One model and its samples, which answer any number of requests. Start reading here."""

from dataclasses import replace
from typing import Any

from pfa_onnx import finetune
from pfa_onnx.errors import CannotMeet
from pfa_onnx.files import load_function
from pfa_onnx.graph import Model
from pfa_onnx.moves import Scope, find_scope
from pfa_onnx.options import Options
from pfa_onnx.pipeline import replay, sizing
from pfa_onnx.pipeline.calibration import calibrate
from pfa_onnx.pipeline.command import command
from pfa_onnx.pipeline.preparation import check_data_is_not_needed, prepare, widened
from pfa_onnx.pipeline.reporting import make_report
from pfa_onnx.pipeline.retry import on_the_device, running_on
from pfa_onnx.pipeline.study import Study, Trial
from pfa_onnx.quality import Invalid, in_order, verify
from pfa_onnx.recipe import Recipe
from pfa_onnx.report import Report
from pfa_onnx.runtime import choose_runtime
from pfa_onnx.subject import Subject


class Job:
    """Each request gives the same model as it would alone. Work shared with the one before is not redone."""

    def __init__(self, original: Model, data: Any, options: Options) -> None:
        self.original, self.data = original, data
        with running_on(choose_runtime(options.device, options.threads)) as runtime:
            self.subject, self.evidence = prepare(original, data, options, runtime)
        self._last: Study | None = None

    def answer(self, options: Options) -> tuple[Model, Report]:
        if self.evidence.synthetic:
            check_data_is_not_needed(options)
        with running_on(self.subject.runtime):
            scope = find_scope(self.subject, options, self.evidence.synthetic)
            if isinstance(options.recipe, Recipe):
                recipe, scope = replay.fitted(options.recipe, self.subject, scope)
                options = replace(options, recipe=recipe)

            def search(subject: Subject) -> tuple[Study, Trial]:
                self._last = self._study(subject, scope, options)
                return self._last, sizing.answer(self._last)

            study, trial = on_the_device(self.subject, search)
            self.subject = study.subject  # with the batch size that the device has room for
            trial, notes = _finished(study, trial)
            _verify(self.subject, trial.model)
            report = make_report(self.original, study, trial, notes)
        return trial.model, replace(report, command=command(self.original, self.data, options))

    def _study(self, subject: Subject, scope: Scope, options: Options) -> Study:
        readers = set() if options.paper and options.select != "readers" else scope.readers
        last, self._last = self._last, None
        if last and last.subject is subject and last.options.specializes == options.specializes:
            if readers <= last.calibration.readers:
                return last.asked_for(scope, options)
            evidence = last.evidence
        else:
            evidence = widened(subject, self.evidence, options.specializes)
        del last
        metric = load_function(options.metric) if isinstance(options.metric, str) else options.metric
        return Study(calibrate(subject, evidence, readers, metric), scope, options)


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
    if not (heads := in_order(subject.heads)):
        return trial, ["Nothing was fine-tuned, as the model sorts its answers, so that they do not pair up."], False
    cut, sets = study.traced(trial.model), (study.evidence.fit[0], study.evidence.held_out[0])
    tuned = finetune.train(
        subject.graph, cut, heads, *sets, options.finetune, subject.runtime, subject.progress, subject.seed
    )
    notes = list(tuned.notes)
    if options.labels is not None and options.eval_data is not None:
        notes.append("The labels belong to --eval-data, so they were not trained on.")
    if tuned.best_step:
        after = study.judge(trial.recipe, tuned.model)
        if after.drop.points <= trial.drop.points and after.strain <= max(1, trial.strain):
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
