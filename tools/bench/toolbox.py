"""A second Python environment for what the product must not depend on: torch, the exporters and the peers."""

import importlib
import os
import subprocess
import sys
import venv
from pathlib import Path

from bench.places import CACHE, REPO

ENVIRONMENT = CACHE / "environments" / "torch"
REQUIREMENTS = (
    "torch==2.14.1 torchvision==0.29.1 timm transformers onnx onnxruntime scipy matplotlib "
    "torch-pruning==1.6.1 onnxsim==0.8.1"
)


def python() -> Path:
    """The environment's interpreter, installed on first use."""
    interpreter, installed = ENVIRONMENT / "bin" / "python", ENVIRONMENT / "installed"
    if not installed.exists() or installed.read_text() != REQUIREMENTS:
        print(f"Installing torch and the exporters into {ENVIRONMENT} (about 6 GB) ...", file=sys.stderr)
        venv.create(ENVIRONMENT, symlinks=True, with_pip=True)
        subprocess.run([interpreter, "-m", "pip", "install", "-q", "--no-compile", *REQUIREMENTS.split()], check=True)
        installed.write_text(REQUIREMENTS)
    return interpreter


def call(function: str, *arguments: str | Path) -> None:
    """Runs `module.function(*arguments)` of this package there. The arguments arrive as strings."""
    command = [python(), "-m", "bench.toolbox", function, *arguments]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": str(REPO / "tools")})


if __name__ == "__main__":
    module, _, name = sys.argv[1].rpartition(".")
    getattr(importlib.import_module(f"bench.{module}"), name)(*sys.argv[2:])
