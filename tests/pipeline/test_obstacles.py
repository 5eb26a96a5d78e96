"""A file whose work cannot be cut or counted gets advice that fits it."""

import numpy as np
import pytest

from pfa_onnx import CannotMeet, prune
from pfa_onnx.graph import charges
from pfa_onnx.pipeline.obstacles import uncounted_work
from tests.support import parse, traced

HEADER = '<ir_version: 10, opset_import: ["" : 19, "com.microsoft" : 1]>'
QOPERATOR = parse(
    f"""{HEADER} g (float[N, 4, 3, 3] x) => (float[N, 6, 3, 3] y) {{
        q = QuantizeLinear(x, s, z)  c = QLinearConv(q, s, z, w, s, z, s, z)  y = DequantizeLinear(c, s, z) }}""",
    {"s": np.float32(0.1), "z": np.uint8(128), "w": np.arange(116, 140, dtype=np.uint8).reshape(6, 4, 1, 1)},
)
FOUR_BITS = parse(
    f"""{HEADER} g (float[N, 32] x) => (float[N, 6] y) {{
        y = com.microsoft.MatMulNBits<K = 32, N = 6, bits = 4, block_size = 32>(x, w, s) }}""",
    {"w": np.arange(96, dtype=np.uint8).reshape(6, 1, 16), "s": np.ones(6, np.float32)},
)


@pytest.mark.parametrize(("model", "found"), [(QOPERATOR, "1 QLinearConv node"), (FOUR_BITS, "MatMulNBits.*4-bit")])
def test_a_quantised_file_is_told_to_prune_the_float_model(model, found):
    samples = np.random.default_rng(0).standard_normal((64, *model.inputs[0].shape[1:]), np.float32)
    with pytest.raises(CannotMeet, match=f"100% of the MACs.*{found}.*Prune the float model"):
        prune(model.proto, samples, macs=0.7, threads=1)


def test_packed_weights_count_by_their_entries():
    found = charges(traced(FOUR_BITS), 2)
    assert sum(each.params for each in found) == sum(each.macs for each in found) == 32 * 6


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y = com.microsoft.QuickGelu(x)", None),
        ("y = com.microsoft.CDist(x, w)", "1 CDist node ('y')"),
        (
            "y = Scan<num_scan_inputs = 1, body = b (float[4] r) => (float[4] p) { p = MatMul(r, w) }>(x)",
            "1 Scan node",
        ),
    ],
)
def test_heavy_nodes_without_a_count_are_named(body, words):
    model = parse(f"{HEADER} g (float[N, 4] x) => (float[N, 4] y) {{ {body} }}", {"w": (4, 4)})
    said = uncounted_work(traced(model))
    assert words in said if words else said is None
