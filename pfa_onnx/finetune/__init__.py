"""Train a cut model towards its original, in torch. Nothing else imports torch, and this only once it trains."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING

from pfa_onnx.errors import BadInput
from pfa_onnx.finetune.tuned import STOPPED_EARLY, Tuned, first_line
from pfa_onnx.installing import how_to_add

if TYPE_CHECKING:
    from pfa_onnx.graph import Graph
    from pfa_onnx.progress import Progress
    from pfa_onnx.quality import Head
    from pfa_onnx.runtime import Runtime
    from pfa_onnx.samples import Samples

__all__ = ["Tuned", "require", "train"]


def require() -> None:
    if find_spec("torch") is None:
        raise BadInput(f"--finetune needs torch, which is not installed. {how_to_add('finetune')}")


def train(
    original: Graph,
    cut: Graph,
    heads: Sequence[Head],
    fit: Samples,
    held_out: Samples,
    steps: int,
    runtime: Runtime,
    progress: Progress,
    seed: int,
) -> Tuned:
    """`cut` with the best weights that `steps` steps of distillation on `fit` find, as judged on `held_out`."""
    try:
        from pfa_onnx.finetune import training

        with runtime.limiting_threads():  # again, now that torch is loaded
            return training.run(training.Job(original, cut, heads, fit, held_out, steps, runtime, progress, seed))
    except KeyboardInterrupt:
        return Tuned.not_at_all(cut.model, STOPPED_EARLY, interrupted=True)
    except Exception as error:  # torch raises every kind, and none is worth the loss of the repaired model
        return Tuned.not_at_all(cut.model, f"torch could not run the model: {first_line(error)}")
