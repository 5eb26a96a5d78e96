"""onnxruntime's fused operators, against its own kernels."""

from dataclasses import replace

import numpy as np
import pytest

from pfa_onnx.graph import (
    Edit,
    Model,
    Weights,
    charges,
    find_layers,
    fragments,
    read_weights,
    remove_branch,
    write_factors,
    write_weights,
)
from pfa_onnx.graph.fused import DEFINITIONS
from tests.support import parse, random_feed, run, traced

MAP, ROW, TOKENS = "4, 5, 5", "8", "5, 8"
LEVELS = np.random.default_rng(0).integers(-60, 60, (8, 24), np.int8)
CONSTANTS = {
    **{"kernel": (4, 4, 3, 3), "w": (8, 24), "square": (8, 8), "wide": (8, 32), "levels": LEVELS},
    **{f"b{width}": (width,) for width in (4, 8, 24, 32)},
    **{"scales": np.linspace(0.01, 0.02, 24, dtype=np.float32), "zeros": np.zeros(24, np.int8)},
    **{"mask": np.array([[1, 1, 1, 0, 0], [1] * 5], np.int32), "ends": np.array([3, 5], np.int32)},
    **{"ranges": np.array([3, 5, 1, 0], np.int32), "scores": (1, 2, 5, 5), "past": (2, 2, 2, 3, 4)},
}
CONV = "y = ms.FusedConv<pads = [1, 1, 1, 1], activation = "
QUANTIZE = "q, s, z = DynamicQuantizeLinear(x) "
ATTENTION_MACS = 5 * 8 * 24 + 2 * 5 * 5 * 8
CASES = {
    "conv": (MAP, CONV + '"Relu">(x, kernel)', 25 * 144),
    "conv sum": (MAP, CONV + '"HardSigmoid", activation_params = [0.3, 0.4]>(x, kernel, b4, x)', 25 * 144),
    "conv clip": (MAP, CONV + '"Clip", activation_params = [0.0, 0.5]>(x, kernel, b4)', 25 * 144),
    "gemm": (ROW, 'y = ms.FusedGemm<activation = "LeakyRelu", activation_alpha = 0.3, beta = 2.0>(x, w, b24)', 192),
    "matmul": (TOKENS, "y = ms.FusedMatMul<alpha = 0.5, transB = 1>(x, square)", 5 * 64),
    "gelu": (TOKENS, "p = MatMul(x, w)  y = ms.BiasGelu(p, b24)", 5 * 192),
    "fast gelu": (TOKENS, "p = MatMul(x, w)  y = ms.FastGelu(p, b24)", 5 * 192),
    "skip": (TOKENS, "p = MatMul(x, square)  y = ms.SkipLayerNormalization(p, x, b8, b8, b8)", 5 * 64),
    "skip sum": (
        TOKENS,
        'p = MatMul(x, square)  n, "", "", s = ms.SkipSimplifiedLayerNormalization(p, x, b8)  y = Mul(n, s)',
        5 * 64,
    ),
    "attention": (TOKENS, 'y = ms.Attention<num_heads = 2>(x, w, b24, mask, "", scores)', ATTENTION_MACS),
    "causal": (TOKENS, "y = ms.Attention<num_heads = 2, unidirectional = 1>(x, w, b24, ends)", ATTENTION_MACS),
    "wide values": (TOKENS, "y = ms.Attention<num_heads = 2, qkv_hidden_sizes = [8, 8, 16]>(x, wide, b32)", 1880),
    "dynamic int8": (TOKENS, "y = ms.DynamicQuantizeMatMul(x, levels, scales, zeros, b24)", 5 * 192),
    "int8": (TOKENS, QUANTIZE + "y = ms.MatMulIntegerToFloat(q, levels, s, scales, z)", 5 * 192),
    "int8 attention": (
        TOKENS,
        QUANTIZE + "y = ms.QAttention<num_heads = 2>(q, levels, b24, s, scales, mask, z, zeros)",
        ATTENTION_MACS,
    ),
}
each_case = pytest.mark.parametrize("case", CASES)


def model_of(shape: str, body: str, opset: int = 17) -> Model:
    header = f'<ir_version: 8, opset_import: ["" : {opset}, "com.microsoft" : 1]>'
    used = {name: value for name, value in CONSTANTS.items() if f" {name}," in body or f" {name})" in body}
    return parse(f"{header} g (float[2, {shape}] x) => (float[] y) {{ {body.replace('ms.', 'com.microsoft.')} }}", used)


def operators(model: Model) -> list[str]:
    return [node.op_type for node in model.proto.graph.node]


def assert_same(actual: Model, expected: Model, tolerance: float = 1e-4) -> None:
    feed = random_feed(expected, seed=1)
    ours, theirs = run(actual, feed)["y"], run(expected, feed)["y"]
    assert np.linalg.norm(ours - theirs) <= tolerance * np.linalg.norm(theirs)


def test_every_definition_has_a_case():
    bodies = " ".join(body for _, body, _ in CASES.values()).replace("ms.", "com.microsoft.")
    assert all(operator in bodies for operator in DEFINITIONS)


@each_case
@pytest.mark.parametrize("opset", [11, 18])
def test_the_parts_compute_and_cost_what_the_kernel_does(case, opset):
    shape, body, macs = CASES[case]
    graph = traced(model := model_of(shape, body, opset))
    assert len(find_layers(graph)) == 1
    assert_same(graph.part([], ["y"]), model)
    assert sum(charge.macs for charge in charges(graph, 2)) == macs
    assert Edit(graph).finish().proto == model.proto


@each_case
def test_new_weights_go_into_the_fused_node(case):
    graph = traced(model := model_of(*CASES[case][:2]))
    (layer,), edit = find_layers(graph), Edit(graph)
    old = read_weights(graph, layer)
    new = replace(old, weight=old.weight[::-1], bias=old.bias + layer.has_bias)
    write_weights(edit, layer, new)
    written = edit.finish()
    assert operators(written) == operators(model)
    assert_same(written, graph.part([], ["y"], fragments(graph, layer, new)), 0.05 if layer.quantized else 1e-4)


@pytest.mark.parametrize("case", ["conv", "conv sum", "gemm", "matmul", "attention"])
def test_the_second_factor_stays_fused(case):
    graph = traced(model := model_of(*CASES[case][:2]))
    (layer,), edit, random = find_layers(graph), Edit(graph), np.random.default_rng(0)
    taps = 3 if layer.kernel else 1
    first, second = random.random((3, taps * layer.in_channels)), random.random((taps * layer.out_channels, 3))
    weights = Weights.of_factors(layer, first - 0.5, second - 0.5, read_weights(graph, layer).bias)
    write_factors(edit, layer, weights, None, None)
    written = edit.finish()
    assert operators(written)[1:] == operators(model)
    assert_same(written, graph.part([], ["y"], fragments(graph, layer, weights)))


def test_a_removed_branch_leaves_a_plain_normalisation():
    graph = traced(model_of(*CASES["skip"][:2]))
    (layer,), edit = find_layers(graph), Edit(graph)
    remove_branch(edit, layer, None)
    written = edit.finish()
    assert operators(written) == ["LayerNormalization"]
    assert_same(written, graph.part([], ["y"], fragments(graph, layer, Weights(np.zeros((8, 8)), np.zeros(8)))))
    old = traced(model_of(*CASES["skip"][:2], opset=14))
    assert not old.can_leave_fusion(old.producer["y"])


@pytest.mark.parametrize(
    ("body", "macs"),
    [
        ('y, present = ms.Attention<num_heads = 2>(x, w, b24, "", past)', ATTENTION_MACS + 2 * 5 * 3 * 8),
        ("y = ms.Attention<num_heads = 2>(x, w, b24, ranges)", ATTENTION_MACS),
    ],
    ids=["cache", "a mask that only the fused kernel takes"],
)
def test_what_cannot_be_opened_is_still_counted(body, macs):
    graph = traced(model_of(TOKENS, body))
    assert not find_layers(graph)
    assert sum(charge.macs for charge in charges(graph, 2)) == macs
