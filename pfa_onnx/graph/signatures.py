"""The operands and attributes that the channel rules and the layers understand. A node with any other stays as it is.

`tests/graph/test_signatures.py` holds this table to the operators' schemas, so a new opset cannot add to them unseen.
"""

from dataclasses import dataclass

from onnx import NodeProto

from pfa_onnx.graph.nodes import attribute

ANY_NUMBER = 2**31 - 1
MICROSOFT = "com.microsoft."


@dataclass(frozen=True)
class Signature:
    inputs: int  # at most
    outputs: int
    attributes: dict[str, list[str]]  # each with the values that are understood, or none if all are


SIGNATURES: dict[str, Signature] = {}


def operator_of(node: NodeProto) -> str:
    """The operator's name, after its domain unless that is ONNX's own."""
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def unknown_part(node: NodeProto) -> str | None:
    """What a node of a declared operator has beyond its signature."""
    signature = SIGNATURES[operator_of(node)]
    for entry in node.attribute:
        values = signature.attributes.get(entry.name)
        if values is None:
            return f"the attribute {entry.name}"
        if values and str(attribute(node, entry.name)) not in values:
            return f"{entry.name}={attribute(node, entry.name)}"
    if any(node.input[signature.inputs :]):
        return f"more than {signature.inputs} inputs"
    return f"more than {signature.outputs} outputs" if any(node.output[signature.outputs :]) else None


def is_known(node: NodeProto, *operators: str) -> bool:
    """Whether the node is one of these operators, with nothing beyond its signature."""
    return operator_of(node) in operators and unknown_part(node) is None


def _declare(operators: str, inputs: int, attributes: str = "", outputs: int = 1, domain: str = "") -> None:
    """An attribute is `name`, or `name=this|that` where it matters which value it has."""
    parts = (entry.partition("=") for entry in attributes.split())
    signature = Signature(inputs, outputs, {name: values.split("|") if values else [] for name, _, values in parts})
    SIGNATURES.update({domain + name: signature for name in operators.split()})


WINDOW = "auto_pad=|NOTSET|VALID|SAME_UPPER|SAME_LOWER dilations kernel_shape pads strides"
RECURRENCE = (
    "activation_alpha activation_beta activations clip direction=forward|reverse|bidirectional hidden_size layout"
)

# Layers
_declare("Conv", 3, f"{WINDOW} group")
_declare("ConvInteger", 4, f"{WINDOW} group")
_declare("ConvTranspose", 3, f"{WINDOW} group output_padding output_shape")
_declare("Gemm", 3, "alpha beta transA transB")
_declare("MatMul", 2)
_declare("MatMulInteger", 4)
_declare("RNN", 6, RECURRENCE, outputs=2)
_declare("GRU", 6, f"{RECURRENCE} linear_before_reset", outputs=2)
_declare("LSTM", 8, f"{RECURRENCE} input_forget", outputs=3)

# Each entry alone
_declare("Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Cos Cosh Erf Exp Expm1 Floor HardSwish Identity", 1)
_declare("IsNaN Log Log1p Mish Neg Not Reciprocal Relu Round Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh", 1)
_declare("Add And BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual Mul Or", 2)
_declare("Pow PRelu Sub Xor", 2)
_declare("Max Mean Min Sum", ANY_NUMBER)
_declare("Where", 3)
_declare("Celu Elu LeakyRelu Swish ThresholdedRelu", 1, "alpha")
_declare("HardSigmoid", 1, "alpha beta")
_declare("Selu", 1, "alpha gamma")
_declare("Gelu", 1, "approximate")
_declare("Shrink", 1, "bias lambd")
_declare("IsInf", 1, "detect_negative detect_positive")
_declare("Clip", 3, "max min")
_declare("Mod", 2, "fmod")
_declare("BitShift", 2, "direction")
_declare("Cast", 1, "round_mode saturate to")
_declare("CastLike", 2, "round_mode saturate")
_declare("Dropout", 3, "ratio seed", outputs=2)
_declare("BatchNormalization", 5, "epsilon momentum spatial=1 training_mode=0")
_declare("QuantizeLinear", 3, "axis block_size output_dtype precision saturate")
_declare("DequantizeLinear", 3, "axis block_size output_dtype")
_declare("DynamicQuantizeLinear", 1, outputs=3)

# Moving data
_declare("Transpose", 1, "perm")
_declare("Reshape", 2, "allowzero")
_declare("Flatten", 1, "axis")
_declare("Squeeze Unsqueeze", 2, "axes")
_declare("Expand Tile", 2)
_declare("Shape", 1, "end start")
_declare("ConstantOfShape", 1, "value")
_declare("Concat", ANY_NUMBER, "axis")
_declare("Split", 2, "axis num_outputs split", outputs=ANY_NUMBER)
_declare("Slice", 5, "axes ends starts")
_declare("Gather", 2, "axis")
_declare("Pad", 4, "mode pads value")
_declare("DepthToSpace SpaceToDepth", 1, "blocksize mode=DCR|CRD")

# On positions
_declare("AveragePool", 1, f"{WINDOW} ceil_mode count_include_pad")
_declare("MaxPool", 1, f"{WINDOW} ceil_mode storage_order", outputs=2)
_declare("LpPool", 1, f"{WINDOW} ceil_mode p")
_declare("GlobalAveragePool GlobalMaxPool", 1)
_declare("GlobalLpPool", 1, "p")
_declare("GridSample", 2, "align_corners mode padding_mode")
_declare("RoiAlign", 3, "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale")
_declare("Upsample", 2, "mode scales")
_declare(
    "Resize",
    4,
    "antialias axes cubic_coeff_a exclude_outside extrapolation_value keep_aspect_ratio_policy mode nearest_mode "
    "coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|asymmetric"
    "|tf_half_pixel_for_nn|tf_crop_and_resize",
)

# Along some axes
_declare("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare", 2, "axes keepdims noop_with_empty_axes")
_declare("ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum", 2, "axes keepdims noop_with_empty_axes")
_declare("ArgMax ArgMin", 1, "axis keepdims select_last_index")
_declare("Softmax LogSoftmax Hardmax", 1, "axis")
_declare("LpNormalization", 1, "axis p")
_declare("CumSum", 2, "exclusive reverse")
_declare("LayerNormalization", 3, "axis epsilon stash_type", outputs=3)
_declare("RMSNormalization", 2, "axis epsilon stash_type")
_declare("InstanceNormalization", 3, "epsilon")
_declare("GroupNormalization", 3, "epsilon num_groups stash_type")

# Attention
_declare("Einsum", ANY_NUMBER, "equation")
_declare("RotaryEmbedding", 4, "interleaved num_heads rotary_embedding_dim")
_declare(
    "Attention",
    7,
    "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale softcap "
    "softmax_precision",
    outputs=4,
)

# What onnxruntime's optimisers write
HEADS = "mask_filter_value num_heads scale unidirectional"
PLAIN_HEADS = f"{HEADS} do_rotary=0 past_present_share_buffer=0"
FUSED_CONV = "activation=Relu|LeakyRelu|Tanh|Sigmoid|HardSigmoid|HardSwish|Clip activation_params"
FUSED_GEMM = (
    "activation=Relu|LeakyRelu|Tanh|Sigmoid|HardSigmoid|Elu|Selu|Softplus|Softsign|ThresholdedRelu "
    "activation_alpha activation_beta activation_gamma"
)
_declare("SimplifiedLayerNormalization", 2, "axis epsilon stash_type", outputs=2)
_declare("FusedConv", 4, f"{WINDOW} group {FUSED_CONV}", domain=MICROSOFT)
_declare("FusedGemm", 3, f"alpha beta transA transB {FUSED_GEMM}", domain=MICROSOFT)
_declare("FusedMatMul", 2, "alpha transA transB transBatchA transBatchB", domain=MICROSOFT)
_declare("DynamicQuantizeMatMul", 5, domain=MICROSOFT)
_declare("MatMulIntegerToFloat", 7, domain=MICROSOFT)
_declare("QuantizeLinear DequantizeLinear", 3, "axis", domain=MICROSOFT)
_declare("Gelu", 1, domain=MICROSOFT)
_declare("QuickGelu", 1, "alpha", domain=MICROSOFT)
_declare("BiasGelu FastGelu", 2, domain=MICROSOFT)
_declare("SkipLayerNormalization", 5, "epsilon", outputs=4, domain=MICROSOFT)
_declare("SkipSimplifiedLayerNormalization", 4, "epsilon", outputs=4, domain=MICROSOFT)
_declare("Attention", 7, f"{PLAIN_HEADS} qkv_hidden_sizes rotary_embedding_dim=0", outputs=2, domain=MICROSOFT)
_declare("QAttention", 9, PLAIN_HEADS, outputs=2, domain=MICROSOFT)
_declare("MultiHeadAttention", 10, HEADS, outputs=4, domain=MICROSOFT)
_declare("RotaryEmbedding", 4, "interleaved is_packed_batching num_heads rotary_embedding_dim scale", domain=MICROSOFT)
