"""Notice images that are scaled otherwise than the model expects. They give a good report and a dead model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from pfa_onnx.graph import Model, expose
from pfa_onnx.quality.detectors import scores
from pfa_onnx.quality.head import Head, targets
from pfa_onnx.quality.rows import Excerpt, Rows
from pfa_onnx.runtime import Runtime
from pfa_onnx.samples import Batch, rescalings

FEWEST_SAMPLES, MOST_SAMPLES = 8, 128
ROOM = 2**14  # values looked at in each sample
RIVALS = 10  # the runners-up that a winning class is compared with
ABSURD_LOGITS = 30.0  # no trained model's logits usually lie this far apart on the inputs it was trained for
CLEAR = 3.0  # standard errors
FLOOD = 0.04  # share of a detector's positions
LEAST_GAIN = 1.005
LEAST_GAIN_OVER_NOTHING = 4.0  # for detectors and lines, where a wrong scaling may raise false alarms that look healthy


@dataclass
class Health:
    """How well a model sees the samples under one scaling."""

    values: list[float] = field(default_factory=list)  # of each sample; higher is healthier
    answers: set[int] = field(default_factory=set)


def scaling_warning(model: Model, heads: Sequence[Head], batches: Sequence[Batch], runtime: Runtime) -> str | None:
    """A warning if the model sees the same images clearly better under another usual scaling.

    A scaling is given up once it falls behind, so right samples cost only a few runs.
    """
    first = next((head for head in heads if head.kind in ("classes", "detections")), None)
    rivals = {name: Health() for name in rescalings(batches[0].feed(), model.inputs)}
    if first is None or not rivals:
        return None
    gain = LEAST_GAIN if first.kind == "classes" and first.blank is None else LEAST_GAIN_OVER_NOTHING
    watched = [head for head in heads if head.pool == first.pool]
    exposed = expose(model, [head.tensor for head in watched])
    session, given = runtime.open(exposed.proto, exposed.folder), Health()
    for batch in batches:
        feed = batch.feed()
        feeds = rescalings(feed, model.inputs)
        trials = [(given, feed), *((health, feeds.get(name, feed)) for name, health in rivals.items())]
        for (health, _), values in zip(trials, runtime.map(session, [feed for _, feed in trials])):
            _record(health, watched, values, batch)
        if (count := len(given.values)) < FEWEST_SAMPLES:
            continue
        leads = {name: _lead(health, given, gain) for name, health in rivals.items()}
        rivals = {name: health for name, health in rivals.items() if leads[name] > min(count / 32 - 1, CLEAR)}
        if any(lead > CLEAR for lead in leads.values()):
            best = max(rivals, key=lambda name: np.mean(rivals[name].values))
            return (
                f"The samples look wrongly scaled: the model answers more clearly on the same images scaled as "
                f"--preprocess {best} does. If so, the drop below is wrong too: check the scaling and run again."
            )
        if not rivals or count >= MOST_SAMPLES:
            break
    return None


def _lead(rival: Health, given: Health, gain: float) -> float:
    """In standard errors of the paired difference. One answer for everything is no health, however firm."""
    gains = np.array(rival.values) - gain * np.array(given.values)
    if 2 * len(rival.answers) < len(given.answers) or not gains.any():
        return -np.inf
    return float(gains.mean() * np.sqrt(len(gains)) / (gains.std(ddof=1) + 1e-6))


def _record(health: Health, heads: Sequence[Head], values: Mapping[str, np.ndarray], batch: Batch) -> None:
    if not all(_plausible(values[head.tensor]) for head in heads):
        health.values += [0.0] * batch.count
        return
    kept = [(target, Excerpt(target, values, batch, 0, ROOM).rows) for target in targets(heads)]
    if heads[0].kind == "detections":
        health.values += _best_detections(kept, batch.count).tolist()
    else:
        rows = kept[0][1]
        health.values += _clarity(rows, batch.count).tolist()
        health.answers.update(rows.answers(rows.values).tolist())


def _plausible(logits: np.ndarray) -> bool:
    some = logits.ravel()[:ROOM].astype(np.float32)
    some = some[np.isfinite(some)]
    return bool(len(some) and np.median(np.abs(some - np.median(some))) < ABSURD_LOGITS)


def _clarity(rows: Rows, samples: int) -> np.ndarray:
    """How far the winner stands out, in its row's own spread: stronger inputs alone make larger logits."""
    ranked = -np.sort(-rows.values, axis=1)
    clarity = (ranked[:, 0] - ranked[:, 1 : 1 + RIVALS].mean(1)) / (ranked.std(1) + 1e-12)
    return np.bincount(rows.sample, clarity, samples) / np.maximum(1, np.bincount(rows.sample, minlength=samples))


def _best_detections(grids: Sequence[tuple[Sequence[Head], Rows]], samples: int) -> np.ndarray:
    """Each sample's best score; zero where the detector is certain of things all over it."""
    score = np.concatenate([scores(heads, rows.by_head(rows.values)).max(1) for heads, rows in grids])
    sample = np.concatenate([rows.sample for _, rows in grids])
    positions = np.concatenate([rows.stands_for for _, rows in grids])
    best = np.zeros(samples)
    np.maximum.at(best, sample, score)
    flooded = np.bincount(sample, positions * (score > 0.5), samples) > FLOOD * np.bincount(sample, positions, samples)
    return np.where(flooded & (best > 0.98) & (len(grids[0][0]) > 1), 0, best)
