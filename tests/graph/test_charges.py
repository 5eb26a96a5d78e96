"""Costs, against counts from first principles and against the model that a cut really makes."""

import numpy as np
import pytest

from pfa_onnx.graph import charges
from tests.support import parse, traced

LEVELS = np.ones((6, 4, 3, 3), np.uint8)


@pytest.mark.parametrize(
    ("shape", "body", "weights", "macs"),
    [
        ("4, 8, 8", "y = Conv(x, w)", {"w": (6, 4, 3, 3)}, 6 * 6 * 6 * 4 * 9),
        ("4, 8, 8", "y = Conv<group = 2>(x, w)", {"w": (6, 2, 3, 3)}, 6 * 6 * 6 * 2 * 9),
        ("4, 8, 8", "y = ConvTranspose<strides = [2, 2]>(x, w)", {"w": (4, 6, 2, 2)}, 8 * 8 * 4 * 6 * 4),
        ("4, 8, 8", "q = Cast<to = 2>(x)  c = ConvInteger(q, w)  y = Cast<to = 1>(c)", {"w": LEVELS}, 36 * 216),
        ("4", "y = Gemm<transB = 1>(x, w)", {"w": (6, 4)}, 24),
        ("4", "t = Transpose(x)  y = Gemm<transA = 1>(t, w)", {"w": (4, 6)}, 24),
        ("5, 4", "y = MatMul(w, x)", {"w": (6, 5)}, 6 * 5 * 4),
        ("5, 4", "y = MatMul(x, w)", {"w": (4,)}, 5 * 4),
        ("5, 4", "t = Transpose<perm = [0, 2, 1]>(x)  y = MatMul(x, t)", {}, 5 * 5 * 4),
        ("5, 4", 'y = Einsum<equation = "...i,ij->...j">(x, w)', {"w": (4, 6)}, 5 * 4 * 6),
        ("3, 5, 4", "y = Attention(x, x, x)", {}, 3 * 2 * 5 * 5 * 4),
        ("5, 4", "y = LSTM<hidden_size = 3>(x, w, r)", {"w": (1, 12, 4), "r": (1, 12, 3)}, 5 * 12 * (4 + 3)),
        ("5, 4", "y = GRU<hidden_size = 3>(x, w, r)", {"w": (1, 9, 4), "r": (1, 9, 3)}, 5 * 9 * (4 + 3)),
    ],
)
def test_totals(shape, body, weights, macs):
    model = parse(f"g (float[N, {shape}] x) => (float[] y) {{ {body} }}", weights, opset=23, ir_version=11)
    found = charges(traced(model), 2)
    assert sum(charge.macs for charge in found) == macs
    assert sum(charge.params for charge in found) == sum(np.prod(t.dims) for t in model.proto.graph.initializer)
    assert sum(charge.bytes for charge in found) == model.size


def block(width):
    vectors = {name: np.ones(width, np.float32) for name in ("bias", "gain", "shift", "mean", "variance")}
    weights = {"u": (width, 3, 3, 3), "v": (width, 1, 3, 3), "slope": (width, 1, 1), "w": (5, width, 1, 1)}
    return parse(
        f"""g (float[N, 3, 9, 9] x) => (float[N, 5, 5, 5] y) {{
            a = Conv(x, u, bias)  b = BatchNormalization(a, gain, shift, mean, variance)
            c = Conv<group = {width}>(b, v)  d = PRelu(c, slope)  y = Conv(d, w) }}""",
        weights | vectors,
    )


@pytest.mark.parametrize("cost", ["macs", "params", "bytes"])
def test_proportions_foretell_a_narrower_model(cost):
    shares = {(name, 1): 0.5 for name in "abcd"}
    wide, narrow = (charges(traced(block(width)), 2) for width in (96, 48))
    foretold = sum(getattr(charge, cost) * np.prod([shares.get(axis, 1) for axis in charge.axes]) for charge in wide)
    assert 0 <= foretold - sum(getattr(charge, cost) for charge in narrow) <= (8 if cost == "bytes" else 0)
