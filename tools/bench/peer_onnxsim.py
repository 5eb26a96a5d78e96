"""onnxsim's structured pruning, in each of its settings. Runs in the toolbox."""

from functools import partial
from itertools import product
from pathlib import Path
from tempfile import NamedTemporaryFile

import onnx
import onnxsim

from bench import costs
from bench.cases import Case
from bench.dataset import Feed, take
from bench.inference import batches
from bench.peer_search import Cut, Pruner

# Wanda needs only a norm per channel, and runs the model anew at every step of the search.
WANDA_SAMPLES, REFIT_SAMPLES = 16, 128


def pruners(case: Case, samples: Feed) -> dict[str, Pruner]:
    # Its patterns match more once constants are folded.
    model, _ = onnxsim.simplify(onnx.load(case.model))
    one_sample = take(samples, slice(1))
    total = costs.macs(case.model, one_sample)
    wanda_feeds, refit_feeds = ([*batches(take(samples, slice(n)), case.batch)] for n in (WANDA_SAMPLES, REFIT_SAMPLES))
    # The ridge refit handles matrix products only, so it has nothing to do in a CNN.
    refit = any(node.op_type == "MatMul" for node in model.graph.node)
    criteria = {
        "L2": onnxsim.apply_structured_pruning,
        "Wanda": partial(onnxsim.apply_structured_wanda_pruning, calibration_data=wanda_feeds),
    }

    def prune(criterion: str, scope: str, sparsity: float) -> Cut:
        pruned = criteria[criterion](model, sparsity=sparsity, global_sparsity=scope == "global")

        def write(path: Path) -> None:
            onnx.save(onnxsim.apply_pruning_finetune(model, pruned, refit_feeds) if refit else pruned, path)

        with NamedTemporaryFile() as file:
            onnx.save(pruned, file.name)
            return Cut(costs.macs(Path(file.name), one_sample) / total, write)

    return {
        ", ".join([*settings, "ridge refit"] if refit else settings): partial(prune, *settings)
        for settings in product(criteria, ("uniform", "global"))
    }
