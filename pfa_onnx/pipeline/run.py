"""From the caller's keywords to requests, and from their answers to files."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import onnx

from pfa_onnx import finetune
from pfa_onnx.files import all_or_none
from pfa_onnx.graph import Model, in_memory, load, save
from pfa_onnx.options import FilePath, Options, each_size
from pfa_onnx.pipeline.destinations import check_destinations
from pfa_onnx.pipeline.job import Job
from pfa_onnx.recipe import Recipe
from pfa_onnx.report import Report, SizePoint, is_page, read_recipe, write_report
from pfa_onnx.samples import save_samples


class Pruned(NamedTuple):
    model: onnx.ModelProto
    report: Report


def prune(model: FilePath | onnx.ModelProto, data: Any = None, **given: Any) -> Pruned:
    """Prune `model`, a path or a ModelProto, on the sample inputs in `data`.

    The keywords are the command line's options, listed in `Options`: `prune(model, data, macs=0.5)`. Nothing is written
    without `output` or `reports`. Raises BadInput or CannotMeet.
    """
    return _from_the_start(model, data, [given])[0]


def prune_sizes(model: FilePath | onnx.ModelProto, data: Any = None, **given: Any) -> list[Pruned]:
    """As `prune`, for each of a list of sizes: `prune_sizes(model, data, macs=[0.8, 0.5])`."""
    return _from_the_start(model, data, each_size(given))


def _from_the_start(model: FilePath | onnx.ModelProto, data: Any, sizes: Sequence[dict[str, Any]]) -> list[Pruned]:
    started, requests = time.perf_counter(), [request(given, data) for given in sizes]
    original = load(model)
    return deliver(original, data, requests, lambda: Job(original, data, requests[0]), started)


def request(given: dict[str, Any], data: Any) -> Options:
    options = Options(**given)
    if data is None and options.asked is None:
        options = replace(options, kl=True)
    if options.finetune:
        finetune.require()
    return options


def deliver(
    original: Model, data: Any, requests: Sequence[Options], start: Callable[[], Job], started: float
) -> list[Pruned]:
    """Check where the files go, `start` the job, answer every request, and write all the files or none."""
    if len(requests) > 1:
        requests = [_with_own_files(options, first=options is requests[0]) for options in requests]
    for options in requests:
        check_destinations(original, data, options)
    complete = [_with_recipe_read(options) for options in requests]
    job = start()
    answers = [job.answer(options) for options in complete]

    with all_or_none():
        if (path := requests[0].save_samples) is not None:
            save_samples(job.evidence.all, path)
        saved = [_saved(options, *answer) for options, answer in zip(requests, answers)]
        curve = [_point(options, report) for options, (_, report) in zip(requests, saved)]
        seconds = time.perf_counter() - started
        results = [Pruned(proto, replace(report, curve=curve, seconds=seconds)) for proto, report in saved]
        for options, (_, report) in zip(requests, results):
            for path in options.reports:
                write_report(report, path)
    return results


def _with_own_files(options: Options, first: bool) -> Options:
    """Each size has its model and its JSON. There is one page, which shows them all, and the first in detail."""

    def named(path: FilePath) -> Path:
        return Path(path).with_stem(f"{Path(path).stem}.{options.size_name}")

    reports = [path if is_page(path) else named(path) for path in options.reports if first or not is_page(path)]
    return replace(options, output=options.output and named(options.output), reports=reports)


def _with_recipe_read(options: Options) -> Options:
    if options.recipe is None or isinstance(options.recipe, Recipe):
        return options
    return replace(options, recipe=read_recipe(options.recipe))


def _saved(options: Options, model: Model, report: Report) -> Pruned:
    if options.output is None or options.dry_run:
        return Pruned(in_memory(model), report)
    return Pruned(save(model, options.output).proto, replace(report, output=str(options.output)))


def _point(options: Options, report: Report) -> SizePoint:
    drop = report.drop
    return SizePoint(options.size_arguments, report.output, report.after, report.latency, drop.points, drop.high)
