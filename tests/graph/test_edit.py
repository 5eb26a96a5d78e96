"""Edits, against the original model with the removed channels' readers zeroed."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from pfa_onnx.graph import Edit, charges, load
from tests.support import parse, random_feed, run, traced

RANDOM = np.random.default_rng(0)
W = RANDOM.standard_normal((64, 96)).astype(np.float32) / 8
V = RANDOM.standard_normal((96, 4)).astype(np.float32) / 8
LEVELS = RANDOM.integers(-127, 128, W.shape).astype(np.int8)
SCALES = RANDOM.uniform(0.001, 0.003, 96).astype(np.float32)
KEPT = np.arange(0, 96, 2)
NEWEST_OPSET = 23

# How exporters spell the constant `w`.
SPELLINGS = {
    "initializer": ("", {"w": W}),
    "identity": ("w = Identity(p)", {"p": W}),
    "transposed": ("w = Transpose(p)", {"p": W.T}),
    "reshaped": ("w = Reshape(p, s)", {"p": W.ravel(), "s": np.array(W.shape)}),
    "exp": ("w = Exp(p)", {"p": W}),
    "half": ("w = Cast<to = 1>(p)", {"p": W.astype(np.float16)}),
    "bfloat": ("w = Cast<to = 1>(p)", {"p": W.astype(ml_dtypes.bfloat16)}),
    "filled": ("w = ConstantOfShape<value = float[1] {0.1}>(s)", {"s": np.array(W.shape)}),
    "per tensor": ("w = DequantizeLinear(p, s)", {"p": LEVELS, "s": SCALES[0]}),
    "per filter": ("w = DequantizeLinear(p, s, z)", {"p": LEVELS, "s": SCALES, "z": np.zeros(96, np.int8)}),
    "unsigned": (
        "w = DequantizeLinear(p, s, z)",
        {"p": LEVELS.view(np.uint8), "s": SCALES, "z": np.arange(80, 176, dtype=np.uint8)},
    ),
    "quantised, transposed": ("t = DequantizeLinear<axis = 0>(p, s)  w = Transpose(t)", {"p": LEVELS.T, "s": SCALES}),
    "trained": (
        "q = QuantizeLinear(p, s, z)  w = DequantizeLinear(q, s, z)",
        {"p": W, "s": SCALES * 2, "z": np.zeros(96, np.int8)},
    ),
    "blocks": (
        "w = DequantizeLinear<axis = 0, block_size = 16>(p, s)",
        {"p": (LEVELS // 19).astype(ml_dtypes.int4), "s": np.tile(SCALES, (4, 1)) * 19},
    ),
}


def two_layers(spelling="initializer", **options):
    text, weights = SPELLINGS[spelling]
    body = f"{text}  h = MatMul(x, w)  r = Relu(h)  y = MatMul(r, v)"
    return parse(
        f"g (float[N, 64] x) => (float[N, 4] y) {{ {body} }}",
        {**weights, "v": V},
        **{"opset": 21, "ir_version": 10} | options,
    )


def finished(edit):
    before = edit.graph.model.proto.SerializeToString()
    model = edit.finish()
    assert edit.graph.model.proto.SerializeToString() == before
    onnx.checker.check_model(model.proto, full_check=True)
    assert model.inputs == edit.graph.model.inputs
    return model


def cut(model, feed=None, position=0, tolerance=1e-5):
    """The model with half the channels gone between two of its products, checked against the oracle."""
    graph = traced(model, feed)
    writer, reader = [node for node in graph.nodes if node.op_type == "MatMul"][position : position + 2]
    edit, zeroed = Edit(graph), Edit(graph)
    edit.take(writer, 1, 1, KEPT)
    edit.take(reader, 1, 0, KEPT)
    zeroed.set_operand(reader, 1, graph.constant(reader.input[1]) * np.isin(np.arange(96), KEPT)[:, None])
    result = finished(edit)
    for probing in graph.probing_feeds:
        np.testing.assert_allclose(run(result, probing)["y"], run(finished(zeroed), probing)["y"], atol=tolerance)
    return result


def stored(model):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.proto.graph.initializer}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_cut_is_exact_and_its_size_is_foretold(spelling):
    model = two_layers(spelling)
    result = cut(model)
    lengths = {("h", 1): 0.5, ("r", 1): 0.5}
    foretold = sum(c.bytes * np.prod([lengths.get(axis, 1) for axis in c.axes]) for c in charges(traced(model), 2))
    assert -100 <= result.size - foretold <= 20


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_new_operand_keeps_the_packing(spelling):
    model = two_layers(spelling)
    graph, feed = traced(model), random_feed(model)
    edit, node = Edit(graph), graph.producer["h"]
    np.testing.assert_array_equal(edit.value(node, 1), graph.constant("w"))
    edit.set_operand(node, 1, graph.constant("w"))
    np.testing.assert_array_equal(edit.value(node, 1), graph.constant("w"))
    edit.set_operand(node, 1, 3 * W)
    np.testing.assert_allclose(edit.value(node, 1), 3 * W, atol=0.12 if spelling == "blocks" else 0.008)
    result = finished(edit)
    np.testing.assert_allclose(run(result, feed)["y"], np.maximum(feed["x"] @ edit.value(node, 1), 0) @ V, atol=1e-4)
    assert spelling == "filled" or result.size <= model.size
    assert [n.input[1] for n in result.proto.graph.node if n.op_type == "MatMul"] == ["w", "v"]


def test_a_cut_through_quantised_blocks_rounds_again_only_when_it_must():
    graph = traced(two_layers("blocks"))
    for kept, tolerance in [(np.arange(16, 48), 0), (np.arange(5, 45), 0.04)]:
        edit = Edit(graph)
        edit.take(graph.producer["h"], 1, 0, kept)
        np.testing.assert_allclose(edit.value(graph.producer["h"], 1), graph.constant("w")[kept], atol=tolerance)


def test_an_integer_bias_follows_the_scale_of_its_weight():
    model = parse(
        """g (float[N, 64] x) => (float[N, 96] y) {
            q = QuantizeLinear(x, step)  d = DequantizeLinear(q, step)
            w = DequantizeLinear(p, s)  b = DequantizeLinear<axis = 0>(c, t)  y = Gemm(d, w, b) }""",
        {"step": np.float32(0.05), "p": LEVELS, "s": SCALES, "c": np.full(96, 9000, np.int32), "t": SCALES * 0.05},
    )
    graph = traced(model)
    edit = Edit(graph)
    edit.set_operand(graph.producer["y"], 1, 5 * W)
    after = stored(finished(edit))
    np.testing.assert_allclose(after["t"], after["s"] * 0.05)
    np.testing.assert_allclose(after["c"] * after["t"], graph.constant("b"), atol=1e-3)


@pytest.mark.parametrize(("opset", "ir_version"), [(7, 3), (9, 3), (11, 6), (NEWEST_OPSET, 11)])
def test_all_else_stays_the_users_own(opset, ir_version):
    model = two_layers(opset=opset, ir_version=ir_version)
    helper.set_model_props(model.proto, {"names": "cat,dog"})
    model.proto.graph.node.append(helper.make_node("Neg", ["x"], ["unread"], doc_string="dead from the start"))
    assert Edit(traced(model)).finish().proto == model.proto
    result = cut(model).proto
    for proto in (result, model.proto):
        del proto.graph.initializer[:], proto.graph.input[1:]
    assert result == model.proto


def test_weights_stay_in_constant_nodes_and_half_precision():
    nodes = [helper.make_node("Constant", [], [name], f"node {name}", value=helper.make_tensor("", 10, a.shape, a))
             for name, a in [("w", W), ("v", V)]]  # fmt: skip
    model = parse("g (float16[N, 64] x) => (float16[N, 4] y) { h = MatMul(x, w)  y = MatMul(h, v) }")
    model.proto.graph.node.extend(nodes)
    result = cut(model, tolerance=0.01).proto.graph
    assert not result.initializer
    assert [(n.name, n.attribute[0].t.data_type) for n in result.node if n.attribute] == [
        ("node w", 10),
        ("node v", 10),
    ]


def test_a_weight_tied_to_an_embedding_is_copied_on_write():
    model = parse(
        """g (int64[N] ids) => (float[N, 4] y) {
            e = Gather(table, ids)  w = Transpose(table)  h = MatMul(e, w)  y = MatMul(h, v) }""",
        {"table": W.T, "v": V},
    )
    assert sum(charge.params for charge in charges(traced(model), 2)) == W.size + V.size
    np.testing.assert_array_equal(stored(cut(model))["table"], W.T)


def test_a_shared_weight_cut_alike_is_still_shared():
    model = parse(
        "g (float[N, 64] x) => (float[N, M] y) { a = MatMul(x, w)  b = MatMul(x, w)  y = Add(a, b) }", {"w": W}
    )
    graph = traced(model)
    edit = Edit(graph)
    for name in "ab":
        edit.take(graph.producer[name], 1, -1, KEPT)
    assert {name: array.shape for name, array in stored(finished(edit)).items()} == {"w": (64, 48)}


def test_value_info_follows_the_cut_and_stale_entries_go():
    model = two_layers()
    declared = {"h": ["N", 96], "r": ["N", "width"], "w": [64, 96], "v": [7, 4], "gone": [1]}
    model.proto.graph.value_info.extend(helper.make_tensor_value_info(n, 1, shape) for n, shape in declared.items())
    expected = {"h": ["N", 48], "r": ["N", None], "w": [64, 48]}
    assert list(cut(model).proto.graph.value_info) == [
        helper.make_tensor_value_info(n, 1, s) for n, s in expected.items()
    ]


def test_a_wrongly_declared_output_is_traced_and_left_alone():
    model = parse("g (float[N, 64] x) => (float[1, 5] y) { y = MatMul(x, w) }", {"w": W})
    graph = traced(model)
    assert graph.tensors["y"].shape == (2, 96)
    assert Edit(graph).finish().proto == model.proto


def test_orphans_go_and_new_constants_are_listed_in_old_files():
    model = parse(
        "g (float[N, 64] x) => (float[N, 64] y) { h = MatMul(x, w)  b = MatMul(h, u)  y = Add(x, b) }",
        {"w": W, "u": W.T},
        opset=9,
        ir_version=3,
    )
    graph, feed = traced(model), random_feed(model)
    edit, add = Edit(graph), graph.producer["y"]
    two = edit.constant("two", np.float32(2), near=add)
    edit.insert_before(
        add, [helper.make_node("Mul", ["x", two], ["twice"]), helper.make_node("Neg", ["h"], ["unread"])]
    )
    edit.node(add).input[0] = "twice"
    edit.bypass(add, 0)
    result = finished(edit)
    assert [node.op_type for node in result.proto.graph.node] == ["Mul", "Identity"]
    assert [value.name for value in result.proto.graph.input] == ["x", "two"]
    np.testing.assert_array_equal(run(result, feed)["y"], 2 * feed["x"])


def test_an_lstm_without_a_first_output_keeps_it_so():
    model = parse('g (float[T, N, 6] x) => (float[1, N, 2] y) { "", y = LSTM<hidden_size = 2>(x, w, r) }',
                  {"w": (1, 8, 6), "r": (1, 8, 2)})  # fmt: skip
    graph = traced(model)
    edit = Edit(graph)
    edit.set_operand(graph.nodes[0], 3, np.zeros((1, 16)))
    result, feed = finished(edit), random_feed(model)
    assert result.proto.graph.node[0].output == ["", "y"]
    np.testing.assert_array_equal(run(result, feed)["y"], run(model, feed)["y"])


HEADER = '<ir_version: 10, opset_import: ["" : 17, "f" : 1]>'
FUNCTIONS = """
    <domain: "f", opset_import: ["" : 17]> Act <slope: float = 0.5> (a) => (b) {
        b = LeakyRelu<alpha: float = @slope>(a) }
    <domain: "f", opset_import: ["" : 17, "f" : 1]> Block <slope> (a, p, q, ignored) => (b) {
        h = MatMul(a, p)  r = f.Act<slope: float = @slope>(h)  b = MatMul(r, q) }"""


def test_only_calls_whose_insides_changed_are_inlined():
    text = "g (float[N, 64] x) => (float[N, 64] y) { m = f.Block<slope = 0.2>(x, w, u, w)  y = f.Block(m, w, u, x) }"
    model = parse(HEADER + text + FUNCTIONS, {"w": W, "u": W.T})
    graph, feed = traced(model), random_feed(model)
    np.testing.assert_allclose(run(graph.part([], ["y"]), feed)["y"], run(model, feed)["y"], atol=1e-6)
    assert set(graph.producer) - graph.hidden == {"m", "y"}
    result = cut(model, position=2).proto
    assert [node.op_type for node in result.graph.node] == ["Block", "MatMul", "Act", "MatMul"]
    assert result.graph.node[0] == model.proto.graph.node[0]


def test_a_call_stays_when_only_its_operands_shrink():
    text = "g (float[N, 64] x) => (float[N, 4] y) { y = f.Block(x, w, v, x) }"
    model = parse(HEADER + text + FUNCTIONS, {"w": W, "v": V})
    assert cut(model).proto.graph.node == model.proto.graph.node


@pytest.mark.parametrize("flag", [True, False])
def test_the_taken_branch_is_cut_and_the_other_keeps_what_it_reads(flag):
    branch = "(float[N, 4] out) { h = MatMul(s, w)  r = %s(h)  out = MatMul(r, v) }"
    nested = f"inner = If(flag) <then_branch = a () => {branch % 'Relu'}, else_branch = b () => {branch % 'Abs'}>"
    model = parse(
        f"""g (float[N, 64] x, bool flag) => (float[N, 4] y) {{
            s = Neg(x)
            z = If(flag) <then_branch = t () => (float[N, 4] inner) {{ {nested} }},
                          else_branch = e () => {branch % "Tanh"}>
            h = Neg(z)  y = Neg(h) }}""",
        {"w": W, "v": V},
    )
    feed = {"x": random_feed(model)["x"], "flag": np.array(flag)}
    graph = traced(model, feed)
    assert {"s", "z"} <= graph.sealed.keys() and "untaken branch" in graph.unreached["out"]
    np.testing.assert_array_equal(run(graph.part([], ["y"]), feed)["y"], run(model, feed)["y"])
    other = feed | {"flag": np.array(not flag)}
    np.testing.assert_array_equal(run(cut(model, feed), other)["y"], run(model, other)["y"])


def test_a_loop_is_left_whole_with_what_it_reads():
    model = parse(
        """g (float[N, 64] x) => (float[N, 4] y) <int64 times = {2}, bool go = {1}> {
            s = Neg(x)
            z = Loop(times, go, x) <body = b (int64 i, bool c, float[N, 64] a) => (bool d, float[N, 64] out) {
                d = Identity(c)  m = MatMul(a, u)  out = Add(m, s) }>
            h = MatMul(z, w)  y = MatMul(h, v) }""",
        {"u": W[:, :64], "w": W, "v": V},
    )
    graph = traced(model)
    assert "Loop" in graph.sealed["s"] and "Loop" in graph.unreached["m"]
    assert [node.op_type for node in graph.consumers["s"]] == ["Loop"]
    assert cut(model).proto.graph.node == model.proto.graph.node


def test_a_sparse_weight_is_cut():
    proto = two_layers().proto
    sparse = helper.make_sparse_tensor(
        numpy_helper.from_array(W.ravel()[::3], "w"), numpy_helper.from_array(np.arange(0, W.size, 3)), W.shape
    )
    del proto.graph.initializer[0]
    proto.graph.node.insert(0, helper.make_node("Constant", [], ["w"], sparse_value=sparse))
    assert traced(cut(load(proto))).constant("w").shape == (64, 48)
