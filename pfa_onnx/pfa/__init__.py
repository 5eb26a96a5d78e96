"""The mathematics, on arrays alone."""

from pfa_onnx.pfa.least_squares import Fit, Regression, WideRegression, make_up, shrunk
from pfa_onnx.pfa.low_rank import factorize, principal_directions
from pfa_onnx.pfa.moments import Moments, correlation, dead_filters
from pfa_onnx.pfa.selection import correlation_order
from pfa_onnx.pfa.spectrum import energy_count, kl_count, kl_divergence, spectrum, spectrum_type
from pfa_onnx.pfa.surgeon import Reader, removal_order

__all__ = [
    "Fit",
    "Moments",
    "Reader",
    "Regression",
    "WideRegression",
    "correlation",
    "correlation_order",
    "dead_filters",
    "energy_count",
    "factorize",
    "kl_count",
    "kl_divergence",
    "make_up",
    "principal_directions",
    "removal_order",
    "shrunk",
    "spectrum",
    "spectrum_type",
]
