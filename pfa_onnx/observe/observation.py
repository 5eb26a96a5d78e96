"""The pass itself."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from pfa_onnx import pfa
from pfa_onnx.errors import BadInput
from pfa_onnx.graph import Layer, read_weights
from pfa_onnx.limits import MOST_LAYER_INPUTS
from pfa_onnx.observe import inputs, responses
from pfa_onnx.observe.inputs import Block, Inputs
from pfa_onnx.observe.responses import Responses, Tap
from pfa_onnx.observe.rows import evenly_loud, fitting_rows, real_rows
from pfa_onnx.samples import Batch
from pfa_onnx.shelf import Shelf
from pfa_onnx.subject import Subject, batches_holding
from pfa_onnx.walk import Program, Walk

ROWS_PER_COLUMN = 6
FEWEST_ROWS = 8192
EARLY_SAMPLES = 128  # enough for the inputs of a layer with large maps; later samples need not leave the runtime


@dataclass(frozen=True)
class Observation:
    responses: dict[str, Responses] = field(default_factory=dict)
    inputs: dict[str, Inputs] = field(default_factory=dict)


@dataclass(frozen=True)
class _Watch:
    """Gathers one layer's inputs."""

    layer: Layer
    blocks: list[Block]
    moments: list[pfa.Moments]
    rows_per_sample: float
    early_only: bool


def observe(subject: Subject, sets: Sequence[Sequence[Batch]], readers: Collection[str], shelf: Shelf) -> Observation:
    """Every layer's responses, and the inputs of the `readers`. `sets` holds the samples under each scaling."""
    stages, samples = subject.stages, sum(batch.count for batch in sets[0])
    real = sum(batch.count for batch in sets[0] if not batch.augmented)
    taps: dict[int, list[Tap]] = {stage: [] for stage in range(stages.count)}
    for layer in subject.layers.values():
        if tap := responses.find_tap(subject, layer, real):
            taps[stages.of_tensor[tap.tensor]].append(tap)
    layouts = {
        stage: blocks
        for stage, layer in stages.layers.items()
        if layer.name in readers
        if (blocks := _layout(subject, layer))[0].columns.shape[1] <= MOST_LAYER_INPUTS
    }

    def load(stage: int) -> float:
        entries = sum(2 * tap.layer.out_channels**2 for tap in taps[stage])
        entries += sum(block.columns.shape[1] ** 2 for block in layouts.get(stage, []))
        return 4 * entries / (subject.memory / 3)

    found, walks = Observation(), [Walk(stages, batches) for batches in sets]
    for span in stages.spans(0, stages.count, load):
        room = subject.samples_that_fit(span.start, subject.memory / 4 / len(sets)) if span.start else samples
        span_taps = [tap for stage in span for tap in taps[stage]]
        watches = [
            _watch(subject, stages.layers[stage], layouts[stage], min(samples, room), len(sets))
            for stage in span
            if stage in layouts
        ]
        for walk, batches in zip(walks, sets):
            batches = batches[: batches_holding(batches, room)]
            walk.advance(span.start, len(batches))
            moments = _pass(subject, span, walk, batches, span_taps, watches, balance=len(sets) > 1)
            for tap in span_taps:
                seen, name = responses.summarize(tap, moments.pop(0), shelf), tap.layer.name
                found.responses[name] = found.responses[name].joined(seen) if name in found.responses else seen
        while watches:
            watch = watches.pop()
            layer, weights = watch.layer, read_weights(subject.graph, watch.layer)
            own = subject.own_units.get(layer.name)
            found.inputs[layer.name] = inputs.summarize(layer, weights, watch.blocks, watch.moments, shelf, own)
    return found


def _layout(subject: Subject, layer: Layer) -> list[Block]:
    return inputs.flattened_map(layer, subject.groups_read[layer.name]) or inputs.kernel_blocks(layer)


def _rows_wanted(columns: int) -> int:
    return max(FEWEST_ROWS, ROWS_PER_COLUMN * columns)


def _watch(subject: Subject, layer: Layer, blocks: list[Block], samples: float, sets: int) -> _Watch:
    shifts, window = blocks[0].columns.shape
    wanted = _rows_wanted(window) / shifts / sets
    early_only = subject.rows_per_sample(layer) * EARLY_SAMPLES >= 4 * wanted
    per_sample = wanted / (min(samples, EARLY_SAMPLES) if early_only else samples)
    return _Watch(layer, blocks, [pfa.Moments(window, dtype=np.float32) for _ in blocks], per_sample, early_only)


def _pass(
    subject: Subject,
    span: range,
    walk: Walk,
    batches: Sequence[Batch],
    taps: Sequence[Tap],
    watches: Sequence[_Watch],
    balance: bool,
) -> list[pfa.Moments]:
    """Add to the watches' moments, and return those of the taps."""
    moments = [pfa.Moments(width, dtype=pfa.spectrum_type(width)) for width in (tap.layer.out_channels for tap in taps)]
    early = batches_holding(batches, EARLY_SAMPLES)
    late_watches = [watch for watch in watches if not watch.early_only]
    if len(late_watches) == len(watches):
        early = len(batches)
    for indices, active in ((range(early), watches), (range(early, len(batches)), late_watches)):
        if not indices or not (taps or active):
            continue
        gather = _gatherer(subject, span, walk, batches, taps, active)
        for rows, windows in subject.progress(subject.runtime.map(gather, indices), "Observing", len(indices)):
            for each, new in zip(moments, rows):
                each.add(new)
            for each, new in zip((each for watch in active for each in watch.moments), windows):
                each.add(new, evenly_loud(new) if balance else 1)
    return moments


def _gatherer(
    subject: Subject,
    span: range,
    walk: Walk,
    batches: Sequence[Batch],
    taps: Sequence[Tap],
    watches: Sequence[_Watch],
) -> Callable[[int], tuple[list[np.ndarray], list[np.ndarray]]]:
    """A function from a batch's number to its rows for each tap, and its windows for each block of each watch."""
    given, samples = subject.stages.alive[span.start], sum(batch.count for batch in batches if not batch.augmented)
    whole = [tap.tensor for tap in taps if not tap.regions]
    whole += [watch.layer.input for watch in watches if watch.layer.input not in given]
    run: Program = dict
    if outputs := list(dict.fromkeys([*whole, *(tap.tensor for tap in taps)])):
        part = responses.pooled(subject.stages.part(span, outputs), taps, whole)
        run = subject.runtime.open(part.proto, part.folder)

    def gather(index: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
        batch, state, seed = batches[index], walk.state(index), (subject.seed, index)
        values = state | run(state)
        rows, windows = [], []
        for tap in taps if not batch.augmented else ():  # a spectrum is that of the user's samples
            width, value = tap.layer.out_channels, values[tap.output]
            most = batch.count * max(1, _rows_wanted(width) / samples)
            rows.append(tap.layer.rows_of(value, real_rows(batch, value.size // width, most, seed)))
        for watch in watches:
            value = values[watch.layer.input]
            chosen = fitting_rows(subject, watch.layer, batch, value, watch.rows_per_sample, seed)
            patches = watch.layer.patches(value, chosen)
            windows += [block.windows(patches) for block in watch.blocks]
        if not all(np.isfinite(each).all() for each in (*rows, *windows)):
            raise BadInput(
                "The model's own activations overflow or are NaN on these samples. "
                "Check that they are scaled as the model expects."
            )
        return rows, windows

    return gather
