"""The one measure of how much a model lost, and the check that it is still a valid model."""

from pfa_onnx.quality.balance import classes_of
from pfa_onnx.quality.detectors import scores
from pfa_onnx.quality.focus import Focus, find_focus
from pfa_onnx.quality.guesses import against_guesses
from pfa_onnx.quality.head import KINDS, MOST_QUANTITIES, Head, as_classifier, in_doubt, in_order, output_kinds
from pfa_onnx.quality.heads import find_heads
from pfa_onnx.quality.reference import Drop, Reference, worst_of
from pfa_onnx.quality.scaling import Scalings, check_scaling
from pfa_onnx.quality.streams import Feedback, find_feedback, rollout, stream_batches
from pfa_onnx.quality.truth import check_labels
from pfa_onnx.quality.validity import Invalid, verify
from pfa_onnx.quality.walk import last_layers, reordered

__all__ = [
    "KINDS",
    "MOST_QUANTITIES",
    "Drop",
    "Feedback",
    "Focus",
    "Head",
    "Invalid",
    "Reference",
    "Scalings",
    "against_guesses",
    "as_classifier",
    "check_labels",
    "check_scaling",
    "classes_of",
    "find_feedback",
    "find_focus",
    "find_heads",
    "in_doubt",
    "in_order",
    "last_layers",
    "output_kinds",
    "reordered",
    "rollout",
    "scores",
    "stream_batches",
    "verify",
    "worst_of",
]
