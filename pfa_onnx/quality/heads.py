"""Find a model's heads."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from pfa_onnx.errors import BadInput
from pfa_onnx.graph import Feed, Graph, Layer
from pfa_onnx.quality.box_lists import find_layout
from pfa_onnx.quality.detectors import detector_heads, may_hold_scores
from pfa_onnx.quality.head import KINDS, BoxLayout, Head
from pfa_onnx.quality.kinds import heads_at, samples_in
from pfa_onnx.quality.walk import find_end, joined_ends, last_layers, reordered
from pfa_onnx.runtime import Runtime

CACHE = re.compile("present|past_key")
ENOUGH_ROWS = 32  # to tell what a head holds


def find_heads(
    graph: Graph,
    layers: Sequence[Layer],
    feeds: Iterable[Feed],
    runtime: Runtime,
    kinds: Mapping[str, str],
    states: Iterable[str] = (),
) -> list[Head]:
    """The heads of every output that is not ignored. `kinds` overrides what is inferred for an output."""
    _check(kinds, graph.outputs)
    kinds = {name: "values" for name in states if not CACHE.match(name)} | dict(kinds)
    # A key/value cache is only a copy of inner tensors; what is lost there shows in the other outputs.
    answers = [name for name in graph.outputs if not CACHE.match(name)] or graph.outputs
    outputs = [name for name in graph.outputs if kinds.get(name, "" if name in answers else "ignore") != "ignore"]
    ends = {output: end for output in outputs if (end := find_end(graph, output))}
    if not ends:
        raise BadInput(
            "No output is left to measure the drop on: each is ignored or does not depend on the inputs. "
            "Export the model with an output of scores or values, and do not set it to ignore with --output."
        )
    shuffled = reordered(graph, layers)
    writers = {layer.output: layer for layer in layers if layer.output is not None}
    inferred = [output for output in ends if kinds.get(output, "detections") == "detections"]
    sources = {output: last_layers(graph, output, writers) for output in inferred}
    sources = {output: found for output, found in sources.items() if shuffled.isdisjoint(found)}
    parts = {output: joined_ends(graph, end) if output in inferred else [end] for output, end in ends.items()}
    listable = [name for name in outputs if kinds.get(name, "detections") == "detections" and name in graph.tensors]
    wanted = [*listable, *(end.tensor for found in parts.values() for end in found)]
    wanted += [name for found in sources.values() for name, uses in found.items() if may_hold_scores(graph, name, uses)]
    runs = _runs(graph, list(dict.fromkeys(wanted)), feeds, runtime)

    heads = detector_heads(graph, writers, sources, runs[-1][1])
    known = {head.output for head in heads} | {name for name, kind in kinds.items() if kind == "detections"}
    known |= {name for name in inferred if name in shuffled and not ends[name].squash}
    lists = [{name: values[name] for name in listable if isinstance(values[name], np.ndarray)} for _, values in runs]
    if layout := find_layout(lists, [samples_in(feed) for feed, _ in runs], known):
        heads += _list_heads(layout, [name for name in lists[0] if lists[0][name].dtype.kind != "f"])
    detected = {output for head in heads for output in (head.output, *head.also)}
    for output, found in parts.items():
        for end in found if output not in detected else ():
            seen = [(feed, values[end.tensor]) for feed, values in runs]
            for head in heads_at(graph, writers, output, end, seen, kinds.get(output)):
                heads.append(replace(head, role="sigmoid", grid=-1 - len(heads)) if head.kind == "detections" else head)
    for name in known & kinds.keys() - detected - {head.output for head in heads if head.kind == "detections"}:
        raise BadInput(
            f"--output {name}=detections cannot be obeyed: no scores were found in {name}, or for its boxes in another "
            f"output. Export the model with its scores, or give --output {name}=values."
        )
    return _merged(heads)


def _check(kinds: Mapping[str, str], outputs: Sequence[str]) -> None:
    for name, kind in kinds.items():
        if name not in outputs:
            raise BadInput(f"--output names {name!r}, which the model does not have. Choose from {', '.join(outputs)}.")
        if kind not in KINDS:
            raise BadInput(f"--output {name}={kind} names no kind of output. Choose from {', '.join(KINDS)}.")


def _runs(graph: Graph, tensors: list[str], feeds: Iterable[Feed], runtime: Runtime) -> list[tuple[Feed, Feed]]:
    """The first feeds with their tensors, until each has some rows: a second stage may get no proposals at first."""
    model = graph.part(graph.inputs, tensors)
    session = runtime.open(model.proto, model.folder, optimize=False, alone=True)
    runs, rows = [], np.zeros(len(tensors))
    for feed in feeds:
        runs.append((feed, values := session(feed)))
        shapes = [np.shape(values[name]) for name in tensors]
        rows += [np.prod(shape) // max((1, *shape[1:])) for shape in shapes]
        if rows.min() >= ENOUGH_ROWS and all(map(all, shapes)):
            break
    return runs


def _list_heads(layout: BoxLayout, whole_numbers: Sequence[str]) -> list[Head]:
    """A head for each output of the list. Further whole numbers, such as its length, follow from those."""
    names = dict.fromkeys([layout.boxes[0], layout.scores[0], *(name for name, _ in layout.labels), *layout.others])
    return [Head(name, name, "detections", layout.axis, tuple(whole_numbers), layout=layout) for name in names]


def _merged(heads: Sequence[Head]) -> list[Head]:
    merged: dict[tuple[str, str, bool], Head] = {}
    for head in heads:
        first = merged.setdefault(key := (head.tensor, head.kind, head.layout is None), head)
        if first is not head:
            merged[key] = replace(first, also=(*first.also, head.output))
    return list(merged.values())
