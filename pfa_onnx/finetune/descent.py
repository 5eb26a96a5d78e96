"""Adam, with steps in proportion to the weights that they change."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM, SMOOTHING = 0.9, 0.99
SMALLEST_SCALE = 0.01  # for a tensor of zeros, such as a new bias


class Descent:
    """With BatchNorm folded in, filters differ in size a hundredfold, and no one absolute rate would suit them all."""

    def __init__(self, weights: Iterable[Tensor]) -> None:
        self.weights = list(weights)
        self.scales = [_scales(weight.detach()) for weight in self.weights]
        self.forget()

    def forget(self) -> None:
        self.count = 0
        self.means = [torch.zeros_like(weight) for weight in self.weights]
        self.squares = [torch.zeros_like(weight) for weight in self.weights]
        for weight in self.weights:
            weight.grad = None

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Move each weight by about `rate` of its size, and use up the gradients."""
        self.count += 1
        unbiased = rate * math.sqrt(1 - SMOOTHING**self.count) / (1 - MOMENTUM**self.count)
        for weight, scales, mean, square in zip(self.weights, self.scales, self.means, self.squares):
            gradient, weight.grad = weight.grad, None
            mean.lerp_(gradient, 1 - MOMENTUM)
            square.mul_(SMOOTHING).addcmul_(gradient, gradient, value=1 - SMOOTHING)
            divisor = torch.sqrt(square, out=gradient).add_(1e-12).div_(scales)
            weight.addcdiv_(mean, divisor, value=-unbiased)


def _scales(weight: Tensor) -> Tensor:
    """The usual size of each entry, from those of its row and its column: its filter, and the input that it reads."""
    squares = weight.square()
    overall = squares.mean()
    if overall == 0:
        return overall + SMALLEST_SCALE
    if weight.ndim < 2 or max(weight.shape) == weight.numel():
        return overall.sqrt()
    if weight.ndim > 2:
        squares = squares.mean(list(range(2, weight.ndim)), keepdim=True)
    rows, columns = (squares.mean(axis, keepdim=True).clamp(min=1e-4 * overall) for axis in (1, 0))
    return (rows / overall * columns).sqrt()
