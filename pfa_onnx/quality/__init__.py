"""The one measure of how much a model lost, and the check that it is still a valid model."""

from pfa_onnx.quality.detectors import scores
from pfa_onnx.quality.focus import Focus, find_focus
from pfa_onnx.quality.head import KINDS, Head, output_kinds
from pfa_onnx.quality.heads import find_heads
from pfa_onnx.quality.reference import Drop, Reference
from pfa_onnx.quality.scaling import scaling_warning
from pfa_onnx.quality.truth import check_labels
from pfa_onnx.quality.validity import Invalid, verify

__all__ = [
    "KINDS",
    "Drop",
    "Focus",
    "Head",
    "Invalid",
    "Reference",
    "check_labels",
    "find_focus",
    "find_heads",
    "output_kinds",
    "scaling_warning",
    "scores",
    "verify",
]
