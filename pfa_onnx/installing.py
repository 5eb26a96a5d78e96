"""The commands that change the environment that we run in, for messages. The package is installed from a clone."""

import os
import shlex
import subprocess
import sys
from importlib.util import find_spec


def pip(action: str, *packages: str) -> str:
    """By this interpreter's path: the user's own `pip` does not reach into an isolated install."""
    if find_spec("pip"):
        words = [sys.executable, "-m", "pip", action, *packages]
    else:  # uv's environments have no pip
        words = ["uv", "pip", action, "--python", sys.executable, *packages]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def how_to_add(extra: str) -> str:
    return f"In your clone of pfa-onnx, run: {pip('install', f'.[{extra}]')}"
