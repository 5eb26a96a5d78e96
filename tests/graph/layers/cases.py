"""Small models with one layer each, in every spelling that exporters use."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import numpy_helper

from pfa_onnx.graph import Edit, Graph, Layer, Model, find_layers, trace
from tests.support import RUNTIME

TYPE_NAMES = {np.float16: "float16", np.float32: "float", np.float64: "double"}


@dataclass(frozen=True)
class Case:
    """`body` computes y from x. A constant is an array, or the shape of a random one."""

    body: str
    shape: tuple[int, ...]
    constants: Mapping[str, tuple[int, ...] | np.ndarray] = field(default_factory=dict)
    opset: int = 17
    dtype: type = np.float32

    @property
    def x(self) -> np.ndarray:
        return np.random.default_rng(1).normal(size=self.shape).astype(self.dtype)

    def proto(self) -> onnx.ModelProto:
        kind = TYPE_NAMES[self.dtype]
        proto = onnx.parser.parse_model(
            f'<ir_version: 8, opset_import: ["": {self.opset}]>'
            f"case ({kind}{list(self.shape)} x) => ({kind}[] y) {{ {self.body} }}"
        )
        rng = np.random.default_rng(0)
        for name, value in self.constants.items():
            array = np.asarray(rng.normal(size=value), self.dtype) if isinstance(value, tuple) else value
            proto.graph.initializer.append(numpy_helper.from_array(array, name))
        proto.graph.output[0].type.tensor_type.shape.dim.extend(
            [onnx.TensorShapeProto.Dimension()] * run(proto, self.x).ndim
        )
        return proto

    def layer(self) -> tuple[Graph, Layer]:
        graph = trace(Model(self.proto()), [{"x": self.x}], RUNTIME)
        (layer,) = find_layers(graph)
        return graph, layer


def run(proto: onnx.ModelProto, x: np.ndarray, *, optimize: bool = False) -> np.ndarray:
    return RUNTIME.open(proto, optimize=optimize)({"x": x})["y"]


def run_checked(model: Model, x: np.ndarray) -> np.ndarray:
    onnx.checker.check_model(model.proto, full_check=True)
    return run(model.proto, x)


def finish_cut(edit: Edit) -> Model:
    """Cutting the only layer changes the model's own input and output."""
    model = edit.finish()
    for value in (*model.proto.graph.input, *model.proto.graph.output):
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    return model


def predict(layer: Layer, weight: np.ndarray, bias: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Every output row, in numpy."""
    count = layer.row_count(x)
    patches = layer.patches(x, np.arange(count)).reshape(count, layer.groups, -1)
    filters = weight.reshape(layer.groups, layer.out_channels // layer.groups, -1)
    return np.einsum("rgi,goi->rgo", patches, filters).reshape(count, -1) + bias


def as_rows(layer: Layer, y: np.ndarray) -> np.ndarray:
    return np.moveaxis(y, layer.output_axis, -1).reshape(-1, y.shape[layer.output_axis])


def assert_close(actual: np.ndarray, expected: np.ndarray, tolerance: float = 1e-5) -> None:
    if actual.dtype == np.float16:
        tolerance = 5e-3
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def conv(attributes: str, weight: tuple[int, ...], shape: tuple[int, ...] = (2, 4, 7, 8)) -> Case:
    return Case(f"y = Conv<{attributes}>(x, w, b)", shape, {"w": weight, "b": weight[:1]})


def transposed(attributes: str, weight: tuple[int, ...] = (4, 6, 3, 2)) -> Case:
    return Case(f"y = ConvTranspose<{attributes}>(x, w)", (2, 4, 4, 5)[: len(weight)], {"w": weight})


def after_conv(body: str, **constants: tuple[int, ...] | np.ndarray) -> Case:
    return Case(f"c = Conv(x, w) {body}", (2, 4, 5, 6), {"w": (6, 4, 3, 3), **constants})


NORM = {"scale": (6,), "shift": (6,), "mean": (6,), "var": np.linspace(0.1, 2, 6, dtype=np.float32)}
BATCH_NORM = "BatchNormalization<epsilon=0.01>(c, scale, shift, mean, var)"
FAINT = np.array([1, 0, -2, 1e-30, 0.5, 0], np.float32)

CASES = {
    "conv": conv("pads=[1,1,1,1]", (6, 4, 3, 3)),
    "conv 1d": conv("strides=[2], dilations=[3], pads=[4,1]", (6, 4, 3), (2, 4, 15)),
    "conv 3d": conv("strides=[1,2,1], pads=[1,0,1,0,1,1]", (6, 4, 2, 3, 3), (2, 4, 4, 5, 4)),
    "conv uneven": conv("strides=[2,3], dilations=[2,1], pads=[0,2,1,0], kernel_shape=[3,2]", (6, 4, 3, 2)),
    "conv pointwise": conv("strides=[2,2], pads=[1,0,0,1]", (6, 4, 1, 1)),
    "conv same upper": conv('auto_pad="SAME_UPPER", strides=[2,2]', (6, 4, 2, 3)),
    "conv same lower": conv('auto_pad="SAME_LOWER", strides=[2,2]', (6, 4, 2, 3)),
    "conv same, stride past the kernel": conv('auto_pad="SAME_UPPER", strides=[7,4]', (6, 4, 1, 1)),
    "conv valid": conv('auto_pad="VALID", strides=[1,2]', (6, 4, 3, 3)),
    "conv of one channel": conv("group=1", (6, 1, 3, 3), (2, 1, 5, 5)),
    "conv on one pixel": conv("group=1", (6, 4, 1, 1), (3, 4, 1, 1)),
    "grouped": conv("group=2, pads=[1,1,1,1]", (6, 2, 3, 3)),
    "depthwise": conv("group=4, strides=[2,2]", (4, 1, 3, 3)),
    "depthwise with multiplier": conv("group=4", (8, 1, 3, 3)),
    "transposed": transposed("strides=[2,3], pads=[1,0,0,1], output_padding=[1,2]"),
    "transposed 1d": transposed("strides=[4], pads=[2,2]", (4, 6, 8)),
    "transposed grouped": transposed("group=2, strides=[2,2], dilations=[2,1]", (4, 3, 3, 2)),
    "transposed same upper": transposed('auto_pad="SAME_UPPER", strides=[2,2]'),
    "transposed same lower": transposed('auto_pad="SAME_LOWER", strides=[2,2]'),
    "transposed to a shape": transposed("strides=[2,2], output_shape=[8,9]"),
    "batch norm": after_conv(f"y = {BATCH_NORM}", **NORM),
    "batch norm with zero gains": after_conv(f"y = {BATCH_NORM}", **{**NORM, "scale": FAINT}),
    "batch norm, scale, shift": after_conv(
        f"n = {BATCH_NORM} m = Mul(n, g) y = Add(s, m)", **NORM, g=(6, 1, 1), s=(1, 6, 1, 1)
    ),
    "bias behind reshape": after_conv("r = Reshape(b, to) y = Add(c, r)", b=(6,), to=np.array([1, -1, 1, 1])),
    "scalar scale and shift": after_conv("m = Mul(g, c) a = Add(m, s) y = Identity(a)", g=(1,), s=()),
    "zero gains last": after_conv("a = Add(c, s) y = Mul(a, g)", s=(6, 1, 1), g=FAINT.reshape(6, 1, 1)),
    "subtract and divide": after_conv("a = Sub(c, s) y = Div(a, g)", s=(6, 1, 1), g=(6, 1, 1)),
    "subtract from": after_conv("y = Sub(s, c)", s=(6, 1, 1)),
    "gemm": Case("y = Gemm<transB=1>(x, w, b)", (5, 4), {"w": (6, 4), "b": (6,)}),
    "gemm opset 7": Case("y = Gemm(x, w, b)", (5, 4), {"w": (4, 6), "b": (1, 6)}, opset=7),
    "gemm scaled": Case("y = Gemm<transA=1, alpha=0.5, beta=-2.0>(x, w, b)", (4, 5), {"w": (4, 6), "b": (6,)}),
    "gemm without bias": Case("y = Gemm<beta=3.0>(x, w)", (5, 4), {"w": (4, 6)}),
    "gemm with scalar bias": Case("y = Gemm(x, w, b)", (5, 4), {"w": (4, 6), "b": ()}),
    "gemm with ignored bias": Case("y = Gemm<beta=0.0>(x, w, b)", (5, 4), {"w": (4, 6), "b": (6,)}),
    "gemm, batch norm": Case(f"c = Gemm(x, w, b) y = {BATCH_NORM}", (5, 4), {"w": (4, 6), "b": (6,), **NORM}),
    "matmul": Case("y = MatMul(x, w)", (2, 3, 4), {"w": (4, 6)}),
    "matmul, bias": Case("m = MatMul(x, w) y = Add(b, m)", (2, 3, 4), {"w": (4, 6), "b": (6,)}, opset=7),
    "matmul of a vector": Case("m = MatMul(x, w) y = Add(m, b)", (4,), {"w": (4, 6), "b": (6,)}),
    "matmul behind transpose": Case("t = Transpose(w) y = MatMul(x, t)", (5, 4), {"w": (6, 4)}),
    "matmul from the left": Case("m = MatMul(w, x) y = Add(m, b)", (2, 4, 3), {"w": (6, 4), "b": (6, 1)}),
    "half": Case("y = Conv(x, w)", (2, 4, 5, 5), {"w": (6, 4, 3, 3)}, dtype=np.float16),
    "double": Case("m = MatMul(x, w) y = Add(m, b)", (5, 4), {"w": (4, 6), "b": (6,)}, dtype=np.float64),
}
