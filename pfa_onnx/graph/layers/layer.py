"""What the rest of the program knows of a layer."""

from dataclasses import dataclass
from math import prod

import numpy as np
from onnx import NodeProto

from pfa_onnx.graph.layers.layout import MATMULS
from pfa_onnx.graph.layers.window import Slide, gather, positions, windows
from pfa_onnx.graph.nodes import operand

Operand = tuple[NodeProto, int]


@dataclass(frozen=True)
class Weights:
    """A layer's map, such that per group `patches @ weight.reshape(out, -1).T + bias` gives its output rows.

    The arrays may be views of the model's own constants: copy before changing them.
    """

    weight: np.ndarray  # float32 [out_channels, *kernel, in_channels / groups]
    bias: np.ndarray  # float32 [out_channels]
    # [rank, *kernel, in] and [out, *kernel, rank], whose product is `weight`. Along each axis one kernel is 1.
    factors: tuple[np.ndarray, np.ndarray] | None = None

    @classmethod
    def of_factors(cls, layer: Layer, first: np.ndarray, second: np.ndarray, bias: np.ndarray) -> Weights:
        """From factors in any shape, of which the first has the kernel's first axis and the second the others."""
        rank, head, rest = len(first), layer.kernel[:1], layer.kernel[1:]
        product = second.reshape(-1, rank) @ first.reshape(rank, -1)
        weight = product.reshape(layer.out_channels, prod(rest), prod(head), -1).swapaxes(1, 2)
        first = first.reshape(rank, *head, *[1] * len(rest), -1)
        second = second.reshape(layer.out_channels, *[1] * len(head), *rest, rank)
        return cls(weight.reshape(layer.out_channels, *layer.kernel, -1), bias, (first, second))


@dataclass(frozen=True, eq=False, repr=False)
class Layer:
    """The affine map from `input` to `output`, with bias, BatchNorm, scales and quantisation folded in."""

    name: str
    node: NodeProto
    nodes: tuple[NodeProto, ...]  # all that it covers; layers with one input share a DynamicQuantizeLinear
    tail: tuple[NodeProto, ...]  # the per-channel scales and shifts that follow the product
    input: str
    output: str | None  # None for a recurrent layer, whose map ends inside the operator
    in_channels: int
    out_channels: int
    groups: int
    input_axis: int
    output_axis: int
    slides: tuple[Slide, ...]  # one for each spatial axis
    weight_index: int
    weight_scale: Operand | None  # of an integer operator, which takes its weight without DequantizeLinear
    bias_operand: Operand | None  # where a new bias goes
    quantized: bool
    skip: str | None  # what `output` is added to, if that is its only use

    def __repr__(self) -> str:
        return f"Layer({self.name!r}, {self.node.op_type} {self.in_channels} -> {self.out_channels})"

    @property
    def kernel(self) -> tuple[int, ...]:
        return tuple(slide.kernel for slide in self.slides)

    @property
    def patch_width(self) -> int:
        return prod(self.kernel) * self.in_channels

    @property
    def depthwise(self) -> bool:
        return self.groups > 1 and self.groups == self.in_channels

    @property
    def has_bias(self) -> bool:
        """Whether a bias can be written."""
        return self.bias_operand is not None

    @property
    def adds_bias(self) -> bool:
        """Whether writing a bias gives the model new parameters."""
        return self.bias_operand is not None and not operand(*self.bias_operand)

    @property
    def factorizable(self) -> bool:
        return self.node.op_type in ("Conv", "Gemm", *MATMULS) and self.groups == 1 and not self.quantized

    def grid(self, x: np.ndarray) -> tuple[int, ...]:
        """The shape of the output positions over the whole batch, for the input `x`. Rows count through it."""
        return positions(self.slides, x.shape) if self.slides else (x.size // self.in_channels,)

    def row_count(self, x: np.ndarray) -> int:
        return prod(self.grid(x))

    def patches(self, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """A new float32 array of the inputs behind each of `rows`, by group, then kernel position, then channel."""
        if not self.slides:
            return _rows(x, self.input_axis, rows)
        taps = prod(self.kernel)
        by_group = windows(self.slides, x, rows).reshape(len(rows), taps, self.groups, self.in_channels // self.groups)
        return by_group.swapaxes(1, 2).reshape(len(rows), taps * self.in_channels)

    def rows_of(self, y: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """A new float32 array [len(rows), out_channels], from an array shaped like `output`."""
        return _rows(y, self.output_axis, rows)


def _rows(array: np.ndarray, axis: int, rows: np.ndarray) -> np.ndarray:
    maps = array.reshape(prod(array.shape[:axis]), array.shape[axis], prod(array.shape[axis + 1 :]))
    if maps.shape[2] == 1:
        return maps[:, :, 0].take(rows, axis=0).astype(np.float32, copy=False)
    return gather(maps, rows)
