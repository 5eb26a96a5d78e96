"""Layers as onnxruntime's quantisers write them."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnxruntime.quantization import QuantType, quantize_dynamic, quantize_static

from pfa_onnx.graph import Edit, Model, Weights, cut_layer, find_layers, fragments, read_weights, trace, write_weights
from tests.graph.layers.cases import CASES, RUNTIME, Case, as_rows, assert_close, finish_cut, predict, run, run_checked

ROUNDING = 0.03  # of the largest output
QUANTIZERS = ["static", "static per channel", "dynamic", "dynamic per channel", "dynamic unsigned"]


def quantized(case: Case, quantizer: str, folder) -> Model:
    source, result = folder / "float.onnx", folder / "quantized.onnx"
    onnx.save(case.proto(), source)
    # Without VNNI, onnxruntime's sums of full-range signed weights saturate.
    options = {"per_channel": quantizer.endswith("per channel"), "reduce_range": not quantizer.endswith("unsigned")}
    if quantizer.startswith("static"):
        feeds = iter([{"x": case.x}, {"x": case.x * -1.5}, {"x": case.x * 1.5}])
        reader = SimpleNamespace(get_next=lambda: next(feeds, None))
        operators = ["Conv", "Gemm", "MatMul", "Relu"]
        quantize_static(source, result, reader, op_types_to_quantize=operators, **options)
    else:
        weight_type = QuantType.QUInt8 if quantizer.endswith("unsigned") else QuantType.QInt8
        quantize_dynamic(source, result, weight_type=weight_type, **options)
    return Model(onnx.load(result))


LAYERS = {
    "conv": CASES["conv"],
    "gemm": CASES["gemm"],
    "matmul": Case("m = MatMul(x, w) y = Add(m, b)", (2, 9, 4), {"w": (4, 6), "b": (6,)}),
}


@pytest.fixture(scope="module", params=[(name, quantizer) for name in LAYERS for quantizer in QUANTIZERS], ids=str)
def setting(request, tmp_path_factory):
    name, quantizer = request.param
    case = LAYERS[name]
    graph = trace(quantized(case, quantizer, tmp_path_factory.mktemp("quantized")), [{"x": case.x}], RUNTIME)
    (layer,) = find_layers(graph)
    return case, graph, layer


def test_weights_are_those_of_the_float_model(setting):
    case, graph, layer = setting
    ours, theirs = read_weights(graph, layer), read_weights(*case.layer())
    assert layer.quantized and layer.has_bias and not layer.factorizable
    assert_close(ours.weight, theirs.weight, 0.01)
    assert_close(ours.bias, theirs.bias, 0.01)
    part = graph.part(["x"], ["y"], fragments(graph, layer, ours))
    assert_close(run(part.proto, case.x), run(graph.model.proto, case.x), ROUNDING)


def test_writing_the_same_weights_changes_no_output(setting):
    case, graph, layer = setting
    edit = Edit(graph)
    write_weights(edit, layer, read_weights(graph, layer))
    np.testing.assert_array_equal(run_checked(edit.finish(), case.x), run(graph.model.proto, case.x))


def test_new_weights_are_quantized_and_cut(setting):
    case, graph, layer = setting
    old = read_weights(graph, layer)
    kept_inputs, kept_outputs = np.array([0, 1, 3]), np.array([0, 2, 3, 5])
    new = Weights(old.weight[::-1] * np.float32([0.3, -0.4, 0, 0.2]), old.bias[::-1] / 2)  # off the old grids
    edit = Edit(graph)
    write_weights(edit, layer, new)
    cut_layer(edit, layer, kept_inputs, kept_outputs)
    model = finish_cut(edit)

    x = case.x.take(kept_inputs, layer.input_axis)
    expected = predict(layer, new.weight, new.bias, case.x)[:, kept_outputs]
    assert_close(as_rows(layer, run_checked(model, x)), expected, 3 * ROUNDING)
    # Optimised, it runs in integer kernels, which assume that a bias is in steps of the two scales' product.
    assert_close(as_rows(layer, run(model.proto, x, optimize=True)), expected, 3 * ROUNDING)
    before, after = graph.model.proto.graph, model.proto.graph
    assert {node.op_type for node in before.node} - {node.op_type for node in after.node} <= {"Reshape"}
    assert max(after.initializer, key=lambda tensor: np.prod(tensor.dims)).data_type in (
        TensorProto.INT8,
        TensorProto.UINT8,
    )


def test_a_relu_that_the_quantizer_absorbed_is_not_folded(tmp_path):
    case = Case("m = MatMul(x, w) r = Relu(m) y = Add(r, b)", (9, 4), {"w": (4, 6), "b": (6,)})
    graph = trace(quantized(case, "static", tmp_path), [{"x": case.x}], RUNTIME)
    assert "Relu" not in [node.op_type for node in graph.nodes]
    assert find_layers(graph)[0].tail == ()


def test_a_fragment_clips_where_the_file_does(tmp_path):
    case = LAYERS["matmul"]
    graph = trace(quantized(case, "static", tmp_path), [{"x": case.x}], RUNTIME)
    (layer,) = find_layers(graph)
    old = read_weights(graph, layer)
    new = Weights(old.weight * 8, old.bias)
    edit = Edit(graph)
    write_weights(edit, layer, new)
    part = graph.part(["x"], ["y"], fragments(graph, layer, new))
    assert_close(run(part.proto, case.x), run(edit.finish().proto, case.x), ROUNDING)
