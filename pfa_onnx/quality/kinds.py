"""Infer what a tensor near the end of a model holds. Where that is in doubt, it gets a head for each kind."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from pfa_onnx.graph import Feed, Graph, Layer
from pfa_onnx.quality.detectors import RARE_LOGIT
from pfa_onnx.quality.head import MOST_QUANTITIES, Head, Use, as_rows
from pfa_onnx.quality.rows import MOST_CLASSES
from pfa_onnx.quality.validity import sized_by_data
from pfa_onnx.quality.walk import End, computed_by, is_float

NAMED = {
    "classes": re.compile("logit|class|prob", re.IGNORECASE),
    "embedding": re.compile("embed|feat|hidden|pooler", re.IGNORECASE),
    "values": re.compile("box|coord|landmark|keypoint|pose(?<!transpose)|angle|regress", re.IGNORECASE),
}
POOLS = {"GlobalAveragePool", "AveragePool", "ReduceMean"}
NARROWEST_EMBEDDING = 32
SMALLEST_ALPHABET = 10
SHARED_VARIANCE = 0.75
DECIDED = 0.7  # the mean probability of the winning class, in a trained classifier with few classes
UNSHARED = 0.25  # training leaves the sum of the logits alone: it varies less than this share of independent columns'


def samples_in(feed: Feed) -> int:
    return next((len(array) for array in feed.values() if array.ndim > 1), 1)


def heads_at(
    graph: Graph,
    writers: Mapping[str, Layer],
    output: str,
    end: End,
    seen: Sequence[tuple[Feed, np.ndarray]],
    kind: str | None,
) -> list[Head]:
    """`seen` holds the tensor on some feeds. `kind` is the user's word on it, if any."""
    source = computed_by(graph, end.tensor, writers)
    layer = source if isinstance(source, Layer) else None
    axis, (feed, value) = _channel_axis(graph, end, layer), max(reversed(seen), key=lambda pair: pair[1].size)
    last = as_rows(value, axis) if value.size else np.zeros((1, 1), np.float32)
    alike = [as_rows(each, axis) for _, each in seen if each.shape == value.shape and each.size]
    rows = np.concatenate(alike or [last])
    vector = len(last) in (1, samples_in(feed), *(len(each) for each in feed.values() if each.ndim))
    probabilities = rows.size > len(rows) and bool((rows >= 0).all()) and np.allclose(rows.sum(1), 1, atol=5e-3)
    if kind == "detections":
        kinds = [kind] if end.squash == "sigmoid" or np.median(rows) < RARE_LOGIT else ["values"]
    elif kind is not None:
        kinds = [kind]
    elif end.squash == "softmax" or probabilities:
        kinds = ["classes"]
    elif end.squash == "sigmoid":
        kinds = _sigmoid_kinds(rows, vector)
    elif vector or (value.ndim == 3 and not (layer and layer.kernel)):  # steps; a Conv's are a signal
        pooled = source is not None and not isinstance(source, Layer) and source.op_type in POOLS
        kinds = _listed_kinds(output, rows, layer is not None, pooled)
    else:
        kinds = _map_kinds(output, rows)

    reads_tokens = any(not is_float(graph, name) and len(graph.tensors[name].shape) == 2 for name in graph.inputs)
    heads = []
    for each in kinds:
        head = Head(end.tensor, output, each, axis)
        if each == "classes":
            use, blank = _use_of_classes(rows, vector, value.ndim == 3, reads_tokens, end.squash is None)
            head = replace(head, use=use, blank=blank, probabilities=probabilities)
        elif each == "values" and end.squash == "sigmoid" and end.squashed not in graph.hidden:
            # These are used as they come out. But a rare label shows more in its logit, as it is seldom on.
            labels = vector and "classes" in kinds and rows.shape[1] <= MOST_QUANTITIES
            head = head if labels else replace(head, tensor=str(end.squashed))
        elif each == "embedding" and not vector and value.ndim == 3 and axis == 2 and reads_tokens:
            head = replace(head, use="sentences")
        elif each == "embedding" and not vector and kind is None:  # a decoder or a dense head may read every position
            head = replace(head, kind="values", use="features")
        heads.append(head)
    return list({head.kind: head for head in heads}.values())


def _use_of_classes(rows: np.ndarray, vector: bool, steps: bool, tokens: bool, bare: bool) -> tuple[Use, int | None]:
    """With CTC's blank, for lines."""
    width = rows.shape[1]
    if tokens and width > MOST_CLASSES:
        return "words", None
    if vector:
        return "scores" if width == 1 and bare else "labels", None
    commonest = int(np.bincount(rows.argmax(1), minlength=1).argmax())
    if steps and not tokens and width >= SMALLEST_ALPHABET and commonest in (0, width - 1):
        return "lines", commonest
    return "positions", None


def _channel_axis(graph: Graph, end: End, layer: Layer | None) -> int:
    traced = graph.tensors[end.tensor]
    rank = len(traced.shape)
    if end.axis is not None:
        return end.axis
    if layer is not None and layer.output == end.tensor:
        return layer.output_axis
    fixed = [axis for axis in range(rank > 1, rank) if not traced.dynamic[axis]]
    if layer is not None and (same := [axis for axis in fixed if traced.shape[axis] == layer.out_channels]):
        return same[-1]
    if end.tensor in sized_by_data(graph.model):  # as speech is: a length may be the same in both runs, and not fixed
        return rank
    wide = [axis for axis in fixed if traced.shape[axis] > 1]
    if rank > 3 and len(wide) > 1:  # a map: its channels come first unless its sides do
        return wide[-1] if traced.shape[1] == traced.shape[2] != traced.shape[-1] else fixed[0]
    return wide[-1] if wide else rank


def _sigmoid_kinds(rows: np.ndarray, vector: bool) -> list[str]:
    """A Sigmoid gives one class's probability, several labels at once, scores that are mostly near zero, or values."""
    rare = np.median(rows) < RARE_LOGIT
    if not vector:
        return ["detections"] * bool(rare) + ["values"]
    return ["classes"] if rows.shape[1] == 1 else ["classes"] * bool(rare) + ["values"]


def _named(output: str) -> str | None:
    return next((kind for kind, words in NAMED.items() if words.search(output)), None)


def _map_kinds(output: str, rows: np.ndarray) -> list[str]:
    """Of a map that ends in no Softmax or Sigmoid. It may be a segmenter's logits all the same."""
    if _named(output) == "classes":
        return ["classes"]
    two_sided = np.hstack([np.zeros_like(rows), rows]) if rows.shape[1] == 1 else rows
    logits = _decided(two_sided) and rows.min() < RARE_LOGIT and (rows.shape[1] == 1 or not _move_together(rows))
    return ["classes", "values"] if logits else ["values"]


def _listed_kinds(output: str, rows: np.ndarray, from_layer: bool, pooled: bool) -> list[str]:
    """Of an output that ends in no Softmax or Sigmoid, and has a row for each sample or step."""
    width = rows.shape[1]
    if named := _named(output):
        return [named, "values"] if named == "embedding" and width < NARROWEST_EMBEDDING else [named]
    if width == 1 or _move_together(rows):
        return ["values"]
    # Embeddings come in round widths, which a number of classes seldom is.
    round_width = width >= NARROWEST_EMBEDDING and width % NARROWEST_EMBEDDING == 0
    if not from_layer and (round_width or not pooled):
        normalised = pooled or rows.var(1).std() < 0.2 * rows.var(1).mean()
        return ["embedding"] * (width >= NARROWEST_EMBEDDING) + ["values"] * (
            not normalised or width < NARROWEST_EMBEDDING
        )
    if round_width and not _one_stands_out(rows):
        return ["embedding", "values"]
    if from_layer and (rows > 0).all():  # coordinates and sizes are positive; logits are not
        return ["values"]
    unshared = width * rows.mean(1).var() < UNSHARED * rows.var(0).mean()
    sure = _one_stands_out(rows) and (width > MOST_QUANTITIES or (_decided(rows) and unshared))
    return ["classes"] if sure else ["classes", "values"]


def _decided(logits: np.ndarray) -> bool:
    return bool(softmax(logits, axis=1).max(1).mean() > DECIDED)


def _move_together(rows: np.ndarray) -> bool:
    """Logits do not, as what all classes share means nothing. Measured as classes, that share would go unseen."""
    return len(rows) > 2 and bool(rows.mean(1).var() > SHARED_VARIANCE * rows.var(0).mean())


def _one_stands_out(rows: np.ndarray) -> bool:
    """Whether a row's largest entry usually lies further out than its smallest, as a winning class does."""
    centre = rows.mean(1)
    return bool(np.median((rows.max(1) - centre) - 1.4 * (centre - rows.min(1))) > 0)
