"""From a request to a size for every move. Knows arrays, and callables that probe and try."""

from pfa_onnx.plan.costs import BYTES, MACS, PADDED_MACS, PARAMS, TIME, Axis, CostModel, LayerTerm, Term
from pfa_onnx.plan.guard import Effort, guard
from pfa_onnx.plan.move import BRANCH, RANK, UNITS, Key, Move, Sizes, recipe_of, sizes_of
from pfa_onnx.plan.planner import Planner
from pfa_onnx.plan.search import meet, sweep
from pfa_onnx.plan.targets import TARGETS, Target

__all__ = [
    "BRANCH",
    "BYTES",
    "MACS",
    "PADDED_MACS",
    "PARAMS",
    "RANK",
    "TARGETS",
    "TIME",
    "UNITS",
    "Axis",
    "CostModel",
    "Effort",
    "Key",
    "LayerTerm",
    "Move",
    "Planner",
    "Sizes",
    "Target",
    "Term",
    "guard",
    "meet",
    "recipe_of",
    "sizes_of",
    "sweep",
]
