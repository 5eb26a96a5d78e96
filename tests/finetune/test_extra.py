"""torch is an extra: the package works without it, and says how to get it."""

import subprocess
import sys

import pytest

from pfa_onnx import finetune
from pfa_onnx.errors import BadInput


def test_asking_whether_torch_is_there_does_not_import_it():
    script = """
import contextlib, sys
from pfa_onnx import classes, finetune
with contextlib.suppress(ValueError):
    finetune.require()
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_without_torch_the_message_has_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(BadInput, match=r"pip install .*\.\[finetune\]"):
        finetune.require()
