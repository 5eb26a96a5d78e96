"""What is read from a layer predicts what onnxruntime computes."""

import numpy as np
import pytest

from pfa_onnx.graph import Model, Weights, find_layers, fragments, read_weights, trace
from tests.graph.layers.cases import CASES, RUNTIME, Case, after_conv, as_rows, assert_close, conv, predict, run


@pytest.mark.parametrize("name", CASES)
def test_patches_times_weights_give_the_output(name):
    case = CASES[name]
    graph, layer = case.layer()
    weights = read_weights(graph, layer)
    y = run(graph.model.proto, case.x)
    assert (layer.input, layer.output) == ("x", "y")
    assert weights.weight.shape == (layer.out_channels, *layer.kernel, layer.in_channels // layer.groups)
    assert weights.weight.dtype == weights.bias.dtype == np.float32
    assert_close(as_rows(layer, y), predict(layer, weights.weight, weights.bias, case.x))


@pytest.mark.parametrize("name", CASES)
def test_a_few_rows_are_those_of_all_rows(name):
    case = CASES[name]
    graph, layer = case.layer()
    y = run(graph.model.proto, case.x)
    count = layer.row_count(case.x)
    everything = layer.patches(case.x, np.arange(count))
    for rows in ([], [0], [count - 1, count // 2], range(count)):
        rows = np.array(rows, int)
        assert layer.patches(case.x, rows).dtype == layer.rows_of(y, rows).dtype == np.float32
        np.testing.assert_array_equal(layer.patches(case.x, rows), everything[rows])
        np.testing.assert_array_equal(layer.rows_of(y, rows), as_rows(layer, y)[rows].astype(np.float32))


@pytest.mark.parametrize("name", CASES)
def test_fragments_run_other_weights(name):
    case = CASES[name]
    graph, layer = case.layer()
    old = read_weights(graph, layer)
    new = Weights(old.weight[::-1] + 1, old.bias - 1)
    part = graph.part(["x"], ["y"], fragments(graph, layer, new))
    y = run(part.proto, case.x, optimize=True)
    assert y.dtype == case.dtype
    assert_close(as_rows(layer, y), predict(layer, new.weight, new.bias, case.x))


def test_only_a_conv_with_a_group_for_each_of_several_channels_is_depthwise():
    names = ["conv of one channel", "grouped", "depthwise", "depthwise with multiplier"]
    assert [CASES[name].layer()[1].depthwise for name in names] == [False, False, True, True]


@pytest.mark.parametrize(
    ("name", "has_bias", "adds_bias"),
    [
        ("conv", True, False),
        ("batch norm", True, False),
        ("scalar scale and shift", True, True),
        ("gemm without bias", True, True),
        ("gemm with scalar bias", False, False),
        ("matmul", False, False),
        ("matmul, bias", True, False),
    ],
)
def test_bias(name, has_bias, adds_bias):
    _, layer = CASES[name].layer()
    assert (layer.has_bias, layer.adds_bias) == (has_bias, adds_bias)


@pytest.mark.parametrize(
    "case",
    [
        after_conv("a = Add(c, s) y = Mul(a, c)", s=(6, 1, 1)),  # another node sees the plain product
        after_conv("y = Add(c, s)", s=(6, 3, 4)),
        after_conv("y = Mul(c, s)", s=(4,)),
        after_conv("y = Add(c, s)", s=(1, 1, 6, 1, 1)),
        after_conv("y = Div(s, c)", s=(6, 1, 1)),
        after_conv("y = Div(c, s)", s=np.zeros((), np.float32)),
        after_conv("y = Add(c, c)"),
    ],
)
def test_what_is_no_scale_or_shift_of_channels_is_not_folded(case):
    _, layer = case.layer()
    assert (layer.output, layer.skip) == ("c", None)


@pytest.mark.parametrize(
    "case",
    [
        Case("y = MatMul(x, x)", (4, 4)),
        Case("y = MatMul(x, w)", (2, 3, 4), {"w": (2, 4, 5)}),
        Case("y = MatMul(x, w)", (3, 4), {"w": (4,)}),
        Case("y = Gemm(x, w, b)", (3, 4), {"w": (4, 3), "b": (3, 1)}),
        Case("y = Gemm(x, w, x)", (3, 4), {"w": (4, 4)}),
    ],
)
def test_what_has_no_single_weight_and_bias_is_no_layer(case):
    assert find_layers(trace(Model(case.proto()), [{"x": case.x}], RUNTIME)) == []


def test_a_skip_has_the_shape_of_the_output():
    weight = {"w": (4, 4, 1, 1)}
    assert Case("c = Conv(x, w) y = Add(x, c)", (2, 4, 3, 3), weight).layer()[1].skip == "x"
    assert Case("c = Conv(x, w) p = GlobalMaxPool(x) y = Add(p, c)", (2, 4, 3, 3), weight).layer()[1].skip is None


def test_patches_follow_the_size_of_the_input_at_hand():
    attributes = 'auto_pad="SAME_UPPER", strides=[2,2]'
    graph, layer = conv(attributes, (6, 4, 3, 3)).layer()
    other = conv(attributes, (6, 4, 3, 3), (3, 4, 10, 5))
    weights = read_weights(graph, layer)
    assert_close(as_rows(layer, run(other.proto(), other.x)), predict(layer, weights.weight, weights.bias, other.x))
