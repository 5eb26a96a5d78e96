"""load → trace → find channels → observe → plan ⇄ (cut → repair → measure) → (fine-tune) → verify → write"""

from pfa_onnx.pipeline.analysis import Analysis, analyze
from pfa_onnx.pipeline.run import Pruned, prune, prune_sizes

__all__ = ["Analysis", "Pruned", "analyze", "prune", "prune_sizes"]
