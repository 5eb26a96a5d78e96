"""Each operator's torch function gives what onnxruntime gives."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

from pfa_onnx.runtime import Runtime

pytest.importorskip("torch")
from pfa_onnx.finetune.operators import bind, to_torch
from pfa_onnx.finetune.operators.registry import OPERATORS

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


def case(operator, *operands, opset=17, outputs=1, **attributes):
    node = helper.make_node(
        operator,
        ["" if operand is None else f"x{index}" for index, operand in enumerate(operands)],
        [f"y{index}" for index in range(outputs)],
        **attributes,
    )
    return pytest.param(node, [None if x is None else np.asarray(x) for x in operands], opset, id=operator)


X, Y, MAP, LINE = 3 * normal(2, 3, 4), normal(3, 1), normal(2, 4, 7, 8), normal(2, 4, 9)
FOUR, POSITIVE, WHOLE = [normal(4) for _ in range(3)], np.abs(X) + 0.1, ints(-7, -1, 0, 5, 8)
UNARY = "Abs Ceil Cos Elu Erf Exp Floor HardSigmoid HardSwish Identity IsNaN LeakyRelu Neg Reciprocal Relu Round"
UNARY += " Sigmoid Sign Sin Softplus Tanh Shape Flatten Transpose Softmax LogSoftmax Dropout Clip"
BINARY = "Add Sub Mul Div Sum Max Min Greater GreaterOrEqual Less LessOrEqual PRelu"
REDUCTIONS = ["ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2"]
POOLS = [
    {"kernel_shape": [2, 2], "strides": [2, 2]},
    {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1},
    {"kernel_shape": [3, 2], "pads": [0, 0, 1, 1]},
    {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [0, 0, 1, 1], "ceil_mode": 1},
    {"kernel_shape": [3, 3], "strides": [2, 3], "pads": [1, 0, 2, 1], "ceil_mode": 1},
    {"kernel_shape": [3, 3], "pads": [2, 2, 2, 2]},
    {"kernel_shape": [3, 3], "strides": [2, 2], "auto_pad": "SAME_UPPER"},
]
POSITIONS = ["asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"]
CASES = [
    *(case(operator, X) for operator in UNARY.split()),
    *(case(operator, X, Y) for operator in BINARY.split()),
    *(case(operator, POSITIVE) for operator in ("Log", "Sqrt")),
    *(case(operator, X > 0, Y > 0) for operator in ("And", "Or")),
    *(case(operator, WHOLE, ints(3)) for operator in ("Div", "Mod", "Equal")),
    case("Mod", X, Y, fmod=1),
    case("Not", X > 0),
    case("Where", X > 0, X, Y),
    case("Mish", X, opset=18),
    *(case("Gelu", X, opset=20, approximate=form) for form in ("none", "tanh")),
    case("HardSigmoid", X, alpha=1 / 6, beta=0.4),
    case("Pow", X, np.float32(2)),
    case("Pow", POSITIVE, Y),
    case("Clip", X, np.float32(0), np.float32(2)),
    case("Clip", X, None, np.float32(2)),
    case("Clip", X, opset=10, min=-1.0, max=2.0),
    *(case("Cast", X, to=kind) for kind in (6, 7, 9, 11)),
    case("CastLike", WHOLE, X),
    case("Dropout", X, opset=9, ratio=0.5),
    case("Dropout", X, np.float32(0.5), outputs=2),
    case("QuantizeLinear", X, np.float32(0.02), np.uint8(100)),
    case("QuantizeLinear", X, floats(0.02, 0.1, 1), np.int8([0, 3, -2]), axis=1),
    case("DequantizeLinear", (10 * X).astype(np.int8), floats(0.02, 0.1, 1), np.int8([0, 3, -2]), axis=-2),
    case("MatMul", X, normal(4, 5)),
    case("Gemm", normal(2, 3), normal(4, 3), FOUR[0], transB=1),
    case("Gemm", normal(3, 2), normal(3, 4), normal(1, 4), transA=1, alpha=0.5, beta=2.0),
    case("Gemm", normal(2, 3), normal(3, 4), alpha=0.5),
    case("Einsum", X, normal(4, 5), equation="abc,cd->abd"),
    case("Softmax", X, opset=11),
    case("Softmax", X, axis=1),
    *(case(operator, X, axes=[0, -1]) for operator in REDUCTIONS),
    *(case(operator, X, ints(1), opset=18, keepdims=0) for operator in [*REDUCTIONS, "ReduceSum"]),
    case("ReduceSum", X),
    case("CumSum", X, np.int64(1)),
    case("BatchNormalization", MAP, *FOUR, np.abs(FOUR[0]), epsilon=1e-3),
    case("LayerNormalization", X, *FOUR[:2], epsilon=1e-6),
    case("RMSNormalization", X, FOUR[0], opset=23),
    case("InstanceNormalization", MAP, *FOUR[:2]),
    case("InstanceNormalization", normal(1, 4, 1, 1) / 100, *FOUR[:2], epsilon=1e-3),
    case("GroupNormalization", MAP, *FOUR[:2], opset=21, num_groups=2),
    case("Shape", MAP, start=1, end=-1),
    case("ConstantOfShape", ints(2, 3), value=numpy_helper.from_array(ints(5))),
    case("ConstantOfShape", ints(2, 3)),
    case("Range", np.int64(1), np.int64(8), np.int64(3)),
    case("Reshape", X, ints(0, -1, 2)),
    *(case("Flatten", MAP, axis=axis) for axis in (0, -1)),
    case("Transpose", X, perm=[1, 2, 0]),
    case("Squeeze", Y),
    case("Squeeze", Y[None], ints(-1)),
    case("Unsqueeze", X, ints(-1, 0)),
    case("Unsqueeze", X, opset=11, axes=[1]),
    case("Expand", Y, ints(2, 1, 4)),
    case("Tile", X, ints(1, 2, 3)),
    case("Concat", X, POSITIVE, axis=-2),
    case("Split", X, ints(1, 3), outputs=2, axis=2),
    case("Split", X, opset=11, outputs=2, axis=2, split=[3, 1]),
    case("Split", X, opset=18, outputs=2, axis=1, num_outputs=2),
    case("Slice", MAP, ints(1, -5), ints(2**63 - 1, -1), ints(-1, 2), ints(2, 1)),
    case("Slice", X, ints(-1), ints(-(2**63) + 1), ints(1), ints(-1)),
    case("Slice", X, opset=9, starts=[1, 0], ends=[2, 2]),
    case("Gather", X, np.int64(-1), axis=1),
    case("Gather", X, np.int32([[0, -1], [2, 2]]), axis=-1),
    case("GatherElements", X, ints(0, -1).reshape(1, 1, 2), axis=2),
    case("Trilu", X, np.int64(1), upper=0),
    *(case("DepthToSpace", normal(1, 8, 2, 3), blocksize=2, mode=mode) for mode in ("DCR", "CRD")),
    case("Pad", MAP, ints(0, 2, 0, 1, 0, 1, -1, 0), np.float32(3)),
    case("Pad", MAP, ints(1, 2), None, ints(-1), opset=18),
    case("Pad", X, opset=10, pads=[0, 1, 0, 0, 0, 2], value=1.0),
    *(case("Pad", MAP, ints(0, 0, 1, 2, 0, 0, 2, 1), mode=mode) for mode in ("reflect", "edge")),
    case("Conv", MAP, normal(4, 4, 3, 3), FOUR[0], pads=[1, 1, 1, 1], strides=[2, 1]),
    case("Conv", MAP, normal(6, 2, 3, 1), pads=[0, 1, 2, 0], group=2, dilations=[2, 1]),
    *(
        case("Conv", MAP, normal(4, 1, 2, 3), group=4, strides=[2, 2], auto_pad=mode)
        for mode in ("SAME_UPPER", "SAME_LOWER")
    ),
    case("Conv", LINE, normal(5, 4, 3), auto_pad="VALID"),
    case("Conv", MAP[..., None], normal(5, 4, 3, 3, 1)),
    case(
        "ConvTranspose", MAP, normal(4, 2, 3, 3), FOUR[0], group=2, strides=[2, 2], pads=[1] * 4, output_padding=[1, 0]
    ),
    *(case(operator, MAP, **pool) for operator in ("MaxPool", "AveragePool") for pool in POOLS),
    *(case("AveragePool", MAP, count_include_pad=1, **pool) for pool in POOLS),
    case("MaxPool", LINE, kernel_shape=[2], dilations=[2]),
    *(case(operator, MAP) for operator in ("GlobalAveragePool", "GlobalMaxPool")),
    *(
        case("Resize", MAP, None, *size, mode=mode, coordinate_transformation_mode=positions)
        for size in ([floats(1, 1, 2, 2)], [None, ints(2, 4, 12, 5)])
        for mode in ("nearest", "linear")
        for positions in POSITIONS
    ),
    case("Resize", MAP, None, floats(1, 1, 2, 3), coordinate_transformation_mode="asymmetric", nearest_mode="floor"),
    case("Resize", MAP, floats(1, 1, 2, 2), opset=10, mode="linear"),
    case("Upsample", MAP, floats(1, 1, 2, 2), opset=9),
]


@pytest.mark.parametrize(("node", "operands", "opset"), CASES)
def test_matches_onnxruntime(node, operands, opset):
    feed = {name: operand for name, operand in zip(node.input, operands) if name}
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in feed.items()
    ]
    graph = helper.make_graph([node], "case", inputs, [helper.make_empty_tensor_value_info(y) for y in node.output])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    wanted = Runtime(threads=1).open(model, optimize=False)(feed).values()

    result = bind(node, opset)(*(None if operand is None else to_torch(operand) for operand in operands))

    for found, expected in zip(result if isinstance(result, tuple) else [result], wanted, strict=True):
        strict = node.op_type != "QuantizeLinear"  # its integers stay in floats
        np.testing.assert_allclose(found.numpy(), expected, rtol=1e-4, atol=1e-5, strict=strict)


def test_every_operator_has_a_case():
    assert {case.id for case in CASES} == set(OPERATORS)


def test_an_unknown_attribute_or_domain_is_not_covered():
    assert bind(helper.make_node("Add", ["a", "b"], ["c"], broadcast=1), 6) is None
    assert bind(helper.make_node("Gelu", ["a"], ["b"], domain="com.microsoft"), 17) is None
