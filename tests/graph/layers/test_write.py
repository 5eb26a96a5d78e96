"""What is written into a layer is what onnxruntime then computes."""

import numpy as np
import pytest
from onnx import TensorProto

from pfa_onnx.graph import (
    Edit,
    Layer,
    Model,
    Weights,
    cut_layer,
    find_layers,
    fragments,
    read_weights,
    remove_branch,
    trace,
    write_factors,
    write_weights,
)
from tests.graph.layers.cases import CASES, RUNTIME, Case, as_rows, assert_close, finish_cut, predict, run, run_checked

UNFACTORIZABLE = ("grouped", "depthwise", "transposed")


def random(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def new_bias(layer: Layer, old: Weights) -> np.ndarray:
    return random(layer.out_channels) if layer.has_bias else old.bias


def kept_channels(layer: Layer) -> tuple[np.ndarray, np.ndarray]:
    inputs, outputs = np.arange(layer.in_channels), np.arange(layer.out_channels)
    if layer.depthwise:
        return inputs[[0, 3]], outputs.reshape(layer.groups, -1)[[0, 3]].ravel()
    inputs, outputs = inputs.reshape(layer.groups, -1), outputs.reshape(layer.groups, -1)
    return inputs[:, ::2].ravel(), outputs[:, 1:].ravel()


def expected_after_cut(layer: Layer, weights: Weights, x: np.ndarray) -> np.ndarray:
    kept_inputs, kept_outputs = kept_channels(layer)
    zeroed = x.copy()
    np.moveaxis(zeroed, layer.input_axis, 0)[np.setdiff1d(range(layer.in_channels), kept_inputs)] = 0
    return predict(layer, weights.weight, weights.bias, zeroed)[:, kept_outputs]


@pytest.mark.parametrize("name", CASES)
def test_written_weights_are_run(name):
    case = CASES[name]
    graph, layer = case.layer()
    old = read_weights(graph, layer)
    new = Weights(random(*old.weight.shape), new_bias(layer, old))
    edit = Edit(graph)
    write_weights(edit, layer, new)
    assert_close(as_rows(layer, run_checked(edit.finish(), case.x)), predict(layer, new.weight, new.bias, case.x))


def test_an_unchanged_bias_is_not_added():
    graph, layer = CASES["transposed"].layer()
    edit = Edit(graph)
    write_weights(edit, layer, read_weights(graph, layer))
    assert edit.finish().proto.graph == graph.model.proto.graph


@pytest.mark.parametrize("name", CASES)
def test_a_cut_layer_equals_the_whole_one_with_inputs_zeroed(name):
    case = CASES[name]
    graph, layer = case.layer()
    old = read_weights(graph, layer)
    new = Weights(old.weight, new_bias(layer, old))
    kept_inputs, kept_outputs = kept_channels(layer)
    edit = Edit(graph)
    write_weights(edit, layer, new)
    cut_layer(edit, layer, kept_inputs, kept_outputs)
    y = run_checked(finish_cut(edit), case.x.take(kept_inputs, layer.input_axis))
    assert_close(as_rows(layer, y), expected_after_cut(layer, new, case.x))


@pytest.mark.parametrize("axes_in_first", [(), (0,), (1, 2), (0, 1, 2)])
@pytest.mark.parametrize("name", [name for name in CASES if not name.startswith(UNFACTORIZABLE)])
def test_factors_compute_their_product(name, axes_in_first):
    case = CASES[name]
    graph, layer = case.layer()
    first = random(
        3, *(size if axis in axes_in_first else 1 for axis, size in enumerate(layer.kernel)), layer.in_channels
    )
    second = random(
        layer.out_channels, *(1 if axis in axes_in_first else size for axis, size in enumerate(layer.kernel)), 3
    )
    product = np.einsum("o...r,r...i->o...i", second, first)
    weights = Weights(product, new_bias(layer, read_weights(graph, layer)), (first, second))
    kept_inputs, kept_outputs = kept_channels(layer)
    edit = Edit(graph)
    write_weights(edit, layer, weights)
    cut_layer(edit, layer, kept_inputs, kept_outputs)
    write_factors(edit, layer, weights, kept_inputs, kept_outputs)
    model = finish_cut(edit)
    y = run_checked(model, case.x.take(kept_inputs, layer.input_axis))
    assert_close(as_rows(layer, y), expected_after_cut(layer, weights, case.x))
    assert [node.op_type for node in model.proto.graph.node].count(layer.node.op_type) == 2


@pytest.mark.parametrize("name", UNFACTORIZABLE)
def test_grouped_and_transposed_layers_are_not_factorizable(name):
    assert not CASES[name].layer()[1].factorizable


BLOCKS = Case(
    "a = Conv(x, u) s = Add(a, x) r = Relu(s) b = Conv(r, v) t = Add(s, b) c = Conv(t, w) y = Sum(t, c)",
    (2, 4, 3, 3),
    dict.fromkeys("uvw", (4, 4, 1, 1)),
    opset=7,
)


@pytest.mark.parametrize("with_bias", [False, True])
@pytest.mark.parametrize("removed", [[0], [0, 1], [1, 0], [2], [2, 1, 0]])
def test_a_removed_branch_equals_one_with_zero_weights(removed, with_bias):
    graph = trace(Model(BLOCKS.proto()), [{"x": BLOCKS.x}], RUNTIME)
    layers, bias = find_layers(graph), random(4) * with_bias
    zeroed, edit = Edit(graph), Edit(graph)
    for index in removed:
        write_weights(zeroed, layers[index], Weights(np.zeros((4, 1, 1, 4), np.float32), bias))
        remove_branch(edit, layers[index], bias if with_bias else None)
    model = edit.finish()
    assert_close(run_checked(model, BLOCKS.x), run(zeroed.finish().proto, BLOCKS.x))
    operators = [node.op_type for node in model.proto.graph.node]
    assert operators.count("Conv") == 3 - len(removed)
    assert operators.count("Identity") == (2 in removed and not with_bias)  # only to name the model's output


@pytest.mark.parametrize("outputs", ["y", ",y"])
@pytest.mark.parametrize("bias", ["", ", b"])
@pytest.mark.parametrize(("operator", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
def test_recurrent_layers_are_readers(operator, gates, bias, outputs):
    constants = {"w": (2, gates * 3, 4), "r": (2, gates * 3, 3), "b": (2, gates * 6)}
    case = Case(
        f'{outputs} = {operator}<hidden_size=3, direction="bidirectional">(x, w, r{bias})', (5, 2, 4), constants
    )
    graph, layer = case.layer()
    assert (layer.output, layer.in_channels, layer.out_channels, layer.factorizable) == (None, 4, gates * 6, False)

    # A shift of the input goes into the bias, and a zeroed input can go.
    old, shift, kept = read_weights(graph, layer), random(4), np.array([0, 2, 3])
    mask = np.isin(range(4), kept).astype(np.float32)
    new = Weights(old.weight * mask, old.bias + old.weight @ shift)
    expected = run(graph.model.proto, case.x * mask + shift)
    assert_close(run(graph.part(["x"], ["y"], fragments(graph, layer, new)).proto, case.x), expected)
    edit = Edit(graph)
    write_weights(edit, layer, new)
    cut_layer(edit, layer, kept, None)
    assert_close(run_checked(finish_cut(edit), case.x[..., kept]), expected)


def test_factors_of_a_weight_stored_in_half_precision_are_too():
    case = Case("f = Cast<to=1>(w) y = MatMul(x, f)", (5, 4), {"w": random(4, 6).astype(np.float16)})
    graph, layer = case.layer()
    first, second = random(2, 4), random(6, 2)
    edit = Edit(graph)
    write_factors(edit, layer, Weights(second @ first, np.zeros(6, np.float32), (first, second)), None, None)
    model = edit.finish()
    assert_close(run_checked(model, case.x), case.x @ (second @ first).T, 5e-3)
    assert [tensor.data_type for tensor in model.proto.graph.initializer] == [TensorProto.FLOAT16] * 2
