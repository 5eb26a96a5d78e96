import subprocess
import sys

import pytest

from pfa_onnx.errors import BadInput
from pfa_onnx.runtime import Runtime, choose_runtime, describe


def test_the_choice_prints_nothing():
    code = "from pfa_onnx.runtime import choose_runtime; choose_runtime('auto', None)"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
    assert result.stdout + result.stderr == b""


def test_cuda_without_a_gpu_says_what_to_install():
    if choose_runtime("auto", 1).device == "cuda":
        pytest.skip("this machine has a GPU")
    with pytest.raises(BadInput, match=r"pfa-onnx\[cuda\]"):
        choose_runtime("cuda", 1)


def test_the_cpu_is_described_with_its_threads():
    assert choose_runtime("cpu", 3) == Runtime("cpu", 3)
    assert describe(Runtime("cpu", 3)).endswith("CPU, 3 threads")
