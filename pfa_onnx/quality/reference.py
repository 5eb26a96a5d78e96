"""The original's answers on some samples, and how far another model's fall from them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np

from pfa_onnx.errors import BadInput
from pfa_onnx.graph import Model, expose
from pfa_onnx.quality.answers import from_few_scenes
from pfa_onnx.quality.balance import balanced
from pfa_onnx.quality.describing import answers_in_words, details, ranges_in_words
from pfa_onnx.quality.head import Head, targets
from pfa_onnx.quality.loss import Loss, pooled
from pfa_onnx.quality.losses import losses, yardsticks
from pfa_onnx.quality.matching import Detections, box_losses, decode
from pfa_onnx.quality.rows import Excerpt, Rows, joined
from pfa_onnx.quality.streams import STEPS, Feedback, rollout, stream_of
from pfa_onnx.quality.truth import accuracy_lost, check_above_chance, label_warning, row_labels, run_metric
from pfa_onnx.runtime import Runtime
from pfa_onnx.samples import Batch

MOST_VALUES = 2**24  # kept of all heads and samples together
MOST_VALUES_A_SAMPLE = 2**17
DESCRIBED_BATCHES = 4


@dataclass(frozen=True)
class Drop:
    points: float
    low: float  # with `high`, an interval over the choice of samples
    high: float  # what the guard holds within the limit
    measure: str  # what the points are
    worst: str  # the output, and the class or column of it that lost most
    estimated: bool = True  # and not counted on labels or by a metric
    error: float = math.inf  # Reference.error, summed over the batches
    variance_lost: float = math.inf  # percent, on the worst head
    before: float | None = None  # true scores, with labels or a metric
    after: float | None = None
    details: dict[str, float] = field(default_factory=dict)


def worst_of(drops: Sequence[Drop]) -> Drop:
    """The largest loss, with the highest bound. True scores and details stay those of the first."""
    first, largest = drops[0], max(drops, key=lambda drop: drop.points)
    high, variance = max(drop.high for drop in drops), max(drop.variance_lost for drop in drops)
    return replace(
        largest, high=high, variance_lost=variance, before=first.before, after=first.after, details=first.details
    )


class Reference:
    """Runs the original once. `score` is its true score, if there is a metric or the batches have labels.

    With `feedback`, the batches are the steps of streams.
    """

    def __init__(
        self,
        model: Model,
        heads: Sequence[Head],
        batches: Sequence[Batch],
        runtime: Runtime,
        *,
        metric: Callable[[str], float] | None = None,
        feedback: Feedback | None = None,
    ) -> None:
        self.heads, self.batches, self.runtime, self.metric = heads, batches, runtime, metric
        self.targets, self._feedback = targets(heads), feedback
        self._layout = next((head.layout for head in heads if head.layout), None)
        self._starts = list(accumulate((batch.count for batch in batches), initial=0))
        self.augmented = np.repeat([batch.augmented for batch in batches], np.diff(self._starts))
        self._scenes = stream_of(batches) if feedback else np.concatenate([batch.scenes for batch in batches])
        room = min(MOST_VALUES_A_SAMPLE, MOST_VALUES // len(self._scenes)) // max(1, len(self.targets))

        def keep(index: int, values: Mapping[str, Any]) -> tuple[list[Excerpt], list[Detections]]:
            excerpts = [Excerpt(each, values, batches[index], self._starts[index], room) for each in self.targets]
            return excerpts, self._decoded(index, values)

        self._excerpts, self._detections = zip(*self._run(model, keep))  # by batch
        by_target = list(zip(*self._excerpts))
        weighed = [balanced(each[0].heads, _joined(each), self._scenes, self.augmented) for each in by_target]
        self.rows, self.lacking = [rows for rows, _ in weighed], [covered.lacking for _, covered in weighed]
        if self.rows and not len(self.rows[0].values):
            raise BadInput(
                f"The original model's output {heads[0].output} is NaN, infinite or empty on every sample. "
                f"Check that the samples are what the model expects, or add --output {heads[0].output}=ignore."
            )
        ends = (accumulate((len(excerpt.sample) for excerpt in each), initial=0) for each in by_target)
        self._spans = [[slice(*span) for span in pairwise(each)] for each in ends]  # by target, then batch
        self._scales, self._pools = _scales(self.targets, self.rows)

        self.score: float | None = None
        self.label_warning: str | None = None
        self._labelled: tuple[int, np.ndarray] | None = None
        if metric is not None:
            self.score = run_metric(metric, model)
            if not math.isfinite(self.score):
                raise BadInput(f"The metric gives {self.score} for the original model. It must return a finite number.")
        elif batches[0].labels is not None:
            number, labels = self._labelled = row_labels(by_target, batches)
            self.score = check_above_chance(self.rows[number], labels)
            self.label_warning = label_warning(self.rows[number], self.score)

    def error(self, index: int, values: Mapping[str, np.ndarray]) -> float:
        """Batch `index`'s part of the squared error on the heads, as a share of what a trivial guess leaves."""
        if not self.targets:
            found = self._box_losses({index: self._decoded(index, values)})
            return max((loss.points for loss in found), default=0) / 100 / len(self.batches)
        new = [excerpt.of(values) for excerpt in self._excerpts[index]]
        return float(self._shares(new, [spans[index] for spans in self._spans]).mean())

    def drop(self, model: Model) -> Drop:
        """Run `model`, which must still hold the heads' tensors, and measure what it has lost."""

        def keep(index: int, values: Mapping[str, Any]) -> tuple[list[np.ndarray], list[Detections]]:
            return [excerpt.of(values) for excerpt in self._excerpts[index]], self._decoded(index, values)

        entries, detections = zip(*self._run(model, keep))
        values = [np.concatenate(target) for target in zip(*entries)]
        boxes = self._box_losses(dict(enumerate(detections)))
        shares = self._shares(values, [slice(None)] * len(values))
        shares = shares if self.targets else np.array([max((loss.points for loss in boxes), default=0) / 100])
        if not np.isfinite([*shares, *(loss.points for loss in boxes)]).all():
            return Drop(math.inf, math.inf, math.inf, "the outputs are not finite", self.heads[0].output)

        by_pool = self._estimates(values, 100 * float(shares.max())) | {"boxes": [self._drop(loss) for loss in boxes]}
        found = details(self.targets, self.rows, values, ~self.augmented)
        found["distinct_samples"] = float(len(np.unique(self._scenes[~self.augmented])))
        after = None
        if self._labelled is not None:
            number, labels = self._labelled
            estimate = worst_of(by_pool.pop(self.targets[number][0].pool))
            found["points_estimated_without_labels"] = estimate.points
            true = self._on_labels(number, labels, values[number], estimate)
            by_pool["labels"], after = [true], (self.score or 0) - true.points
        nothing = Drop(0, 0, 0, "detections lost, of which the samples hold none", self.heads[0].output)
        drop = worst_of([*chain(*by_pool.values())] or [nothing])
        if self.score is not None and self.metric is not None:
            after = run_metric(self.metric, model)
            points = self.score - after if math.isfinite(after) else math.inf
            drop = Drop(points, points, points, "points of your metric lost", "", estimated=False)
        measure = drop.measure + f", over streams of {STEPS} steps" * bool(self._feedback)
        measured = {"error": float(shares.mean()), "variance_lost": 100 * float(shares.max())}
        return replace(drop, measure=measure, before=self.score, after=after, details=found, **measured)  # type: ignore[arg-type]

    def describe(self) -> str:
        """The inputs' range and what the original answers on them, from which a wrong scaling can be seen."""
        real = [batch for batch in self.batches if not batch.augmented]
        words = ranges_in_words([batch.feed() for batch in real[:DESCRIBED_BATCHES]])
        if self.targets:
            rows = [each.only(~self.augmented[each.sample]) for each in self.rows]
            words.append(answers_in_words(self.targets, rows, sum(batch.count for batch in real)))
        return "; ".join(words)

    def _run[T](self, model: Model, keep: Callable[[int, Mapping[str, Any]], T]) -> Iterator[T]:
        exposed = expose(model, [head.tensor for head in self.heads])
        session = self.runtime.open(exposed.proto, exposed.folder)
        if self._feedback:
            steps = rollout(session, self.batches, self._feedback)
            return (keep(index, values) for index, (_, values) in enumerate(steps))
        numbers = range(len(self.batches))
        return self.runtime.map(lambda index: keep(index, session(self.batches[index].feed())), numbers)

    def _decoded(self, index: int, values: Mapping[str, Any]) -> list[Detections]:
        return decode(self._layout, values, self.batches[index]) if self._layout else []

    def _box_losses(self, by_batch: Mapping[int, Sequence[Detections]]) -> list[Loss]:
        if self._layout is None:
            return []
        samples = [self._starts[index] + image for index, found in by_batch.items() for image in range(len(found))]
        before = [each for index in by_batch for each in self._detections[index]]
        return box_losses(self._layout, samples, before, [*chain(*by_batch.values())])

    def _shares(self, values: Sequence[np.ndarray], spans: Sequence[slice]) -> np.ndarray:
        """The share of each pool's yardstick that is lost in these rows."""
        with np.errstate(over="ignore", invalid="ignore"):
            lost = [_squared_errors(rows.only(span), new) for rows, new, span in zip(self.rows, values, spans)]
            shares = np.bincount(self._pools, np.concatenate([[], *lost]) * self._scales)
        return np.where(np.isfinite(shares), shares, np.inf)

    def _drop(self, loss: Loss) -> Drop:
        return Drop(loss.points, *loss.interval(self._scenes), loss.measure, loss.worst)

    def _estimates(self, values: Sequence[np.ndarray], variance_lost: float) -> dict[str, list[Drop]]:
        """By pool. The targets of one pool give the same losses in the same order."""
        by_pool: dict[str, list[list[Loss]]] = {}
        for target, rows, new in zip(self.targets, self.rows, values):
            if len(new):
                by_pool.setdefault(target[0].pool, []).append(list(losses(target, rows, new)))
        drops = {pool: [self._drop(pooled(alike)) for alike in zip(*each)] for pool, each in by_pool.items()}
        for pool in drops.keys() & {head.pool for head in self.heads if head.use in ("labels", "scores")}:
            first, scenes = drops[pool][0], len(np.unique(self._scenes))
            drops[pool][0] = replace(first, high=from_few_scenes(first.high, variance_lost, scenes))
        return drops

    def _on_labels(self, number: int, labels: np.ndarray, values: np.ndarray, estimate: Drop) -> Drop:
        """Few labels bound the loss only loosely. The estimate's bound then holds, if they do not contradict it."""
        rows = self.rows[number]
        loss, unseen = accuracy_lost(self.targets[number][0].output, rows, values, labels)
        true = self._drop(loss)
        standing_in = float(rows.weight[self.augmented[rows.sample]].sum())  # for classes that no label speaks for
        by_labels = max(true.high, true.points + unseen) + standing_in * estimate.high
        high = max(true.points, min(by_labels, estimate.high))
        return replace(true, high=high, estimated=False)


def _squared_errors(rows: Rows, values: np.ndarray) -> np.ndarray:
    squares = np.square(values - rows.values)
    return rows.weight.astype(np.float32) @ squares


def _joined(excerpts: Sequence[Excerpt]) -> Rows:
    if len({excerpt.rows.widths for excerpt in excerpts}) > 1:
        name = excerpts[0].heads[0].output
        raise BadInput(
            f"The output {name} has a different number of channels from one sample to the next. "
            f"Give samples of one size, or add --output {name}=ignore."
        )
    return joined([excerpt.rows for excerpt in excerpts])


def _scales(heads: Sequence[Sequence[Head]], originals: Sequence[Rows]) -> tuple[np.ndarray, np.ndarray]:
    """For every channel of every target: what turns its squared error into a share of its pool's, and that pool."""
    numbers: dict[tuple[str, str], int] = {}
    pools, relative, totals = [np.zeros(0, int)], [np.zeros(0)], [np.zeros(0)]
    for target, rows in zip(heads, originals):
        for head, block in zip(target, rows.by_head(rows.values) if len(target) > 1 else [rows.values]):
            each = yardsticks(head, replace(rows, values=block))
            pools.append(np.full(len(each), numbers.setdefault((head.pool, head.role), len(numbers))))
            relative.append(each.mean() / each)
            totals.append(np.full(len(each), rows.weight.sum() * each.mean()))
    pool = np.concatenate(pools)
    total = np.bincount(pool, np.concatenate(totals))
    return np.concatenate(relative) / np.where(total > 0, total, 1)[pool], pool
