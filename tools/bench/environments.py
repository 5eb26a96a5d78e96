"""Python environments of their own, for tools that the product must not depend on."""

import subprocess
import sys
from pathlib import Path

from bench.places import CACHE


def environment(name: str, requirements: str, python: str = sys.executable) -> Path:
    """The environment's interpreter, installed on first use."""
    folder = CACHE / "environments" / name
    interpreter, installed = folder / "bin" / "python", folder / "installed"
    if not installed.exists() or installed.read_text() != requirements:
        print(f"Installing {requirements} into {folder} ...", file=sys.stderr)
        subprocess.run([python, "-m", "venv", folder], check=True)
        subprocess.run([interpreter, "-m", "pip", "install", "-q", "--no-compile", *requirements.split()], check=True)
        installed.write_text(requirements)
    return interpreter
