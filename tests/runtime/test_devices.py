import subprocess
import sys

import pytest

from pfa_onnx.errors import BadInput
from pfa_onnx.runtime import Runtime, choose_runtime, describe
from pfa_onnx.runtime.devices import CUDA
from pfa_onnx.runtime.library import ort


def test_the_choice_prints_nothing():
    code = "from pfa_onnx.runtime import choose_runtime; choose_runtime('auto', None)"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
    assert result.stdout + result.stderr == b""


@pytest.mark.parametrize(("providers", "mend"), [([CUDA], r"install .*\.\[cuda\]"), ([], "install .*onnxruntime-gpu")])
def test_cuda_that_cannot_run_says_what_to_install(monkeypatch, providers, mend):
    monkeypatch.setattr("pfa_onnx.runtime.devices._cuda_works", lambda: False)
    monkeypatch.setattr(ort, "get_available_providers", lambda: providers)
    with pytest.raises(BadInput, match=mend):
        choose_runtime("cuda", 1)


def test_the_cpu_is_described_with_its_threads():
    assert choose_runtime("cpu", 3) == Runtime("cpu", 3)
    assert describe(Runtime("cpu", 3)).endswith("CPU, 3 threads")
