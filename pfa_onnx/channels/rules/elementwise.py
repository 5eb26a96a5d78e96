"""Operators that treat every entry alone: the labels that meet go together."""

from onnx import NodeProto

from pfa_onnx.channels.flow import Flow, Mark, has_input
from pfa_onnx.channels.labels import Labels, conform
from pfa_onnx.channels.rules.registry import EVERY_INPUT, register
from pfa_onnx.graph import attribute

BROADCASTING = frozenset(
    """
    Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast Ceil Celu
    Clip Cos Cosh Div Elu Equal Erf Exp Expm1 Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish Identity IsInf
    IsNaN LeakyRelu Less LessOrEqual Log Log1p Max Mean Min Mish Mod Mul Neg Not Or Pow PRelu Reciprocal Relu Round
    Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu Where Xor
    com.microsoft.BiasGelu com.microsoft.FastGelu com.microsoft.Gelu com.microsoft.QuickGelu
    """.split()  # noqa: SIM905
)
ADDING = ("Add", "Sub", "Sum", "Mean")


@register(*BROADCASTING, inputs=EVERY_INPUT)
def broadcasting(flow: Flow, node: NodeProto) -> None:
    rank = flow.rank(node.output[0])
    labelled = [with_rank(flow.labels[name], rank) for name in node.input if name in flow.labels]
    result = flow.union(labelled)
    flow.give(node, result)
    for index, name in enumerate(node.input):
        if name not in flow.labels:
            flow.line_up(node, index, result)
    if node.op_type in ADDING:
        for labels in labelled:
            own, merged = conform([labels, result])
            flow.mark(Mark.RESIDUAL, own[own != merged])


def with_rank(labels: Labels, rank: int) -> Labels:
    return labels if labels.ndim == rank else labels.reshape((1,) * (rank - labels.ndim) + labels.shape)


@register("CastLike", inputs=(0, 1))
@register("DynamicQuantizeLinear")
def first_input(flow: Flow, node: NodeProto) -> None:
    flow.give(node, flow.labels.get(node.input[0]))


@register("Dropout")
def dropout(flow: Flow, node: NodeProto) -> None:
    for index, name in enumerate(node.output):
        if name:
            flow.give(node, flow.labels[node.input[0]], index)


@register("BatchNormalization")
def batch_normalization(flow: Flow, node: NodeProto) -> None:
    labels = flow.labels[node.input[0]]
    flow.give(node, labels)
    for index in range(1, 5):
        flow.line_up(node, index, labels, {1: 0})


@register("QuantizeLinear", "DequantizeLinear", "com.microsoft.QuantizeLinear", "com.microsoft.DequantizeLinear")
def quantization(flow: Flow, node: NodeProto) -> None:
    labels = flow.labels[node.input[0]]
    if attribute(node, "block_size", 0):
        flow.pin(node, labels, "quantises them in blocks")
        return
    flow.give(node, labels)
    for index in (1, 2):
        if has_input(node, index) and flow.rank(node.input[index]):
            flow.line_up(node, index, labels, {attribute(node, "axis", 1) % labels.ndim: 0})
