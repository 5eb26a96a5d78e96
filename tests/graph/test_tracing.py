"""The traced view, and the parts cut out of it."""

import numpy as np
import onnx
import pytest
from onnx import helper

from pfa_onnx.graph import Fragment, expose, trace
from tests.support import RUNTIME, parse, random_feed, run, traced

CNN = """g (float[N, 3, H, W] x) => (float[N, M, 6] y) <int64[3] target = {0, 6, -1}> {
    a = Conv<strides = [2, 2]>(x, v)  r = Relu(a)  b = Conv(r, w)
    flat = Reshape(b, target)  y = Transpose<perm = [0, 2, 1]>(flat)  size = Shape(b) }"""


def cnn():
    return parse(CNN, {"v": (8, 3, 1, 1), "w": (6, 8, 1, 1)})


def ones(*shape):
    return np.ones(shape, np.float32)


def test_shapes_are_those_of_real_runs():
    model = cnn()
    graph = traced(model, {"x": ones(2, 3, 96, 160)})
    first, second = (run(expose(model, graph.producer), feed) for feed in graph.probing_feeds)
    for name in graph.producer:
        assert (graph.tensors[name].shape, graph.tensors[name].other) == (first[name].shape, second[name].shape)
    assert graph.tensors["y"].dynamic == (True, True, False)
    np.testing.assert_array_equal(graph.tensors["size"].other_value, second["size"])
    assert graph.tensors["target"].value.tolist() == [0, 6, -1]


def test_an_axis_that_only_claims_to_be_dynamic_leaves_the_others_dynamic():
    model = parse("g (float[N, T, C] x) => (float[N, T, 4] y) { y = MatMul(x, w) }", {"w": (2, 4)})
    assert traced(model).tensors["x"].dynamic == (True, True, False)


def test_sizes_bound_by_a_sum_change_together():
    model = parse("""g (float[1, P] past, float[1, T] new, float[1, S] mask) => (float[1, S] y) {
        all = Concat<axis = 1>(past, new)  y = Mul(all, mask) }""")
    graph = traced(model, {"past": ones(1, 5), "new": ones(1, 2), "mask": ones(1, 7)})
    assert all(graph.tensors[name].dynamic == (False, True) for name in graph.inputs)


def test_a_second_real_batch_serves_where_no_guess_does():
    model = parse("g (float[T] x) => (float[M, 7] y) <int64[2] s = {-1, 7}, int64[1] a = {3}, int64[1] b = {9999}> "
                  "{ rest = Slice(x, a, b)  y = Reshape(rest, s) }")  # fmt: skip
    assert trace(model, [{"x": ones(17)}, {"x": ones(45)}], RUNTIME).tensors["y"].dynamic == (True, False)


def test_sequences_maps_and_text_pass_through_a_long_unsorted_graph():
    chain = " ".join(f"h{i + 1} = Neg(h{i})" for i in reversed(range(1500)))
    model = parse(f"""<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 2]>
        g (float[N, 2] h0, string[1] text) => (seq(map(int64, float)) y, string[1] echo) <int64 first = {{0}}> {{
            list = SequenceConstruct(h0, h0)  {chain}  item = SequenceAt(list, first)  sum = Add(item, h1500)
            y = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1]>(sum)  echo = Identity(text) }}""")
    graph = traced(model, {"h0": ones(2, 2), "text": np.array(["a"], object)})
    assert graph.tensors["sum"].other == (3, 2)
    assert "list" not in graph.tensors and "y" not in graph.tensors
    assert run(graph.part(["h0"], ["h1500"]), {"h0": ones(2, 2)})["h1500"].tolist() == ones(2, 2).tolist()


def test_constants_are_read_behind_operators():
    model = parse(
        """g (float[N, 80] x) => (float[N, 80] y) <int64[2] s = {80, 80}> {
            t = Transpose(w)  e = Exp(t)  full = ConstantOfShape<value = float[1] {0.5}>(s)  square = Reshape(flat, s)
            few = Constant<value_floats = [2.0]>()  noise = RandomNormal<shape = [80]>()
            a = MatMul(x, e)  b = MatMul(a, full)  c = MatMul(b, square)  d = Mul(c, few)  y = Add(d, noise) }""",
        {"w": (80, 80), "flat": (6400,)},
    )
    graph = traced(model)
    names = ["t", "e", "full", "square", "few"]
    for name, value in run(expose(model, names), random_feed(model)).items():
        assert name == "y" or np.array_equal(graph.constant(name), value)
    assert [node.output[0] for node in graph.nodes] == ["noise", "a", "b", "c", "d", "y"]
    assert graph.source("e").op_type == "Exp" and graph.source("w") is None


def test_a_part_holds_only_what_it_needs_and_declares_only_sure_sizes():
    model = cnn()
    graph, feed = traced(model), random_feed(model, 5)
    whole = run(expose(model, ["r", "b"]), feed)
    part = graph.part(["x", "a", "r"], ["b"])
    assert [(value.name, value.shape) for value in part.inputs] == [("r", (None, 8, None, None))]
    assert [tensor.name for tensor in part.proto.graph.initializer] == ["w"]
    np.testing.assert_array_equal(run(part, whole)["b"], whole["b"])
    doubled = Fragment([helper.make_node("Conv", ["r", "w2"], ["b"])], {"w2": 2 * graph.constant("w")})
    np.testing.assert_allclose(run(graph.part(["r"], ["y"], {"b": doubled}), whole)["y"], 2 * whole["y"], atol=1e-5)


def test_a_size_that_depends_on_the_data_is_not_declared():
    graph = traced(parse("g (float[4] x) => (int64[1, M] y) { found = NonZero(x)  y = Neg(found) }"))
    assert run(graph.part(["found"], ["y"]), {"found": np.ones((1, 2), np.int64)})["y"].shape == (1, 2)


@pytest.mark.parametrize("given", [[], ["b"]])
def test_outputs_of_one_node_may_come_from_different_places(given):
    graph = traced(parse("g (float[3] x) => (float[1] y) { a, b, c = Split(x)  y = Sum(a, b, c) }"))
    negated = Fragment([helper.make_node("Neg", ["x"], ["n"]), onnx.parser.parse_node("a, b, c = Split(n)")], {})
    part = graph.part(given, ["y"], dict.fromkeys("abc", negated))
    assert run(part, {"x": ones(3), "b": 10 * ones(1)})["y"] == (8 if given else -3)
