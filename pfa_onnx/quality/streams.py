"""Models whose caller feeds an output back as an input. Their errors add up from step to step."""

import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher

import numpy as np

from pfa_onnx.graph import Feed, Graph
from pfa_onnx.runtime import Runtime, Session
from pfa_onnx.samples import Batch, Samples

STEPS = 48
STREAMS = 16
STATE = re.compile(
    r"state|hidden|cache|mem|carry|prev|cell|^(r\d|[hc]\d*)(_?in?)?$"
    r"|past(?!_(values|time|obs|target|feat))",  # a forecaster's past is its data
    re.IGNORECASE,
)
DIRECTION = re.compile(r"present|past_key_values|past|new|next|prev|out(put)?|in(put)?|[\W_]", re.IGNORECASE)
RESEMBLES = 0.5  # correlation

type Feedback = Mapping[str, str]  # an input, and the output that it gets on the next step


def find_feedback(graph: Graph, runtime: Runtime) -> Feedback:
    """An output is fed back if it has an input's shape, and that input is named as a state, is zero, or resembles it.

    A model's only output is its answer, unless the input is called a state. A cache may grow along one axis.
    At least one input stays the caller's.
    """
    if len(graph.inputs) < 2:
        return {}
    feed = graph.probing_feeds[0]
    pairs = [
        (name, output)
        for name in graph.inputs
        for output in graph.outputs
        if feed[name].dtype.kind == "f" and feed[name].size and _fits(graph, name, output)
    ]
    if not pairs:
        return {}
    found = runtime.open(graph.model.proto, graph.model.folder, optimize=False, alone=True)(feed)
    feedback: dict[str, str] = {}
    for name, output in sorted(pairs, key=lambda pair: (not STATE.search(pair[0]), -_likeness(*pair))):
        free = name not in feedback and output not in feedback.values() and len(feedback) < len(graph.inputs) - 1
        likely = len(graph.outputs) > 1 and (STATE.search(name) or _resembles(feed[name], found[output]))
        if free and (likely or "state" in name.lower()):
            feedback[name] = output
    return feedback


def _fits(graph: Graph, name: str, output: str) -> bool:
    given, found = graph.tensors[name], graph.tensors.get(output)
    if found is None or found.dtype != given.dtype or len(found.shape) != len(given.shape):
        return False
    grown = [new - old for old, new in zip(given.shape, found.shape) if new != old]
    return not grown or (len(grown) == 1 and grown[0] > 0 and len(given.shape) > 2 and bool(STATE.search(name)))


def _likeness(name: str, output: str) -> float:
    return SequenceMatcher(None, DIRECTION.sub("", name), DIRECTION.sub("", output)).ratio()


def _resembles(given: np.ndarray, found: np.ndarray) -> bool:
    if not np.ptp(given) or not np.ptp(found):
        return not given.any()
    return bool(np.corrcoef(given.ravel(), found.ravel())[0, 1] > RESEMBLES)


def stream_batches(samples: Samples, seed: int, count: int = STEPS * STREAMS) -> list[Batch]:
    """Steps for `rollout`, `count` samples or more. Their order is random, as the given one is seldom that of time."""
    kinds = np.unique(samples.table.kinds[samples.rows], return_inverse=True)[1]
    alike = samples[np.flatnonzero(kinds == np.bincount(kinds).argmax())].unlabelled().trimmed(())
    width = samples.table.fixed_batch or STREAMS
    count = STEPS * width * -(-count // (STEPS * width))
    return alike[np.random.default_rng(seed).integers(len(alike), size=count)].batches(width)


def stream_of(batches: Sequence[Batch]) -> np.ndarray:
    """For each sample of `stream_batches`, the number of its stream."""
    return np.concatenate([step // STEPS * batch.count + np.arange(batch.count) for step, batch in enumerate(batches)])


def rollout(session: Session, batches: Sequence[Batch], feedback: Feedback) -> Iterator[tuple[Feed, Feed]]:
    """What the model is fed and what it gives on each batch, with its own state from the step before."""
    found: Feed = {}
    for step, batch in enumerate(batches):
        feed = batch.feed()
        for name, output in feedback.items() if step % STEPS else ():
            newest = tuple(slice(-size, None) for size in feed[name].shape)  # a cache slides, so its mask still fits
            feed[name] = np.ascontiguousarray(found[output][newest])
        found = session(feed)
        yield feed, found
