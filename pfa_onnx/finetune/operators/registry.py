"""The table of operators, and how a node's attributes and operands reach its function."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

type Integers = Tensor | Sequence[int]  # an operand, or the attribute it was in an older opset

OPERATORS: dict[str, Callable[..., Any]] = {}
# Their other operands are sizes and axes, which Python reads: on a GPU they stay on the host.
FIRST_OPERAND_IS_DATA: set[str] = set()


def register[F: Callable[..., Any]](operator: str, *, sizes_follow: bool = False) -> Callable[[F], F]:
    def add(function: F) -> F:
        OPERATORS[operator] = function
        if sizes_follow:
            FIRST_OPERAND_IS_DATA.add(operator)
        return function

    return add


def bind(node: onnx.NodeProto, opset: int) -> Callable[..., Any] | None:
    """The node as a function of its operands, or None if its operator or one of its attributes is not covered."""
    function = OPERATORS.get(node.op_type) if node.domain in ("", "ai.onnx") else None
    if function is None:
        return None
    accepted = inspect.signature(function).parameters if inspect.isfunction(function) else ()
    named = {attribute.name: _attribute_value(attribute) for attribute in node.attribute}
    if any(name not in accepted for name in named):
        return None
    context = {"opset": opset, "outputs": len(node.output)}
    return partial(function, **named, **{name: value for name, value in context.items() if name in accepted})


def _attribute_value(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return to_torch(onnx.numpy_helper.to_array(value))
    return value.decode() if isinstance(value, bytes) else value


def working_type(dtype: np.dtype) -> np.dtype:
    """Half precision is too coarse to hold a small update, so such models train in float32."""
    return np.dtype(np.float32) if dtype.name in ("float16", "bfloat16") else dtype


def to_torch(array: np.ndarray) -> Tensor:
    return torch.from_numpy(np.array(array, working_type(array.dtype), order="C"))


def integers(values: Integers | None) -> list[int]:
    if values is None:
        return []
    return values.reshape(-1).tolist() if isinstance(values, Tensor) else list(values)


def require(covered: object) -> None:
    if not covered:
        raise NotImplementedError
