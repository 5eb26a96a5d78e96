"""A second Python environment for what the product must not depend on: torch, the exporters and the peers."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

from bench.environments import environment
from bench.places import REPO

REQUIREMENTS = (
    "torch==2.16.0 torchvision==0.29.2 timm transformers onnx onnxruntime scipy matplotlib "
    "onnx-graphsurgeon threadpoolctl torch-pruning==1.6.1 onnxsim==0.8.1"
)


def python() -> Path:
    return environment("torch", REQUIREMENTS)


def call(function: str, *arguments: str | Path) -> None:
    """Runs `module.function(*arguments)` of this package there. The arguments arrive as strings."""
    command = [python(), "-m", "bench.toolbox", function, *arguments]
    path = os.pathsep.join([str(REPO / "tools"), str(REPO)])
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": path})


if __name__ == "__main__":
    module, _, name = sys.argv[1].rpartition(".")
    getattr(importlib.import_module(f"bench.{module}"), name)(*sys.argv[2:])
