"""From what the user gave to a traced model, and samples on both sides of the split."""

from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np

from pfa_onnx.channels import find_channels
from pfa_onnx.classes import keep_classes, of_classes
from pfa_onnx.errors import BadInput
from pfa_onnx.graph import Feed, Model, find_layers, trace
from pfa_onnx.moves import real_costs
from pfa_onnx.options import Options
from pfa_onnx.pipeline.coverage import augmented, rescaled
from pfa_onnx.pipeline.trimming import trimmable_inputs
from pfa_onnx.progress import Progress
from pfa_onnx.quality import (
    Scalings,
    against_guesses,
    as_classifier,
    check_labels,
    check_scaling,
    find_feedback,
    find_heads,
)
from pfa_onnx.runtime import RunError, Runtime
from pfa_onnx.samples import (
    Samples,
    apart_from,
    check_variety,
    example_feed,
    looks_like_image,
    read_samples,
    shuffled,
    split,
    synthesize,
)
from pfa_onnx.subject import Subject

SAVE_SOME = (
    "Save a few hundred, as the model takes them: numpy.save('samples.npy', batch), then add --data samples.npy."
)
TRACE_CANDIDATES = 32  # samples
SYNTHETIC_MACS = 5e10  # for each scaling
SYNTHETIC_VALUES = 2**24
SYNTHETIC_PICTURES = (160, 640)  # fewest and most
SYNTHETIC_NOISE = (32, 2048)


@dataclass(frozen=True)
class Evidence:
    """The samples under each scaling that the model may expect. The first is their own."""

    all: Samples
    fit: list[Samples]
    held_out: list[Samples]
    noise: bool = False
    augmented: tuple[Samples, Samples] | None = None  # to fit, and held out
    scalings: Scalings = field(default_factory=Scalings)

    @property
    def synthetic(self) -> bool:
        return self.all.synthetic


def prepare(model: Model, data: Any, options: Options, runtime: Runtime) -> tuple[Subject, Evidence]:
    if data is None:
        return _without_data(model, options, runtime)

    given, measured = _read(model, data, options)
    samples = given
    if (classes := options.classes) is not None:
        whole = examine(model, given, options, runtime)
        model = keep_classes(whole.graph, list(whole.layers.values()), whole.heads, classes)
        check_labels(given if measured is None else measured, whole.graph, whole.heads)
        narrowed = {head.output: "classes" for head in whole.heads if head.kind == "classes"}
        options = replace(options, outputs=narrowed | dict(options.outputs))
        samples, measured = of_classes(given, classes), None if measured is None else of_classes(measured, classes)
    check_variety(samples)
    if measured is None:
        fit, held_out = split(samples, options.seed)
    else:
        held_out = shuffled(measured, options.seed)
        fit = shuffled(apart_from(samples, held_out), options.seed)
    subject = examine(model, fit, options, runtime)
    check_labels(fit, subject.graph, subject.heads)
    if options.shapes and (failure := _failure(model, example_feed(samples, options.shapes), runtime)):
        raise BadInput(f"The model does not run at the sizes of --shape: {failure}\nGive sizes that it takes.")
    inputs = trimmable_inputs(subject, fit)
    as_labelled = replace(given, rows=samples.rows)  # saved for a later run, they need the original's class numbers
    return subject, Evidence(as_labelled, [fit.trimmed(inputs)], [held_out.trimmed(inputs)])


def widened(subject: Subject, evidence: Evidence, specialize: bool) -> Evidence:
    """With the scaling checked and, unless the model is to `specialize`, with samples for what the user's lack."""
    if evidence.synthetic:
        return evidence
    (fit,), (held_out,), layers = evidence.fit, evidence.held_out, list(subject.layers.values())
    scalings = check_scaling(subject.graph, layers, subject.heads, subject.batches(held_out), subject.runtime)
    if specialize:
        return replace(evidence, scalings=replace(scalings, plausible=()))
    sides = [[each, *rescaled(subject, each, scalings.plausible)] for each in (fit, held_out)]
    return Evidence(evidence.all, sides[0], sides[1], augmented=augmented(subject, fit, held_out), scalings=scalings)


def _read(model: Model, data: Any, options: Options) -> tuple[Samples, Samples | None]:
    """--data, and --eval-data if there is any. The labels belong to the samples that the drop is measured on."""

    def read(source: Any, labels: Any) -> Samples:
        return read_samples(
            source,
            model.inputs,
            model.metadata,
            model_path=model.path,
            preprocess=options.preprocess,
            labels=labels,
            shapes=options.shapes,
            threads=options.threads,
        )

    if options.eval_data is None:
        return read(data, options.labels), None
    samples = read(data, None)
    try:
        return samples, read(options.eval_data, options.labels)
    except BadInput as error:
        labels = "" if options.labels is None else ", which --labels belongs to"
        raise BadInput(f"In --eval-data{labels}: {error}") from error


def _failure(model: Model, feed: Feed, runtime: Runtime) -> RunError | None:
    try:
        runtime.open(model.proto, model.folder, optimize=False)(feed)
    except RunError as error:
        return error
    return None


def examine(model: Model, samples: Samples, options: Options, runtime: Runtime) -> Subject:
    for first in samples[:TRACE_CANDIDATES].batches(2):  # a layer that gets no rows would seem to cost nothing
        graph = trace(model, [first.feed()], runtime)
        layers = find_layers(graph)
        if all(prod(graph.tensors[layer.input].shape) for layer in layers):
            break
    feeds = (batch.feed() for batch in samples[:TRACE_CANDIDATES].batches(4))
    feedback = find_feedback(graph, runtime)
    heads = find_heads(graph, layers, feeds, runtime, options.outputs, feedback.values())
    if options.labels is not None or options.classes is not None:
        heads = as_classifier(heads)
    return Subject(
        graph,
        first.width,
        {layer.name: layer for layer in layers},
        find_channels(graph, layers),
        against_guesses(graph.model, heads, samples.batches(4), runtime),
        feedback,
        runtime,
        options.memory_bytes,
        options.seed,
        Progress(options.progress),
    )


def check_data_is_not_needed(options: Options) -> None:
    needing = {
        "--method paper": options.paper,
        f"--{options.asked}": options.asked not in (None, "kl"),
        "--finetune": options.finetune,
        "--classes": options.classes is not None,
        "--labels": options.labels is not None,
        "--eval-data": options.eval_data is not None,
        "--preprocess": options.preprocess is not None,
        "--save-samples": options.save_samples is not None,
    }
    if flag := next((flag for flag, given in needing.items() if given), None):
        raise BadInput(f"{flag} needs real sample inputs.\n{SAVE_SOME}")


def _without_data(model: Model, options: Options, runtime: Runtime) -> tuple[Subject, Evidence]:
    check_data_is_not_needed(options)

    def accepts(feed: Feed) -> bool:
        return _failure(model, feed, runtime) is None

    def make(count: int, pictures: bool) -> list[Samples]:
        inputs, seed = model.inputs, options.seed
        sets = synthesize(
            inputs, model.metadata, options.shapes, pictures=pictures, count=count, seed=seed, accepts=accepts
        )
        return list(sets.values())

    subject = examine(model, make(8, looks_like_image(model.inputs))[0], options, runtime)
    pictures = looks_like_image(model.inputs) and _classifies(subject)
    macs = real_costs(subject.graph, subject.traced_samples).macs
    values = sum(subject.positions(name, 1) for name in subject.graph.inputs)
    affordable = min(SYNTHETIC_MACS / max(macs, 1), SYNTHETIC_VALUES / values)
    sets = make(int(np.clip(affordable, *(SYNTHETIC_PICTURES if pictures else SYNTHETIC_NOISE))), pictures)
    border = len(sets[0]) * 3 // 4
    return subject, Evidence(sets[0], [each[:border] for each in sets], [each[border:] for each in sets], not pictures)


def _classifies(subject: Subject) -> bool:
    """One row of class scores for each sample."""
    return {head.tensor for head in subject.heads} == {head.tensor for head in subject.heads if head.use == "labels"}
