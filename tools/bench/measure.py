"""Carries out runs and records what they gave."""

import sys
from itertools import groupby

from bench import costs, owners, peers, product, results, scoring, timing, zoo_check
from bench.cases import CASES
from bench.results import PRODUCT, Result, Run

# Timing holds the original and the pruned model in memory at once.
MOST_TIMED_BYTES = 2e9


def measure(runs: list[Run]) -> None:
    for (tool, case), group in groupby(runs, lambda run: (run.tool, run.case)):
        if tool != PRODUCT:
            peers.measure(list(group))
            continue
        for run in group:
            print(f"{case} {run.options}{'' if run.data else ', no data'} ...", file=sys.stderr, flush=True)
            measuring = _prune_case if case in CASES else owners.measure if case in owners.CASES else zoo_check.measure
            results.record(run, measuring(run))


def _prune_case(run: Run) -> Result:
    case, output = CASES[run.case], run.fresh_folder() / "model.onnx"
    case.build()
    size, one_pass = costs.size(case.model), timing.pass_seconds(case)
    figures = product.prune(case.model, case.folder / "calibration.npz" if run.data else None, run.options, output)
    figures |= {"pass_seconds": one_pass, "passes": figures["seconds"] / one_pass, "model_gb": size / 1e9}
    if output.exists():
        figures |= scoring.compare(case, output)
        if size < MOST_TIMED_BYTES:
            figures["speedup"] = timing.speedup(case, output)
    return figures
