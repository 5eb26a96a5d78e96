"""What fine-tuning hands back."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pfa_onnx.graph import Model


STOPPED_EARLY = "it was interrupted before its first step."


def first_line(error: Exception) -> str:
    return str(error).partition("\n")[0] or type(error).__name__


@dataclass(frozen=True)
class Tuned:
    model: Model
    steps: int  # that were run
    best_step: int  # whose weights the model has; 0 if none beat the repair
    interrupted: bool
    frozen: list[str]  # layers that stay as repaired
    notes: list[str]  # sentences for the summary, which cover all of the above

    @staticmethod
    def not_at_all(model: Model, reason: str, interrupted: bool = False) -> Tuned:
        """The cut is worth having without training."""
        return Tuned(model, 0, 0, interrupted, [], [f"Nothing was fine-tuned, as {reason}"])
