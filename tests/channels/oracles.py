"""Checks of a cut that need no expected values."""

from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
import onnx
from onnx.helper import make_node

from pfa_onnx import Report, prune
from pfa_onnx.channels import Channels, find_channels
from pfa_onnx.graph import Edit, Feed, Graph, Layer, Model, find_layers, load, trace
from tests.support import RUNTIME

Kept = dict[str, np.ndarray]


@dataclass(frozen=True)
class Found:
    graph: Graph
    layers: dict[str, Layer]
    channels: Channels


def find(model: Model, feeds: list[Feed]) -> Found:
    graph = trace(model, feeds, RUNTIME)
    layers = find_layers(graph)
    return Found(graph, {layer.name: layer for layer in layers}, find_channels(graph, layers))


def random_units(channels: Channels, rng: np.random.Generator) -> Kept:
    """From one unit of a group to all of them."""
    return {
        group.key: np.sort(rng.choice(group.size, rng.integers(1, group.size + 1), replace=False))
        for group in channels.groups
    }


def cut(found: Found, kept: Kept) -> Model:
    edit = Edit(found.graph)
    found.channels.cut(edit, kept)
    return edit.finish()


def with_reads_zeroed(found: Found, kept: Kept) -> Model:
    """The original, with a mask before each reader of a removed unit."""
    masks: dict[str, np.ndarray] = {}
    for group in found.channels.groups:
        for name, channels in group.reads.items():
            mask = masks.setdefault(name, np.ones(found.layers[name].in_channels))
            mask[np.delete(channels, kept.get(group.key, slice(None)), axis=0)] = 0
    edit = Edit(found.graph)
    for name, mask in masks.items():
        layer = found.layers[name]
        traced, entry = found.graph.tensors[layer.input], layer.nodes[0]
        index = list(entry.input).index(layer.input)
        shaped = mask.astype(traced.dtype).reshape(-1, *[1] * (len(traced.shape) - layer.input_axis - 1))
        operands, masked = [edit.node(entry).input[index], edit.constant("mask", shaped, entry)], edit.fresh("masked")
        edit.insert_before(entry, [make_node("Mul", operands, [masked])])
        edit.node(entry).input[index] = masked
    return edit.finish()


def outputs(model: Model, feeds: list[Feed]) -> list[np.ndarray]:
    """With optimisations off: onnxruntime's layout rewrite pads channels, and so hides a mismatched cut."""
    session = RUNTIME.open(model.proto, model.folder, optimize=False)
    return [value for feed in feeds for value in session(feed).values() if isinstance(value, np.ndarray)]


def assert_same(actual: list[np.ndarray], expected: list[np.ndarray], tolerance: float) -> None:
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.shape == theirs.shape
        error, size = np.linalg.norm(ours.astype(float) - theirs), np.linalg.norm(theirs.astype(float))
        assert error <= tolerance * size + 1e-6, f"off by {error / size:.3g} of the output"


def assert_cut_equals_zeroing(found: Found, kept: Kept, feeds: list[Feed], tolerance: float = 1e-3) -> None:
    """Oracle one, on these feeds and on those of both traced runs."""
    feeds = [*found.graph.probing_feeds, *feeds]
    smaller = cut(found, kept)
    onnx.checker.check_model(smaller.proto, full_check=True)
    assert_same(outputs(smaller, feeds), outputs(with_reads_zeroed(found, kept), feeds), tolerance)
    assert_sizes_as_told(found, kept, trace(smaller, feeds[:1], RUNTIME))


def assert_sizes_as_told(found: Found, kept: Kept, after: Graph) -> None:
    """Every activation shrank by just what `along` says, and every layer by its channels in the removed units."""
    gone = {group.key: group.size - len(kept.get(group.key, range(group.size))) for group in found.channels.groups}
    scales = {layer.weight_scale[0].output[0] for layer in found.layers.values() if layer.weight_scale}
    for name in (found.graph.producer.keys() & after.producer.keys() & found.graph.tensors.keys()) - scales:
        expected = [
            size - sum(gone[key] * entries for key, entries in found.channels.along(name, axis).items())
            for axis, size in enumerate(found.graph.tensors[name].shape)
        ]
        assert list(after.tensors[name].shape) == expected, name
    for layer in find_layers(after):
        writes = [(gone[group.key], group.writes.get(layer.name)) for group in found.channels.groups]
        lost = sum(count * channels.shape[1] for count, channels in writes if channels is not None)
        assert layer.out_channels == found.layers[layer.name].out_channels - lost
        cuttable = sum(channels.size for _, channels in writes if channels is not None)
        assert (cuttable < layer.out_channels + lost) == (layer.name in found.channels.whole)


def assert_twins_are_removed(planted: Model, data: list[Feed], unseen: Feed, macs: float = 0.8) -> Report:
    """Oracle two: the whole pipeline meets the budget, and the outputs stay within 2%."""
    with patch("pfa_onnx.pipeline.timing.latencies", return_value=[1.0, 1.0]):  # most of a small run
        model, report = prune(
            planted.proto, data, macs=macs, factorize=False, round_to=1, threads=1, device="cpu", specialize=True
        )
    assert report.after.macs <= macs * report.before.macs
    assert_same(outputs(load(model), [unseen]), outputs(planted, [unseen]), 0.02)
    return report
