"""Make a trained ONNX model smaller and faster by Principal Filter Analysis."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from pfa_onnx.errors import BadInput, CannotMeet, PfaError
from pfa_onnx.recipe import Costs, Recipe

if TYPE_CHECKING:
    from pfa_onnx.pipeline import Analysis, Pruned, analyze, prune, prune_sizes
    from pfa_onnx.report import Report

__all__ = [
    "Analysis",
    "BadInput",
    "CannotMeet",
    "Costs",
    "PfaError",
    "Pruned",
    "Recipe",
    "Report",
    "analyze",
    "prune",
    "prune_sizes",
]

# numpy and scipy each bring an OpenBLAS whose idle threads would spin on the cores that the others need.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")

_HOMES = dict.fromkeys(("Analysis", "Pruned", "analyze", "prune", "prune_sizes"), "pipeline") | {"Report": "report"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that --help need not load onnxruntime."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
