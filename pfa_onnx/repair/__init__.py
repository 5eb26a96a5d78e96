"""Refit the layers that a recipe touches, and make the model."""

from pfa_onnx.repair.build import build, draft
from pfa_onnx.repair.cut import Cut
from pfa_onnx.repair.refit import refit

__all__ = ["Cut", "build", "draft", "refit"]
