"""Notice images that are scaled otherwise than the model expects. They give a good report and a dead model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from pfa_onnx.graph import Model, expose
from pfa_onnx.quality.detectors import scores
from pfa_onnx.quality.head import Head, targets
from pfa_onnx.quality.rows import Excerpt
from pfa_onnx.runtime import Runtime
from pfa_onnx.samples import Batch, rescalings

FEWEST_SAMPLES, MOST_SAMPLES = 8, 128
ROOM = 2**14  # values looked at in each sample
RIVALS = 10  # the runners-up that a winning class is compared with
ABSURD_LOGITS = 40.0  # no trained model's logits spread this far on the inputs it was trained for
CLEAR = 3.0  # standard errors
LEAST_GAIN = {"classes": 1.02, "detections": 1.5}


@dataclass
class Health:
    """How well a model sees the samples under one scaling."""

    values: list[float] = field(default_factory=list)  # of each sample; higher is healthier
    answers: set[int] = field(default_factory=set)


def scaling_warning(model: Model, heads: Sequence[Head], batches: Sequence[Batch], runtime: Runtime) -> str | None:
    """A warning if the model sees the same images clearly better under another usual scaling.

    A scaling is given up once it falls behind, so right samples cost only a few runs.
    """
    kind = heads[0].kind
    rivals = {name: Health() for name in rescalings(batches[0].feed(), model.inputs)} if kind in LEAST_GAIN else {}
    if not rivals:
        return None
    watched = [target for target in targets(heads) if target[0].pool == heads[0].pool]
    exposed = expose(model, [head.tensor for target in watched for head in target])
    session, given = runtime.open(exposed.proto, exposed.folder), Health()
    for batch in batches:
        feed = batch.feed()
        feeds = rescalings(feed, model.inputs)
        trials = [(given, feed), *((health, feeds.get(name, feed)) for name, health in rivals.items())]
        for (health, _), values in zip(trials, runtime.map(session, [feed for _, feed in trials])):
            _record(health, watched, values, batch)
        if (count := len(given.values)) < FEWEST_SAMPLES:
            continue
        leads = {name: _lead(health, given) for name, health in rivals.items()}
        rivals = {name: health for name, health in rivals.items() if leads[name] > count / 32 - 1}
        means = {name: np.mean(health.values) for name, health in rivals.items() if leads[name] > CLEAR}
        if clear := [name for name, mean in means.items() if mean > LEAST_GAIN[kind] * np.mean(given.values)]:
            best = max(clear, key=means.__getitem__)
            return (
                f"The samples look wrongly scaled: the model answers more clearly on the same images scaled as "
                f"--preprocess {best} does. If so, the drop below is wrong too: check the scaling and run again."
            )
        if not rivals or count >= MOST_SAMPLES:
            break
    return None


def _lead(rival: Health, given: Health) -> float:
    """In standard errors of the paired difference. One answer for everything is no health, however firm."""
    gains = np.subtract(rival.values, given.values)
    if 2 * len(rival.answers) < len(given.answers) or not gains.any():
        return -np.inf
    return float(gains.mean() * np.sqrt(len(gains)) / (gains.std(ddof=1) + 1e-6))


def _record(health: Health, watched: Sequence[Sequence[Head]], values: Mapping[str, np.ndarray], batch: Batch) -> None:
    found = np.zeros(batch.count)
    for heads in watched:
        rows = Excerpt(heads, values, batch, 0, ROOM).rows
        if not len(rows.values) or rows.values.std() > ABSURD_LOGITS:
            continue
        if heads[0].kind == "detections":
            np.maximum.at(found, rows.sample, scores(heads, rows.by_head(rows.values)).max(1))
            continue
        # How far the winner stands out, in the row's own spread: stronger inputs alone make larger logits.
        ranked = -np.sort(-rows.values, axis=1)
        clarity = (ranked[:, 0] - ranked[:, 1 : 1 + RIVALS].mean(1)) / (ranked.std(1) + 1e-12)
        answers = rows.answers(rows.values)
        counted = answers != heads[0].blank
        total = np.bincount(rows.sample, clarity * counted, batch.count)
        found = total / np.maximum(1, np.bincount(rows.sample, counted, batch.count))
        health.answers.update(answers.tolist())
    health.values += found.tolist()
