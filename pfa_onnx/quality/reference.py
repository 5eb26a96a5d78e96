"""The original's answers on some samples, and how far another model's fall from them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np

from pfa_onnx.errors import BadInput
from pfa_onnx.graph import Model, expose
from pfa_onnx.quality.answers import from_few_scenes
from pfa_onnx.quality.describing import answers_in_words, ranges_in_words
from pfa_onnx.quality.head import Head, targets
from pfa_onnx.quality.losses import Loss, embedding_details, losses, pooled, variances
from pfa_onnx.quality.rows import Excerpt, Rows, joined
from pfa_onnx.quality.truth import accuracy_lost, check_above_chance, label_warning, row_labels, run_metric
from pfa_onnx.runtime import Runtime
from pfa_onnx.samples import Batch

MOST_VALUES = 2**24  # kept of all heads and samples together
MOST_VALUES_A_SAMPLE = 2**17
DESCRIBED_BATCHES = 4
RULE_OF_THREE = 300  # if none of n answers is lost, the 95% bound is this over n, in points


@dataclass(frozen=True)
class Drop:
    points: float
    low: float  # with `high`, a 95% interval over the choice of samples
    high: float
    error: float  # Reference.error, summed over the batches
    variance_lost: float  # percent, on the worst head
    measure: str  # what the points are
    samples: int
    before: float | None = None  # true scores, with labels or a metric
    after: float | None = None
    details: dict[str, float] = field(default_factory=dict)


class Reference:
    """Runs the original once. `score` is its true score, if there is a metric or the batches have labels."""

    def __init__(
        self,
        model: Model,
        heads: Sequence[Head],
        batches: Sequence[Batch],
        runtime: Runtime,
        *,
        metric: Callable[[str], float] | None = None,
    ) -> None:
        self.heads, self.batches, self.runtime, self.metric = heads, batches, runtime, metric
        self._targets = targets(heads)
        self._scenes = np.concatenate([batch.table.scenes[batch.rows[: batch.count]] for batch in batches])
        starts = list(accumulate((batch.count for batch in batches), initial=0))
        room = min(MOST_VALUES_A_SAMPLE, MOST_VALUES // len(self._scenes)) // len(self._targets)

        def excerpts(index: int, values: Mapping[str, Any]) -> list[Excerpt]:
            return [Excerpt(target, values, batches[index], int(starts[index]), room) for target in self._targets]

        self._excerpts = list(self._run(model, excerpts))  # by batch, then target
        by_target = list(zip(*self._excerpts))
        for target in by_target:
            if len({excerpt.rows.widths for excerpt in target}) > 1:
                name = target[0].heads[0].output
                raise BadInput(
                    f"The output {name} has a different number of channels from one sample to the next. "
                    f"Give samples of one size, or add --output {name}=ignore."
                )
        self._rows = [joined([excerpt.rows for excerpt in target]) for target in by_target]
        if not len(self._rows[0].values):
            raise BadInput(
                f"The original model's output {heads[0].output} is NaN, infinite or empty on every sample. "
                f"Check that the samples are what the model expects, or add --output {heads[0].output}=ignore."
            )
        self._scales, self._pools = _scales(self._targets, self._rows)

        self.score: float | None = None
        self.label_warning: str | None = None
        self._labelled: tuple[int, np.ndarray] | None = None
        if metric is not None:
            self.score = run_metric(metric, model)
            if not math.isfinite(self.score):
                raise BadInput(f"The metric gives {self.score} for the original model. It must return a finite number.")
        elif batches[0].labels is not None:
            number, labels = self._labelled = row_labels(by_target, batches)
            self.score = check_above_chance(self._rows[number], labels)
            self.label_warning = label_warning(self._rows[number], self.score)

    def error(self, index: int, values: Mapping[str, np.ndarray]) -> float:
        """Batch `index`'s part of the squared error on the heads, as a share of their variance."""
        excerpts = self._excerpts[index]
        shares = self._shares([excerpt.rows for excerpt in excerpts], [excerpt.of(values) for excerpt in excerpts])
        return float(shares.mean())

    def drop(self, model: Model) -> Drop:
        """Run `model`, which must still hold the heads' tensors, and measure what it has lost."""
        found = self._run(model, lambda index, values: [excerpt.of(values) for excerpt in self._excerpts[index]])
        values = [np.concatenate(target) for target in zip(*found)]
        shares, samples = self._shares(self._rows, values), len(self._scenes)
        if not np.isfinite(shares).all():
            return Drop(math.inf, math.inf, math.inf, math.inf, math.inf, "the outputs are not finite", samples)

        loss, details = self._worst_loss(values), self._details(values)
        after = None
        if self._labelled is not None:
            number, labels = self._labelled
            details["points_estimated_without_labels"] = loss.points
            loss = accuracy_lost(self._rows[number], values[number], labels)
        points, (low, high), measure = loss.points, loss.interval(self._scenes), loss.measure
        worst = 100 * float(shares.max())
        if self.score is not None and self.metric is not None:
            after = run_metric(self.metric, model)
            points = low = high = self.score - after if math.isfinite(after) else math.inf
            measure = "points of your metric lost"
        elif self.score is not None:
            after = self.score - points
            high = max(high, min(100, RULE_OF_THREE / len(loss.sample)))
        elif any(head.kind == "classes" for head in self.heads):
            points = from_few_scenes(points, worst, len(np.unique(self._scenes)))
            high = max(high, points)
        return Drop(points, low, high, float(shares.mean()), worst, measure, samples, self.score, after, details)

    def describe(self) -> str:
        """The inputs' range and what the original answers on them, from which a wrong scaling can be seen."""
        feeds = [batch.feed() for batch in self.batches[:DESCRIBED_BATCHES]]
        return "; ".join([*ranges_in_words(feeds), answers_in_words(self._targets, self._rows, len(self._scenes))])

    def _run[T](self, model: Model, keep: Callable[[int, Mapping[str, Any]], T]) -> Iterator[T]:
        exposed = expose(model, [head.tensor for head in self.heads])
        session = self.runtime.open(exposed.proto, exposed.folder)
        numbers = range(len(self.batches))
        return self.runtime.map(lambda index: keep(index, session(self.batches[index].feed())), numbers)

    def _shares(self, originals: Sequence[Rows], values: Sequence[np.ndarray]) -> np.ndarray:
        """The share of each pool's variance that is lost in these rows."""
        with np.errstate(over="ignore", invalid="ignore"):
            lost = [
                rows.weight.astype(np.float32) @ np.square(new - rows.values) for rows, new in zip(originals, values)
            ]
            shares = np.bincount(self._pools, np.concatenate(lost) * self._scales)
        return np.where(np.isfinite(shares), shares, np.inf)

    def _worst_loss(self, values: Sequence[np.ndarray]) -> Loss:
        alike: dict[tuple[str, str], list[Loss]] = {}
        for target, rows, new in zip(self._targets, self._rows, values):
            for loss in losses(target, rows, new) if len(new) else ():
                alike.setdefault((target[0].pool, loss.measure), []).append(loss)
        return max(map(pooled, alike.values()), key=lambda loss: loss.points)

    def _details(self, values: Sequence[np.ndarray]) -> dict[str, float]:
        details = {"distinct_samples": float(len(np.unique(self._scenes)))}
        (head, *_), rows, new = self._targets[0], self._rows[0], values[0]
        if head.kind == "classes":
            answers = rows.answers(rows.values)
            details["percent_of_answers_changed"] = 100 * float(np.mean(answers != rows.answers(new)))
            details["percent_of_classes_never_seen"] = 100 * (1 - len(np.unique(answers)) / rows.class_count)
        for (head, *_), rows, new in zip(self._targets, self._rows, values):
            if head.kind == "embedding" and len(new):
                return details | embedding_details(rows, new)
        return details


def _scales(heads: Sequence[Sequence[Head]], originals: Sequence[Rows]) -> tuple[np.ndarray, np.ndarray]:
    """For every channel of every target: one over the summed variance of its pool, and that pool's number."""
    numbers: dict[tuple[str, str], int] = {}
    pools = np.concatenate(
        [
            np.full(block.shape[1], numbers.setdefault((head.pool, head.role), len(numbers)))
            for target, rows in zip(heads, originals)
            for head, block in zip(target, rows.by_head(rows.values))
        ]
    )
    totals = np.bincount(pools, np.concatenate([rows.weight.sum() * variances(rows) for rows in originals]))
    return 1 / np.where(totals > 0, totals, 1)[pools], pools
