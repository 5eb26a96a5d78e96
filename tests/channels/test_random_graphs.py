"""Both oracles on graphs composed from all the patterns.

PFA_ONNX_EXAMPLES=20000 runs that many instead of a few, and PFA_ONNX_SEED chooses others.
"""

import os
from dataclasses import replace

import numpy as np
from hypothesis import HealthCheck, assume, example, given, seed, settings
from hypothesis import strategies as st

from pfa_onnx.graph import Edit, Model, charges, read_weights, write_weights
from tests.channels import convolutional as cnn
from tests.channels.net import Net
from tests.channels.oracles import (
    Found,
    assert_cut_equals_zeroing,
    assert_twins_are_removed,
    find,
    outputs,
    random_units,
)
from tests.patterns import CUTTABLE, NEWEST_OPSET, PINNED, Pattern, build, originals, plant_twins

EXAMPLES = int(os.environ.get("PFA_ONNX_EXAMPLES", 24))
SEED = int(os.environ.get("PFA_ONNX_SEED", 0))
SETTINGS = settings(max_examples=EXAMPLES, deadline=None, database=None, suppress_health_check=list(HealthCheck))

# A sampler magnifies the little error that a ridge leaves in its grid.
AMPLIFYING = [Pattern(cnn.grid_sample, 16), Pattern(cnn.constant_channels), Pattern(cnn.shared_constant)]
GRAPHS = {
    "patterns": st.lists(st.sampled_from(2 * CUTTABLE + PINNED), min_size=2, max_size=6),
    "opset": st.integers(7, NEWEST_OPSET),
    "width": st.sampled_from([8, 12, 16]),
    "dynamic": st.booleans(),
    "weights": st.integers(0, 2**16),
}


def composed(patterns: list[Pattern], opset: int, width: int, weights: int, **options: bool) -> tuple[Net, Found]:
    net = Net(weights, max(opset, *(pattern.since for pattern in patterns)), **options)
    return net, find(build(patterns, net, width), [net.feed()])


@seed(SEED)
@SETTINGS
@given(**GRAPHS)
def test_a_cut_equals_zeroing_the_reads(**graph) -> None:
    net, found = composed(**graph, uniform=False)
    feeds = [net.feed(1, 5)] if net.dynamic else []
    assert_cut_equals_zeroing(found, random_units(found.channels, net.rng), feeds, 0.02 if net.quantized else 1e-3)


@seed(SEED)
@settings(SETTINGS, max_examples=EXAMPLES // 6)
@given(**GRAPHS)
@example(patterns=AMPLIFYING, opset=7, width=8, dynamic=True, weights=0)
def test_planted_twins_are_removed(**graph) -> None:
    net, found = composed(**graph, uniform=True)
    planted = plant_twins(found, found.channels.groups)
    found = find(planted, [net.feed()])
    merged, feeds = without_twins(found), [net.feed()]
    # A shuffle can pair the channels of two units in different orders, and then equal filters are not twins.
    assume(all(np.allclose(*pair, atol=1e-3) for pair in zip(outputs(merged, feeds), outputs(planted, feeds))))
    assume(macs(find(merged, feeds)) < 0.6 * macs(found))
    assert_twins_are_removed(planted, [net.feed() for _ in range(64)], feeds[0])


def without_twins(found: Found) -> Model:
    """Give each twin's reads to its original, and cut it."""
    edit = Edit(found.graph)
    for name, layer in found.layers.items():
        weights = read_weights(found.graph, layer)
        weight = weights.weight.copy()
        for group in found.channels.groups:
            if name in group.reads:
                # A grouped layer has one column for the like channels of all its groups.
                columns = group.reads[name][:, : group.reads[name].shape[1] // layer.groups]
                for twin, original in enumerate(originals(group)):
                    if twin != original:
                        weight[..., columns[original]] += weight[..., columns[twin]]
        write_weights(edit, layer, replace(weights, weight=weight))
    found.channels.cut(edit, {group.key: np.unique(originals(group)) for group in found.channels.groups})
    return edit.finish()


def macs(found: Found) -> float:
    return sum(charge.macs for charge in charges(found.graph, 2))
