"""Operators that move values about, and those that work out shapes."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from pfa_onnx.finetune.operators.registry import Integers, integers, register, require


@register("Shape")
def shape(x: Tensor, start: int = 0, end: int | None = None) -> Tensor:
    return torch.tensor(x.shape[start:end], dtype=torch.int64)


@register("ConstantOfShape")
def constant_of_shape(sizes: Tensor, value: Tensor | None = None) -> Tensor:
    return (torch.zeros(()) if value is None else value.reshape(())).expand(integers(sizes))


@register("Range", sizes_follow=True)
def arange(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    return torch.arange(start.item(), limit.item(), delta.item(), dtype=start.dtype)


@register("Reshape", sizes_follow=True)
def reshape(x: Tensor, target: Tensor, allowzero: int = 0) -> Tensor:
    return x.reshape([size if size or allowzero else x.shape[axis] for axis, size in enumerate(integers(target))])


@register("Flatten")
def flatten(x: Tensor, axis: int = 1) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@register("Transpose")
def transpose(x: Tensor, perm: list[int] | None = None) -> Tensor:
    return x.permute(perm or list(reversed(range(x.ndim))))


@register("Squeeze", sizes_follow=True)
def squeeze(x: Tensor, axes: Integers | None = None) -> Tensor:
    return x.squeeze(integers(axes)) if integers(axes) else x.squeeze()


@register("Unsqueeze", sizes_follow=True)
def unsqueeze(x: Tensor, axes: Integers) -> Tensor:
    added = integers(axes)
    for axis in sorted(axis % (x.ndim + len(added)) for axis in added):
        x = x.unsqueeze(axis)
    return x


@register("Expand", sizes_follow=True)
def expand(x: Tensor, sizes: Tensor) -> Tensor:
    return torch.broadcast_tensors(x, x.new_empty(()).expand(integers(sizes)))[0]


@register("Tile", sizes_follow=True)
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    return x.repeat(integers(repeats))


@register("Concat")
def concat(*parts: Tensor, axis: int) -> Tensor:
    return torch.cat(parts, axis)


@register("Split", sizes_follow=True)
def split(x: Tensor, split: Integers | None = None, *, outputs: int, axis: int = 0, num_outputs: int = 0) -> object:
    return x.split(integers(split) or math.ceil(x.shape[axis] / outputs), axis)


@register("Slice", sizes_follow=True)
def slices(
    x: Tensor, starts: Integers, ends: Integers, axes: Integers | None = None, steps: Integers | None = None
) -> Tensor:
    firsts = integers(starts)
    spans = map(slice, firsts, integers(ends), integers(steps) or [1] * len(firsts), strict=False)
    for axis, span in zip(integers(axes) or range(x.ndim), spans):
        picked = range(x.shape[axis])[span]
        if picked.step > 0:
            x = x[(slice(None),) * (axis % x.ndim) + (slice(picked.start, picked.stop, picked.step),)]
        else:
            x = x.index_select(axis, torch.tensor(picked, dtype=torch.int64, device=x.device))
    return x


@register("Gather", sizes_follow=True)
def gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    if indices.ndim == 0:
        return x.select(axis, int(indices))
    axis %= x.ndim
    # Unlike plain indexing, index_select sums its gradient in a fixed order.
    picked = x.index_select(axis, indices.to(x.device).reshape(-1) % x.shape[axis])
    return picked.reshape(*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])


@register("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    return x.gather(axis, indices.long() % x.shape[axis])


@register("Trilu", sizes_follow=True)
def triangle(x: Tensor, diagonal: Tensor | int = 0, upper: int = 1) -> Tensor:
    return (torch.triu if upper else torch.tril)(x, int(diagonal or 0))


@register("DepthToSpace")
def depth_to_space(x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    ordered = x.unflatten(1, (blocksize**2, -1)).transpose(1, 2).flatten(1, 2) if mode == "DCR" else x
    return functional.pixel_shuffle(ordered, blocksize)


@register("Pad", sizes_follow=True)
def pad(
    x: Tensor, pads: Integers, value: Tensor | float | None = None, axes: Integers | None = None, mode: str = "constant"
) -> Tensor:
    amounts = integers(pads)
    padded = [axis % x.ndim for axis in integers(axes) or range(x.ndim)]
    sides = dict(zip(padded, zip(amounts, amounts[len(padded) :])))
    last_first = [amount for axis in reversed(range(x.ndim)) for amount in sides.get(axis, (0, 0))]
    if mode == "constant":
        return functional.pad(x, last_first, value=0 if value is None else float(value))
    require(x.ndim > 2 and not any(last_first[-4:]))
    return functional.pad(x, last_first[:-4], {"edge": "replicate", "wrap": "circular"}.get(mode, mode))
