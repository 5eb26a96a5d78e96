"""Find a model's heads, and infer the kind of each."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from pfa_onnx.errors import BadInput
from pfa_onnx.graph import Feed, Graph, Layer
from pfa_onnx.quality.detectors import RARE_LOGIT, detector_heads, may_hold_scores
from pfa_onnx.quality.head import KINDS, Head, as_rows
from pfa_onnx.quality.validity import sized_by_data
from pfa_onnx.quality.walk import End, computed_by, find_end, is_float, joined_ends, last_layers
from pfa_onnx.runtime import Runtime

NAMED = {
    "classes": re.compile("logit|class|prob", re.IGNORECASE),
    "embedding": re.compile("embed|feat|hidden|pooler", re.IGNORECASE),
    "values": re.compile("box|coord|landmark|keypoint|pose(?<!transpose)|angle|regress", re.IGNORECASE),
}
CACHE = re.compile("present|past_key")
POOLS = {"GlobalAveragePool", "AveragePool", "ReduceMean"}
NARROWEST_EMBEDDING = 32
SMALLEST_ALPHABET = 10
SHARED_VARIANCE = 0.75


def find_heads(
    graph: Graph, layers: Sequence[Layer], feeds: Iterable[Feed], runtime: Runtime, kinds: Mapping[str, str]
) -> list[Head]:
    """One head a tensor, for every output that is not ignored. `kinds` overrides what is inferred for an output."""
    _check(kinds, graph.outputs)
    # A key/value cache is only a copy of inner tensors; what is lost there shows in the other outputs.
    answers = [name for name in graph.outputs if not CACHE.match(name)] or graph.outputs
    outputs = [name for name in graph.outputs if kinds.get(name, "" if name in answers else "ignore") != "ignore"]
    ends = {output: end for output in outputs if (end := find_end(graph, output))}
    if not ends:
        raise BadInput(
            "No output is left to measure the drop on: each is ignored or does not depend on the inputs. "
            "Export the model with an output of scores or values, and do not set it to ignore with --output."
        )
    writers = {layer.output: layer for layer in layers if layer.output is not None}
    inferred = [output for output in ends if kinds.get(output, "detections") == "detections"]
    sources = {output: last_layers(graph, output, writers) for output in inferred}
    parts = {output: joined_ends(graph, end) if output in inferred else [end] for output, end in ends.items()}
    wanted = [end.tensor for found in parts.values() for end in found]
    wanted += [name for found in sources.values() for name, uses in found.items() if may_hold_scores(graph, name, uses)]
    model = graph.part(graph.inputs, list(dict.fromkeys(wanted)))
    session = runtime.open(model.proto, model.folder, optimize=False, alone=True)
    for feed in feeds:  # a second stage may get no proposals from the first few
        values = session(feed)
        if all(np.size(value) for value in values.values()):
            break

    heads = detector_heads(graph, writers, sources, values)
    detected = {head.output for head in heads}
    for output, found in parts.items():
        for end in found if output not in detected else ():
            head = _head(graph, writers, output, end, values[end.tensor], feed, kinds.get(output))
            heads.append(replace(head, role="sigmoid", grid=-1 - len(heads)) if head.kind == "detections" else head)
    return _merged(heads)


def _check(kinds: Mapping[str, str], outputs: Sequence[str]) -> None:
    for name, kind in kinds.items():
        if name not in outputs:
            raise BadInput(f"--output names {name!r}, which the model does not have. Choose from {', '.join(outputs)}.")
        if kind not in KINDS:
            raise BadInput(f"--output {name}={kind} names no kind of output. Choose from {', '.join(KINDS)}.")


def _merged(heads: Sequence[Head]) -> list[Head]:
    merged: dict[str, Head] = {}
    for head in heads:
        first = merged.setdefault(head.tensor, head)
        if first is not head:
            merged[head.tensor] = replace(first, also=(*first.also, head.output))
    return list(merged.values())


def _head(
    graph: Graph, writers: Mapping[str, Layer], output: str, end: End, value: np.ndarray, feed: Feed, kind: str | None
) -> Head:
    source = computed_by(graph, end.tensor, writers)
    axis = _channel_axis(graph, end, source if isinstance(source, Layer) else None)
    rows = as_rows(value, axis)
    samples = max((len(array) for array in feed.values() if array.ndim), default=1)
    vector = len(rows) in (1, samples)
    probabilities = rows.size > len(rows) and bool((rows >= 0).all()) and np.allclose(rows.sum(1), 1, atol=5e-3)
    if kind is None:
        if end.squash == "softmax" or probabilities:
            kind = "classes"
        elif end.squash == "sigmoid":
            kind = _sigmoid_kind(rows, vector)
        else:
            pooled = source is not None and not isinstance(source, Layer) and source.op_type in POOLS
            steps = value.ndim == 3 and not (isinstance(source, Layer) and source.kernel)  # a Conv's are a signal
            kind = _bare_kind(output, rows, vector or steps, isinstance(source, Layer), pooled)
    elif kind == "detections" and end.squash != "sigmoid" and np.median(rows) > RARE_LOGIT:
        kind = "values"  # its boxes
    head = Head(end.tensor, output, kind, axis)
    if kind != "classes":
        return head
    commonest = int(np.bincount(rows.argmax(1), minlength=1).argmax())
    reads_tokens = not any(is_float(graph, name) for name in graph.inputs)
    spells = not vector and value.ndim == 3 and not reads_tokens and rows.shape[1] >= SMALLEST_ALPHABET
    lines = spells and commonest in (0, rows.shape[1] - 1)
    return replace(head, probabilities=probabilities, blank=commonest if lines else None)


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


def _sigmoid_kind(rows: np.ndarray, vector: bool) -> str:
    """A Sigmoid gives one class's probability, scores that are mostly near zero, or values from 0 to 1."""
    rare = np.median(rows) < RARE_LOGIT
    if vector:
        return "classes" if rare or rows.shape[1] == 1 else "values"
    return "detections" if rare else "values"


def _bare_kind(output: str, rows: np.ndarray, listed: bool, from_layer: bool, pooled: bool) -> str:
    """The kind of an output that ends in no Softmax or Sigmoid. `listed`: a row for each sample or step, not a map."""
    width = rows.shape[1]
    named = next((kind for kind, words in NAMED.items() if words.search(output)), None)
    if named and (listed or named == "classes"):
        return named
    if not listed or width == 1 or _move_together(rows):
        return "values"
    # Embeddings come in round widths, which a number of classes seldom is.
    round_width = width >= NARROWEST_EMBEDDING and width % NARROWEST_EMBEDDING == 0
    if from_layer and round_width:
        return "classes" if _one_stands_out(rows) else "embedding"
    if from_layer:
        return "values" if (rows > 0).all() else "classes"  # coordinates and sizes are positive; logits are not
    if pooled and not round_width:
        return "classes"
    return "embedding" if width >= NARROWEST_EMBEDDING else "values"


def _move_together(rows: np.ndarray) -> bool:
    """Logits do not, as what all classes share means nothing. Measured as classes, that share would go unseen."""
    return len(rows) > 2 and bool(rows.mean(1).var() > SHARED_VARIANCE * rows.var(0).mean())


def _one_stands_out(rows: np.ndarray) -> bool:
    """Whether a row's largest entry usually lies further out than its smallest, as a winning class does."""
    centre = rows.mean(1)
    return bool(np.median((rows.max(1) - centre) - 1.4 * (centre - rows.min(1))) > 0)
