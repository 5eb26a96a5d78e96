"""ONNX operators as torch functions.

A function takes the node's operands in order (None where one is left out) and its attributes by name, so an attribute
that a later opset made an operand is one parameter. It may also ask for `opset`, and for `outputs`, their number.
It raises NotImplementedError for a case that it does not cover.
"""

from pfa_onnx.finetune.operators import arithmetic, movement, windows  # noqa: F401
from pfa_onnx.finetune.operators.registry import FIRST_OPERAND_IS_DATA, bind, to_torch

__all__ = ["FIRST_OPERAND_IS_DATA", "bind", "to_torch"]
