"""How each operator stores its weight, against the one order used elsewhere: [out, *kernel, in / groups]."""

import numpy as np
from onnx import NodeProto

from pfa_onnx.graph.macs import RECURRENT
from pfa_onnx.graph.nodes import attribute

MATMULS = ("MatMul", "FusedMatMul")
BIAS_INDEX = {"Conv": 2, "ConvTranspose": 2, "Gemm": 2, **dict.fromkeys(RECURRENT, 3)}


def weight_axes(node: NodeProto, weight_index: int) -> tuple[int, int]:
    """The axes of the stored weight that run over outputs and over inputs."""
    if node.op_type in RECURRENT:
        return 1, 2
    if node.op_type in ("Conv", "ConvInteger") or weight_index == 0 or attribute(node, "transB", 0):
        return 0, 1
    return 1, 0


def from_stored(node: NodeProto, weight_index: int, stored: np.ndarray) -> np.ndarray:
    """A view wherever one is possible."""
    if node.op_type in RECURRENT:
        return stored.reshape(-1, stored.shape[-1])
    if node.op_type == "ConvTranspose":
        return np.moveaxis(_transpose_kernel(stored, attribute(node, "group", 1)), 1, -1)
    return np.moveaxis(stored, weight_axes(node, weight_index)[1], -1)


def to_stored(node: NodeProto, weight_index: int, weight: np.ndarray) -> np.ndarray:
    if node.op_type in RECURRENT:
        return weight.reshape(directions(node), -1, weight.shape[-1])
    if node.op_type == "ConvTranspose":
        return _transpose_kernel(np.moveaxis(weight, -1, 1), attribute(node, "group", 1))
    return np.moveaxis(weight, -1, weight_axes(node, weight_index)[1])


def directions(node: NodeProto) -> int:
    return 2 if attribute(node, "direction") == "bidirectional" else 1


def along(vector: np.ndarray, axis: int, rank: int) -> np.ndarray:
    """`vector`, shaped to broadcast along one axis of a tensor."""
    return vector.reshape(-1, *[1] * (rank - axis - 1))


def _transpose_kernel(weight: np.ndarray, groups: int) -> np.ndarray:
    """Swap inputs and outputs within each group, and flip the kernel. It is its own inverse."""
    rows, columns, *kernel = weight.shape
    swapped = weight.reshape(groups, rows // groups, columns, *kernel).swapaxes(1, 2)
    return np.flip(swapped.reshape(groups * columns, rows // groups, *kernel), tuple(range(2, weight.ndim)))
