"""A small function for each operator, which says what it does to labels. Importing a module registers its rules."""

from pfa_onnx.channels.rules import attention, axes, indexing, joins, layers, spatial  # noqa: F401
from pfa_onnx.channels.rules.elementwise import BROADCASTING
from pfa_onnx.channels.rules.registry import RULES, apply_rule
from pfa_onnx.channels.rules.shapes import RESHAPING, reshaped

__all__ = ["BROADCASTING", "RESHAPING", "RULES", "apply_rule", "reshaped"]
