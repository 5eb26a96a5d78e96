"""The states in which installers leave onnxruntime, made in a folder that comes first on the path."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import sys
import pfa_onnx
from pfa_onnx.cli import main
{damage}
try:
    from pfa_onnx import prune
except pfa_onnx.PfaError as error:
    assert isinstance(error, ImportError)
    sys.exit(main(["model.onnx"]))
"""


@pytest.mark.parametrize(
    ("package", "damage"),
    [("", "sys.modules['onnxruntime'] = None"), ("", ""), ("raise OSError('undefined symbol')", "")],
    ids=["missing", "emptied", "mixed"],
)
def test_a_broken_onnxruntime_gives_its_mend(tmp_path, package, damage):
    (tmp_path / "onnxruntime").mkdir()
    (tmp_path / "onnxruntime" / "__init__.py").write_text(package)
    path = os.pathsep.join([str(tmp_path), *sys.path])
    command = [sys.executable, "-c", PROGRAM.format(damage=damage)]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert done.returncode == 2
    cause, _, removal, installation = done.stderr.splitlines()
    assert cause.startswith("error: onnxruntime is missing or broken")
    assert "pip uninstall" in removal and "pip install" in installation and sys.executable in installation
