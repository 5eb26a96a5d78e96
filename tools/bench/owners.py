"""Small trained models of ordinary tasks, each scored as its owner would."""

import ast
import subprocess
from pathlib import Path

from bench import product, toolbox
from bench.places import BENCHMARK, shared, staged
from bench.results import Result, Run

TASKS = (
    *("denoiser", "autoencoder", "defects", "rare_class", "streaming"),
    *("units", "fraud", "missing_classes", "wrong_scale", "few_samples"),
)
CASES = [f"task/{name}/{seed}" for name in TASKS for seed in range(5)]


def measure(run: Run) -> Result:
    _, name, seed = run.case.split("/")
    folder, output = BENCHMARK / run.case, run.fresh_folder() / "model.onnx"
    if not folder.exists():
        with staged(folder) as target:
            _script("build", name, target, seed)
    figures = product.prune(folder / "model.onnx", folder / "samples.npz", run.options, output)
    if output.exists():
        score = ast.literal_eval(_script("score", name, folder, output))
        figures |= {"original": score["before"], "drop": score["lost"]}
        figures["bytes"] = output.stat().st_size / (folder / "model.onnx").stat().st_size
    return figures


def _script(*arguments: str | Path) -> str:
    return subprocess.check_output([toolbox.python(), "-B", shared("cases/tasks.py"), *arguments], text=True)
