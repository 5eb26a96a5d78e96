"""Operators that slide a window over feature maps: convolutions, pools and Resize."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from pfa_onnx.finetune.operators.registry import integers, register, require

Sizes = Sequence[int]


@dataclass(frozen=True)
class Window:
    strides: list[int]
    dilations: list[int]
    before: list[int]
    after: list[int]

    def padded(self, x: Tensor, value: float = 0) -> Tensor:
        sides = [side for pair in zip(self.before[::-1], self.after[::-1]) for side in pair]
        return functional.pad(x, sides, value=value)

    def pools_can_pad(self, kernel: Sizes) -> bool:
        """torch's pools pad both sides alike, and by at most half a kernel."""
        return self.before == self.after and all(2 * side <= width for side, width in zip(self.before, kernel))

    def starting_inside(self, x: Tensor, pooled: Tensor) -> Tensor:
        """Without the windows that `ceil_mode` starts in the padding after `x`, which torch took for data."""
        counts = [math.ceil((size + side) / step) for size, side, step in zip(x.shape[2:], self.before, self.strides)]
        return pooled[..., *map(slice, counts)]


def _window(x: Tensor, kernel: Sizes, strides: Sizes, dilations: Sizes, pads: Sizes, auto_pad: str) -> Window:
    rank = len(kernel)
    strides, dilations, pads = list(strides or [1] * rank), list(dilations or [1] * rank), list(pads or [0, 0] * rank)
    if not auto_pad.startswith("SAME"):
        return Window(strides, dilations, pads[:rank], pads[rank:])
    totals = [
        max(0, (math.ceil(size / stride) - 1) * stride + (width - 1) * dilation + 1 - size)
        for size, width, stride, dilation in zip(x.shape[2:], kernel, strides, dilations)
    ]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return Window(strides, dilations, *((less, more) if auto_pad == "SAME_UPPER" else (more, less)))


@register("Conv")
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel_shape: Sizes = (),
    strides: Sizes = (),
    dilations: Sizes = (),
    pads: Sizes = (),
    auto_pad: str = "NOTSET",
    group: int = 1,
) -> Tensor:
    window = _window(x, weight.shape[2:], strides, dilations, pads, auto_pad)
    x, padding = (x, window.before) if window.before == window.after else (window.padded(x), 0)
    if x.ndim == 4:
        x = x.contiguous(memory_format=torch.channels_last)  # the layout of the fast kernels; what follows keeps it
    return getattr(functional, f"conv{x.ndim - 2}d")(x, weight, bias, window.strides, padding, window.dilations, group)


@register("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    output_padding: Sizes = (),
    group: int = 1,
    auto_pad: str = "NOTSET",
    pads: Sizes = (),
    dilations: Sizes = (),
    strides: Sizes = (),
    kernel_shape: Sizes = (),
) -> Tensor:
    window = _window(x, weight.shape[2:], strides, dilations, pads, auto_pad)
    require(not auto_pad.startswith("SAME") and window.before == window.after)
    function = getattr(functional, f"conv_transpose{x.ndim - 2}d")
    return function(x, weight, bias, window.strides, window.before, output_padding or 0, group, window.dilations)


@register("MaxPool")
def max_pool(
    x: Tensor,
    kernel_shape: Sizes,
    ceil_mode: int = 0,
    storage_order: int = 0,
    strides: Sizes = (),
    pads: Sizes = (),
    dilations: Sizes = (),
    auto_pad: str = "NOTSET",
) -> Tensor:
    window = _window(x, kernel_shape, strides, dilations, pads, auto_pad)
    padded, padding = (x, window.before) if window.pools_can_pad(kernel_shape) else (window.padded(x, -math.inf), 0)
    function = getattr(functional, f"max_pool{x.ndim - 2}d")
    pooled = function(padded, kernel_shape, window.strides, padding, window.dilations, bool(ceil_mode))
    return window.starting_inside(x, pooled)


@register("AveragePool")
def average_pool(
    x: Tensor,
    kernel_shape: Sizes,
    count_include_pad: int = 0,
    ceil_mode: int = 0,
    auto_pad: str = "NOTSET",
    dilations: Sizes = (),
    strides: Sizes = (),
    pads: Sizes = (),
) -> Tensor:
    window = _window(x, kernel_shape, strides, dilations, pads, auto_pad)
    require(max(window.dilations) == 1)

    def pool(values: Tensor, padding: Sizes | int = 0) -> Tensor:
        function = getattr(functional, f"avg_pool{x.ndim - 2}d")
        pooled = function(values, kernel_shape, window.strides, padding, bool(ceil_mode), bool(count_include_pad))
        return window.starting_inside(x, pooled)

    if window.pools_can_pad(kernel_shape):
        return pool(x, window.before)
    mean = pool(window.padded(x))
    return mean if count_include_pad else mean / pool(window.padded(torch.ones_like(x[:1, :1])))


@register("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(list(range(2, x.ndim)), keepdim=True)


@register("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.amax(list(range(2, x.ndim)), keepdim=True)


# Where an output index lies in the input, given the scale and both lengths.
POSITIONS = {
    "asymmetric": lambda index, scale, old, new: index / scale,
    "half_pixel": lambda index, scale, old, new: (index + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda index, scale, old, new: ((index + 0.5) / scale - 0.5) * (new > 1),
    "tf_half_pixel_for_nn": lambda index, scale, old, new: (index + 0.5) / scale,
    "align_corners": lambda index, scale, old, new: index * (old - 1) / max(new - 1, 1),
}
ROUNDINGS = {
    "floor": torch.floor,
    "ceil": torch.ceil,
    "round_prefer_floor": lambda position: torch.ceil(position - 0.5),
    "round_prefer_ceil": lambda position: torch.floor(position + 0.5),
}


@register("Resize", sizes_follow=True)
def resize(
    x: Tensor,
    region: Tensor | None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    opset: int,
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    coordinate_transformation_mode: str = "half_pixel",
    keep_aspect_ratio_policy: str = "stretch",
    antialias: int = 0,
    cubic_coeff_a: float = 0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
) -> Tensor:
    if opset < 11:
        return upsample(x, region, mode)
    require(coordinate_transformation_mode in POSITIONS and keep_aspect_ratio_policy == "stretch" and not antialias)
    return _resized(x, scales, integers(sizes), mode, coordinate_transformation_mode, nearest_mode)


@register("Upsample", sizes_follow=True)
def upsample(x: Tensor, scales: Tensor | Sequence[float] | None, mode: str = "nearest") -> Tensor:
    return _resized(x, torch.as_tensor(scales), [], mode, "asymmetric", "floor")


def _resized(x: Tensor, scales: Tensor, sizes: Sizes, mode: str, positions: str, rounding: str) -> Tensor:
    require(mode in ("nearest", "linear"))
    for axis, old in enumerate(x.shape):
        scale = sizes[axis] / old if sizes else scales[axis].item()
        new = sizes[axis] if sizes else int(old * scales[axis])
        if scale == 1:
            continue
        position = POSITIONS[positions](torch.arange(new, device=x.device), scale, old, new).clamp(0, old - 1)
        if mode == "nearest":
            x = x.index_select(axis, ROUNDINGS[rounding](position).long())
        else:
            low, high = (x.index_select(axis, side.long()) for side in (position.floor(), position.ceil()))
            x = low.lerp(high, position.frac().to(x.dtype).reshape(-1, *[1] * (x.ndim - 1 - axis)))
    return x
