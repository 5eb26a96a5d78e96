"""Operators that compute: elementwise, products, reductions and normalisations."""

from collections.abc import Callable
from functools import reduce

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.nn import functional

from pfa_onnx.finetune.operators.registry import (
    OPERATORS,
    Integers,
    integers,
    register,
    require,
    to_torch,
    working_type,
)

SAME_NAME_IN_TORCH = "Abs Add Ceil Cos Erf Exp Floor Greater Less Log MatMul Mul Neg Reciprocal Relu Round Sigmoid Sign"
SAME_NAME_IN_TORCH += " Sin Sqrt Sub Tanh Where"
OPERATORS.update({name: getattr(torch, name.lower()) for name in SAME_NAME_IN_TORCH.split()})
OPERATORS.update(
    And=torch.logical_and,
    Or=torch.logical_or,
    Not=torch.logical_not,
    Equal=torch.eq,
    GreaterOrEqual=torch.ge,
    LessOrEqual=torch.le,
    IsNaN=torch.isnan,
    Softplus=functional.softplus,
    Mish=functional.mish,
    HardSwish=functional.hardswish,
    Identity=lambda x: x,
    Sum=lambda *terms: reduce(torch.add, terms),
    Max=lambda *terms: reduce(torch.maximum, terms),
    Min=lambda *terms: reduce(torch.minimum, terms),
    Div=lambda a, b: torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc"),
    Mod=lambda a, b, fmod=0: torch.fmod(a, b) if fmod else torch.remainder(a, b),
    Elu=lambda x, alpha=1.0: functional.elu(x, alpha),
    LeakyRelu=lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    PRelu=lambda x, slope: torch.where(x < 0, x * slope, x),
    Gelu=lambda x, approximate="none": functional.gelu(x, approximate=approximate),
    HardSigmoid=lambda x, alpha=0.2, beta=0.5: functional.hardtanh(x * alpha + beta, 0, 1),
    CastLike=lambda x, like: x.to(like.dtype),
)


@register("Pow", sizes_follow=True)
def power(x: Tensor, exponent: Tensor) -> Tensor:
    # With a plain number torch squares by multiplying, forwards and backwards.
    plain = exponent.numel() == 1 and exponent.ndim <= x.ndim and not exponent.requires_grad
    return torch.pow(x, exponent.item() if plain else exponent.to(x.device)).to(x.dtype)


@register("Clip", sizes_follow=True)
def clip(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    low, high = (bound.item() if isinstance(bound, Tensor) else bound for bound in (min, max))
    if low is None or high is None or low >= high or not x.is_floating_point():
        return x if low is None and high is None else x.clamp(low, high)
    return functional.hardtanh(x, low, high)  # its backward pass is one kernel, and clamp's is four


@register("Cast")
def cast(x: Tensor, to: int, saturate: int = 1) -> Tensor:
    return x.to(to_torch(np.empty(0, working_type(onnx.helper.tensor_dtype_to_np_dtype(to)))).dtype)


@register("Dropout", sizes_follow=True)
def dropout(x: Tensor, ratio: object = None, training: Tensor | None = None, *, outputs: int, seed: int = 0) -> object:
    require(training is None or not training.item())
    return x if outputs == 1 else (x, torch.ones_like(x, dtype=torch.bool))


@register("QuantizeLinear")
def quantize(x: Tensor, scale: Tensor, zero: Tensor | None = None, axis: int = 1, saturate: int = 1) -> Tensor:
    """The integers stay in floats, and the gradient passes straight through the rounding."""
    limits = torch.iinfo(torch.uint8 if zero is None else zero.dtype)
    steps = x.float() / _along(scale, axis, x)
    rounded = steps.detach().round() + (steps - steps.detach())
    return (rounded if zero is None else rounded + _along(zero, axis, x)).clamp(limits.min, limits.max)


@register("DequantizeLinear")
def dequantize(x: Tensor, scale: Tensor, zero: Tensor | None = None, axis: int = 1) -> Tensor:
    return (x.float() if zero is None else x.float() - _along(zero, axis, x)) * _along(scale, axis, x)


def _along(values: Tensor, axis: int, x: Tensor) -> Tensor:
    """One value, or one for each index of `axis`, shaped to broadcast against `x`."""
    return values.reshape(()) if values.numel() == 1 else values.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))


@register("Gemm")
def gemm(
    a: Tensor, b: Tensor, c: Tensor | None = None, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Tensor:
    a, b = a.T if transA else a, b.T if transB else b
    return alpha * (a @ b) if c is None else torch.addmm(c, a, b, alpha=alpha, beta=beta)


@register("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    return torch.einsum(equation, *operands)


def _register_softmax(operator: str, function: Callable[..., Tensor]) -> None:
    @register(operator)
    def softmax(x: Tensor, *, opset: int, axis: int | None = None) -> Tensor:
        if opset >= 13:
            return function(x, -1 if axis is None else axis)
        return function(x.flatten(1 if axis is None else axis), -1).reshape(x.shape)


_register_softmax("Softmax", torch.softmax)
_register_softmax("LogSoftmax", torch.log_softmax)


def _register_reduction(operator: str, function: Callable[..., Tensor]) -> None:
    @register(operator, sizes_follow=True)
    def reduction(x: Tensor, axes: Integers | None = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        require(integers(axes) or not noop_with_empty_axes)
        return function(x, dim=integers(axes) or list(range(x.ndim)), keepdim=bool(keepdims))


_register_reduction("ReduceMean", torch.mean)
_register_reduction("ReduceSum", torch.sum)
_register_reduction("ReduceMax", torch.amax)
_register_reduction("ReduceMin", torch.amin)
_register_reduction("ReduceL2", torch.linalg.vector_norm)


@register("CumSum", sizes_follow=True)
def cumulative_sum(x: Tensor, axis: Tensor, exclusive: int = 0, reverse: int = 0) -> Tensor:
    require(not exclusive and not reverse)
    return torch.cumsum(x, int(axis), dtype=x.dtype)


@register("BatchNormalization")
def batch_norm(
    x: Tensor, *constants: Tensor, epsilon: float = 1e-5, momentum: float = 0, spatial: int = 1, training_mode: int = 0
) -> Tensor:
    require(spatial and not training_mode)
    scale, bias, mean, variance = constants
    return functional.batch_norm(x, mean, variance, scale, bias, eps=epsilon)


@register("LayerNormalization")
def layer_norm(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    return functional.layer_norm(x, x.shape[axis:], scale, bias, epsilon)


@register("RMSNormalization")
def rms_norm(x: Tensor, scale: Tensor, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Tensor:
    return functional.rms_norm(x.to(scale.dtype), x.shape[axis:], scale, epsilon)


@register("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, epsilon: float = 1e-5) -> Tensor:
    return group_norm(x, scale, bias, num_groups=x.shape[1], epsilon=epsilon)


@register("GroupNormalization")
def group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    # Before opset 21 there was one scale and one bias for each group.
    scale, bias = (values.repeat_interleave(x.shape[1] // len(values)) for values in (scale, bias))
    return torch.group_norm(x, num_groups, scale, bias, epsilon)  # functional.group_norm refuses groups of one value
