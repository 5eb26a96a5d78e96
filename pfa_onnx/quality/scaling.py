"""Notice images that are scaled otherwise than the model expects. They give a good report and a dead model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pfa_onnx.graph import Feed, Graph, Layer, Model, expose
from pfa_onnx.quality.detectors import scores
from pfa_onnx.quality.head import Head, as_rows, in_order, targets
from pfa_onnx.quality.rows import Excerpt, Rows
from pfa_onnx.runtime import Runtime
from pfa_onnx.samples import Batch, rescalings

FEWEST_SAMPLES, MOST_SAMPLES = 8, 128
ROOM = 2**14  # values looked at in each sample
RIVALS = 10  # the runners-up that a winning class is compared with
ABSURD_LOGITS = 30.0  # no trained model's logits usually lie this far apart on the inputs it was trained for
CLEAR = 3.0  # standard errors
FLOOD = 0.04  # share of a detector's positions
MORE_USUAL = 0.5  # in the logarithm of a strength: less than the step from 0..1 to -1..1, the nearest two scalings
FAR_MORE_USUAL = 3.0  # twenty times: only 0..255 in place of a scaling near 1, or the reverse
FEWEST_CLASSES = 5
LEAST_GAIN = 1.005
LEAST_GAIN_OVER_NOTHING = 4.0  # for detectors and lines, where a wrong scaling may raise false alarms that look healthy


@dataclass
class Health:
    """How well a model sees the samples under one scaling."""

    values: list[float] = field(default_factory=list)  # of each sample; higher is healthier
    answers: set[int] = field(default_factory=set)


@dataclass(frozen=True)
class Scalings:
    plausible: tuple[str, ...] = ()  # presets, other than the samples' own, that the model may have been trained with
    warning: str | None = None


def check_scaling(
    graph: Graph, layers: Sequence[Layer], heads: Sequence[Head], batches: Sequence[Batch], runtime: Runtime
) -> Scalings:
    """Another usual scaling is plausible if the model answers clearly better under it. Where the answers cannot tell,
    it is if the first layer gets a signal of a more usual strength."""
    feeds = rescalings(batches[0].feed(), graph.model.inputs)
    if not feeds or not layers:
        return Scalings()
    given, *others = _oddness(graph, layers[0], [batches[0].feed(), *feeds.values()], runtime)
    gains = dict(zip(feeds, given - np.array(others)))
    first = next((head for head in in_order(heads) if _tells(graph, head)), None)
    if first is not None:
        watched = [head for head in in_order(heads) if head.pool == first.pool]
        better = _clearly_better(graph.model, watched, batches, runtime, list(feeds))
        if better and first.kind == "detections":  # rightly scaled frames with nothing in them look the same
            found = f"The model detects little in these samples, and more when scaled as --preprocess {better} does."
            return Scalings((better,), f"{found} Check the scaling, or give samples with more to detect.")
        return _warned(better, "the model answers more clearly") if better else Scalings()
    best = max(gains, key=gains.__getitem__)
    plausible = tuple(name for name, gain in gains.items() if gain > MORE_USUAL)
    if gains[best] > FAR_MORE_USUAL:
        return replace(_warned(best, "the first layer gets a far more usual signal"), plausible=plausible)
    return Scalings(plausible)


def _tells(graph: Graph, head: Head) -> bool:
    """Whether a winner can be seen to stand out. In a mask, a scaling that leaves only background would look best."""
    classes = graph.tensors[head.tensor].shape[head.axis :][:1]
    return head.kind == "detections" or (head.use in ("labels", "lines") and classes >= (FEWEST_CLASSES,))


def _warned(name: str, sign: str) -> Scalings:
    return Scalings(
        (name,),
        f"The samples look wrongly scaled: {sign} on the same images scaled as --preprocess {name} does. "
        "Check the scaling and run again.",
    )


def _oddness(graph: Graph, layer: Layer, feeds: Sequence[Feed], runtime: Runtime) -> list[float]:
    """For each feed: how far the layer's filters are from a variance of 1, which initialisers and BatchNorm aim at."""
    part = graph.part(graph.inputs, [name := layer.output or layer.input])
    session = runtime.open(part.proto, part.folder, optimize=False)
    with np.errstate(all="ignore"):
        rows = [as_rows(session(feed)[name], layer.output_axis) for feed in feeds]
        return [float(np.nan_to_num(abs(np.log(np.sqrt(each.var(0).mean()))), nan=np.inf)) for each in rows]


def _clearly_better(
    model: Model, watched: Sequence[Head], batches: Sequence[Batch], runtime: Runtime, names: Sequence[str]
) -> str | None:
    """A scaling is given up once it falls behind, so right samples cost only a few runs."""
    gain = LEAST_GAIN if watched[0].use == "labels" else LEAST_GAIN_OVER_NOTHING
    exposed = expose(model, [head.tensor for head in watched])
    session, given = runtime.open(exposed.proto, exposed.folder), Health()
    rivals = {name: Health() for name in names}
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
            return max(rivals, key=lambda name: np.mean(rivals[name].values))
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
