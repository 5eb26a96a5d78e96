"""The original's answers on some samples, and how far another model's fall from them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from scipy.special import softmax, stdtrit

from pfa_onnx.errors import BadInput
from pfa_onnx.graph import Model, expose
from pfa_onnx.quality.detectors import scores
from pfa_onnx.quality.head import Head, targets
from pfa_onnx.quality.losses import Loss, embedding_details, losses, pooled, variances
from pfa_onnx.quality.rows import Excerpt, Rows, joined
from pfa_onnx.quality.truth import check_above_chance, row_labels, run_metric
from pfa_onnx.runtime import Runtime
from pfa_onnx.samples import Batch

T = TypeVar("T")

MOST_VALUES = 2**24  # kept of all heads and samples together
MOST_VALUES_A_SAMPLE = 2**17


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
        starts = np.cumsum([0, *(batch.count for batch in batches)])
        room = min(MOST_VALUES_A_SAMPLE, MOST_VALUES // len(self._scenes)) // len(self._targets)

        def excerpts(index: int, values: Mapping[str, Any]) -> list[Excerpt]:
            return [Excerpt(target, values, batches[index], int(starts[index]), room) for target in self._targets]

        self._excerpts = list(self._run(model, excerpts))  # by batch, then target
        by_target = list(zip(*self._excerpts))
        self._rows = [joined([excerpt.rows for excerpt in target]) for target in by_target]
        if not any(len(rows.values) for rows in self._rows):
            raise BadInput(
                "The original model gives only NaN, infinite or empty outputs on these samples. "
                "Check that they are scaled as the model expects."
            )
        self._scales, self._pools = _scales(self._targets, self._rows)

        self.score: float | None = None
        self._labelled: tuple[int, np.ndarray] | None = None
        if metric is not None:
            self.score = run_metric(metric, model)
            if not math.isfinite(self.score):
                raise BadInput(f"The metric gives {self.score} for the original model. It must return a finite number.")
        elif batches[0].labels is not None:
            number, labels = self._labelled = row_labels(by_target, batches)
            self.score = check_above_chance(self._rows[number], labels)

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
            return Drop(*[math.inf] * 5, "the outputs are not finite", samples)  # type: ignore[call-arg, arg-type]

        loss, details = self._worst_loss(values), self._details(values)
        after = None
        if self._labelled is not None:
            number, labels = self._labelled
            details["points_estimated_without_labels"] = loss.points
            loss = _accuracy_lost(self._rows[number], values[number], labels)
        points, (low, high), measure = loss.points, _interval(loss, self._scenes), loss.measure
        if self.score is not None and self.metric is not None:
            after = run_metric(self.metric, model)
            points = low = high = self.score - after if math.isfinite(after) else math.inf
            measure = "points of your metric lost"
        elif self.score is not None:
            after = self.score - points
        worst = 100 * float(shares.max())
        return Drop(points, low, high, float(shares.mean()), worst, measure, samples, self.score, after, details)

    def describe(self) -> str:
        """The inputs' range and what the original answers on them, from which a wrong scaling can be seen."""
        feeds = [batch.feed() for batch in self.batches[:4]]
        ranges = [
            f"{name} from {min(feed[name].min() for feed in feeds):.3g} to {max(feed[name].max() for feed in feeds):.3g}"
            for name, array in feeds[0].items()
            if array.dtype.kind == "f" or array.dtype == np.uint8
            if all(feed[name].size for feed in feeds)
        ]
        return "; ".join([*ranges, _answers(self._targets, self._rows)])

    def _run(self, model: Model, keep: Callable[[int, Mapping[str, Any]], T]) -> Iterator[T]:
        exposed = expose(model, [head.tensor for head in self.heads])
        session = self.runtime.open(exposed.proto, exposed.folder)
        return self.runtime.map(
            lambda index: keep(index, session(self.batches[index].feed())), range(len(self.batches))
        )

    def _shares(self, originals: Sequence[Rows], values: Sequence[np.ndarray]) -> np.ndarray:
        """The share of each pool's variance that is lost in these rows."""
        with np.errstate(over="ignore", invalid="ignore"):
            lost = [
                rows.weight.astype(np.float32) @ np.square(new - rows.values) for rows, new in zip(originals, values)
            ]
            shares = np.bincount(self._pools, np.concatenate(lost) * self._scales)
        return np.where(np.isfinite(shares), shares, np.inf)

    def _worst_loss(self, values: Sequence[np.ndarray]) -> Loss:
        """A detector's grids count together, as one of them may hold nothing that is confident."""
        alike: dict[tuple[str, str], list[Loss]] = {}
        for target, rows, new in zip(self._targets, self._rows, values):
            for loss in losses(target, rows, new):
                alike.setdefault((_pool(target), loss.measure), []).append(loss)
        return max(map(pooled, alike.values()), key=lambda loss: loss.points)

    def _details(self, values: Sequence[np.ndarray]) -> dict[str, float]:
        details = {"distinct_samples": float(len(np.unique(self._scenes)))}
        (head, *_), rows, new = self._targets[0], self._rows[0], values[0]
        if head.kind == "classes":
            answers = rows.answers(rows.values)
            details["percent_of_answers_changed"] = 100 * float(np.mean(answers != rows.answers(new)))
            details["percent_of_classes_never_seen"] = 100 * (1 - len(np.unique(answers)) / max(2, rows.widths[0]))
        for (head, *_), rows, new in zip(self._targets, self._rows, values):
            if head.kind == "embedding":
                return details | embedding_details(rows, new)
        return details


def _pool(target: Sequence[Head]) -> str:
    return "" if target[0].kind == "detections" and len(target) > 1 or target[0].role == "yolo" else target[0].tensor


def _scales(heads: Sequence[Sequence[Head]], originals: Sequence[Rows]) -> tuple[np.ndarray, np.ndarray]:
    """For every channel of every target: one over the summed variance of its pool, and that pool's number."""
    numbers: dict[tuple[str, str], int] = {}
    pools = np.concatenate(
        [
            np.full(block.shape[1], numbers.setdefault((_pool(target), head.role), len(numbers)))
            for target, rows in zip(heads, originals)
            for head, block in zip(target, rows.by_head(rows.values))
        ]
    )
    totals = np.bincount(pools, np.concatenate([rows.weight.sum() * variances(rows) for rows in originals]))
    return 1 / np.where(totals > 0, totals, 1)[pools], pools


def _accuracy_lost(rows: Rows, values: np.ndarray, labels: np.ndarray) -> Loss:
    lost = (rows.answers(rows.values) == labels).astype(float) - (rows.answers(values) == labels)
    return Loss("accuracy lost on your labels", rows.sample, rows.weight * lost, rows.weight * (labels >= 0))


def _interval(loss: Loss, scenes: np.ndarray) -> tuple[float, float]:
    """Near-duplicates are not independent, so the spread is taken between scenes."""
    scene = np.unique(scenes[loss.sample], return_inverse=True)[1]
    lost, out_of = np.bincount(scene, loss.lost), np.bincount(scene, loss.out_of)
    count, points = len(lost), loss.points
    if count < 2:
        return min(points, 0), max(points, 100)
    spread = np.linalg.norm(100 * lost - points * out_of) / (out_of.sum() or 1) * math.sqrt(count / (count - 1))
    reach = float(stdtrit(count - 1, 0.975) * spread)
    return points - reach if (loss.lost < 0).any() else max(0, points - reach), points + reach


def _answers(heads: Sequence[Sequence[Head]], originals: Sequence[Rows]) -> str:
    head, rows = heads[0][0], originals[0]
    if head.kind == "classes":
        counts = np.bincount(rows.answers(rows.values))
        return (
            f"the original answers {np.count_nonzero(counts)} of {max(2, rows.widths[0])} classes, most often class "
            f"{counts.argmax()} ({counts.max() / counts.sum():.0%}), "
            f"with a mean confidence of {softmax(rows.values, axis=1).max(1).mean():.0%}"
        )
    if head.kind == "detections":
        grids = [(target, rows) for target, rows in zip(heads, originals) if target[0].kind == "detections"]
        found = [rows.sample[scores(target, rows.by_head(rows.values)).max(1) > 0.25] for target, rows in grids]
        return f"the original detects something in {len(np.unique(np.concatenate(found))) / (rows.sample.max() + 1):.0%} of them"
    return f"the original's {head.output} runs from {rows.values.min():.3g} to {rows.values.max():.3g}"
