"""Runs the product's command line and watches its time and memory."""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path
from time import perf_counter
from typing import Any

from bench.places import REPO, shared


def command_line(*arguments: str | Path, folder: Path | None = None) -> dict[str, Any]:
    # A child's peak memory starts at its parent's, so a small process in between does the watching.
    return json.loads(subprocess.check_output([sys.executable, "-m", "bench.product", *arguments], cwd=folder))


def prune(model: Path, data: Path | None, options: str, output: Path) -> dict[str, Any]:
    """How the run went, with what the product's own report claims. It runs in the output's folder."""
    report = output.with_name("report.json")
    samples = ["--data", data] if data else []
    words = [_located(word, model) for word in options.split()]
    run = command_line(model, *samples, *words, "-o", output, "--report", report, "--quiet", folder=output.parent)
    if run["exit"] == 0:
        claims = json.loads(report.read_text())
        run |= {"estimate": claims["drop"]["points"], "bound": claims["drop"]["high"], "reach": claims["reach"]}
        run["warning"] = claims["warning"]
        run["api_seconds"] = claims["seconds"]
    return run


def _located(word: str, model: Path) -> str | Path:
    """SHARED/ stands for the data folder, and CASE/ for the model's."""
    place, _, name = word.partition("/")
    return shared(name) if place == "SHARED" else model.parent / name if place == "CASE" else word


def _watch(arguments: list[str]) -> dict[str, Any]:
    start = perf_counter()
    command = [sys.executable, "-m", "pfa_onnx", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": str(REPO)})
    seconds = perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"exit": done.returncode, "message": done.stderr.strip(), "seconds": seconds, "peak_gb": peak / 1e9}


if __name__ == "__main__":
    print(json.dumps(_watch(sys.argv[1:])))
