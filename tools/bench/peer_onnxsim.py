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


def pruners(case: Case, samples: Feed) -> dict[str, Pruner]:
    # Its patterns match more once constants are folded.
    model, _ = onnxsim.simplify(onnx.load(case.model))
    one_sample = take(samples, slice(1))
    total = costs.macs(case.model, one_sample)
    feeds = list(batches(samples, case.batch))
    # The ridge refit handles matrix products only, so it has nothing to do in a CNN.
    refit = any(node.op_type == "MatMul" for node in model.graph.node)
    criteria = {
        "L2": onnxsim.apply_structured_pruning,
        "Wanda": partial(onnxsim.apply_structured_wanda_pruning, calibration_data=feeds),
    }

    def prune(criterion: str, scope: str, sparsity: float) -> Cut:
        def by(name: str) -> onnx.ModelProto:
            return criteria[name](model, sparsity=sparsity, global_sparsity=scope == "global")

        def write(path: Path) -> None:
            pruned = by(criterion)
            onnx.save(onnxsim.apply_pruning_finetune(model, pruned, feeds) if refit else pruned, path)

        with NamedTemporaryFile() as file:
            # Uniform widths do not depend on the criterion, so the one that runs no samples can count them.
            onnx.save(by(criterion if scope == "global" else "L2"), file.name)
            return Cut(costs.macs(Path(file.name), one_sample) / total, write)

    return {
        ", ".join([*settings, "ridge refit"] if refit else settings): partial(prune, *settings)
        for settings in product(criteria, ("uniform", "global"))
    }
