"""Read a draft's constants, through the operators that unpack them."""

import numpy as np
from onnx import NodeProto, helper

from pfa_onnx.graph.draft import Draft
from pfa_onnx.graph.nodes import attribute, operand
from pfa_onnx.graph.quantization import Grid
from pfa_onnx.graph.signatures import MICROSOFT, is_known
from pfa_onnx.graph.storage import is_float
from pfa_onnx.graph.values import Value

DEQUANTIZE, QUANTIZE = "DequantizeLinear", "QuantizeLinear"
PACKING = {DEQUANTIZE, QUANTIZE, MICROSOFT + DEQUANTIZE, MICROSOFT + QUANTIZE, "Cast", "Transpose", "Identity"}
LONGEST_PACKING = 8
BIASED = {"Conv", "ConvTranspose", "Gemm"}


def dtype_in(draft: Draft, name: str) -> np.dtype | None:
    known = draft.values.get(name) or draft.graph.tensors.get(draft.origin.get(name, name))
    return known.dtype if known else None


def is_packed(draft: Draft, name: str) -> bool:
    """Whether a constant is kept quantised or in another float type. Any other computed one is stored once edited."""
    packed = False
    for _ in range(LONGEST_PACKING):
        source = draft.source(name)
        if source is None or not is_known(source, *PACKING) or name in draft.graph.flat.links:
            return packed
        if source.op_type == "Cast":
            types = [dtype_in(draft, source.input[0]), dtype_in(draft, name)]
            if not all(dtype is not None and is_float(dtype) for dtype in types):
                return packed
        packed |= source.op_type not in ("Transpose", "Identity")
        name = source.input[0]
    return False


def permutation(node: NodeProto, rank: int) -> list[int]:
    """Which axis of its operand each axis of a packing node's output is."""
    return attribute(node, "perm", list(range(rank))[::-1]) if node.op_type == "Transpose" else list(range(rank))


def value_of(draft: Draft, name: str) -> Value:
    if name in draft.values:
        return draft.values[name]
    source, graph = draft.source(name), draft.graph
    if source is None or not is_packed(draft, name):
        return Value(graph.tensors[name].shape, graph.tensors[name].dtype, lambda: graph.constant(name))
    inner = value_of(draft, source.input[0])
    if source.op_type == DEQUANTIZE:
        grid = grid_of(draft, source)
        return Value(inner.shape, grid.scale.dtype, lambda: grid.dequantize(inner.read()))
    if source.op_type == QUANTIZE:
        grid = grid_of(draft, source)
        return Value(inner.shape, grid.zero.dtype, lambda: grid.quantize(inner.read()))
    order = permutation(source, len(inner.shape))
    dtype = helper.tensor_dtype_to_np_dtype(attribute(source, "to")) if source.op_type == "Cast" else inner.dtype
    shape = tuple(inner.shape[axis] for axis in order)
    return Value(shape, dtype, lambda: inner.read().transpose(order).astype(dtype, copy=False))


def grid_of(draft: Draft, node: NodeProto) -> Grid:
    """The grid of a QuantizeLinear or DequantizeLinear."""
    scale = value_of(draft, node.input[1]).read()
    if operand(node, 2):
        zero = value_of(draft, node.input[2]).read().reshape(scale.shape)
    else:
        zero = np.zeros(scale.shape, dtype_in(draft, node.output[0] if node.op_type == QUANTIZE else node.input[0]))
    return Grid(scale, zero, attribute(node, "axis", 1), attribute(node, "block_size", 0))


def bias_grid(draft: Draft, layer: NodeProto, old: Grid, bias: np.ndarray) -> Grid:
    """Integer kernels take a bias in steps of the input's scale times the weight's, whatever the file says."""
    scale = old.scale if old.scale.size in (1, bias.size) else old.scale.min().repeat(bias.size)
    makers = [draft.source(name) or draft.graph.producer.get(name) for name in layer.input[:2]]
    scales = [draft.current(maker).input[1] for maker in makers if maker and maker.op_type == DEQUANTIZE]
    if layer.op_type in BIASED and len(scales) == 2 and all(map(draft.is_constant, scales)):
        of_input, of_weight = (value_of(draft, name).read() for name in scales)
        if of_input.size == 1 and of_weight.size in (1, bias.size):
            scale = of_weight.reshape(-1) * of_input.reshape(())
            scale = scale.reshape(old.scale.shape) if scale.size == old.scale.size else scale
    return Grid(scale, np.zeros(scale.shape, np.int32), -1, 0)
