"""Whole graphs in torch, against onnxruntime."""

import numpy as np
import pytest

from tests.support import RUNTIME, parse, random_feed, run, traced

pytest.importorskip("torch")
from pfa_onnx.finetune.network import Network, to_numpy
from pfa_onnx.finetune.operators.registry import OPERATORS

NUMBERS = {"one": 1, "half": 0.5, "root": 2**0.5, "three": 3, "six": 6, "zero": 0, "a": 0.044715, "b": 0.7978845608}
WEIGHTS = {"w": (4, 4), "bias": (4,), **{name: np.float32(value) for name, value in NUMBERS.items()}}
GELU = "d = Div(h, root) e = Erf(d) f = Add(e, one) g = Mul(h, f) y = Mul(g, {})"
TANH_GELU = "p = Pow(h, three) q = Mul(p, a) r = Add(h, q) s = Mul(b, r) t = Tanh(s) u = Add(t, one) v = Mul(h, half)"


def checked(body, trained=()):
    """The network of a dense layer with `body` after it, once it has matched onnxruntime at an untraced size."""
    model = parse(f"g (float[N, 4] x) => (float[N, 4] y) {{ m = MatMul(x, w) h = Add(bias, m) {body} }}", WEIGHTS)
    network, feed = Network(traced(model), ["y"], RUNTIME, "cpu", trained), random_feed(model, 7)
    np.testing.assert_allclose(to_numpy(network(feed)["y"]), run(model, feed)["y"], rtol=1e-4, atol=1e-5)
    return network, network(feed)["y"]


@pytest.mark.parametrize(
    "body",
    [
        GELU.format("half"),
        f"{TANH_GELU} y = Mul(u, v)",
        "s = Sigmoid(h) y = Mul(h, s)",
        "p = Add(h, three) c = Clip(p, zero, six) q = Mul(h, c) y = Div(q, six)",
    ],
)
def test_a_layer_and_its_spelled_out_activation_are_two_calls(body):
    assert len(checked(body)[0].steps) == 2


@pytest.mark.parametrize("body", [GELU.format("b"), "s = Sigmoid(x) y = Mul(h, s)", "s = Sigmoid(h) y = Mul(m, s)"])
def test_a_lookalike_is_not_taken_for_an_activation(body):
    assert len(checked(body)[0].steps) > 2


def test_shape_arithmetic_follows_the_batch():
    checked(
        "s = Shape<end=1>(h) t = Constant<value_ints=[2, -1]>() c = Concat<axis=0>(s, t)"
        " r = Reshape(h, c) y = Flatten(r)"
    )


def test_only_trained_constants_record_a_gradient():
    assert not checked("y = Relu(h)")[1].requires_grad
    network, output = checked("y = Relu(h)", trained=["bias"])
    output.sum().backward()
    assert [name for name, value in network.constants.items() if value.grad is not None] == ["bias"]


@pytest.mark.parametrize(
    "body",
    ["y = Softsign(h)", "axis = Constant<value_int=1>() y = CumSum<reverse=1>(h, axis)"],
    ids=["operator", "case"],
)
def test_what_torch_lacks_runs_in_onnxruntime_without_a_gradient(body):
    network, output = checked(body, trained=["w"])
    assert len(network.foreign_operators) == 1
    assert not output.requires_grad


def refuse(x):
    raise ValueError


@pytest.mark.parametrize(
    "wrong",
    [lambda x: x.abs(), lambda x: x.relu()[:, :1], lambda x: x.relu() + (len(x) != 2), lambda x: x / 0, refuse],
    ids=["values", "shape", "at another size", "not finite", "failure"],
)
def test_only_the_node_that_differs_from_onnxruntime_is_left_to_it(monkeypatch, wrong):
    monkeypatch.setitem(OPERATORS, "Relu", wrong)
    network, _ = checked("r = Relu(h) y = Tanh(r)")
    assert network.foreign_operators == ["Relu"]


def test_an_output_that_nothing_reads_costs_no_gradient():
    body = "s = Constant<value_ints=[-1, 1, 4]>() r = Reshape(h, s) p, i = MaxPool<kernel_shape=[1]>(r) y = Flatten(p)"
    assert checked(body, trained=["w"])[1].requires_grad
