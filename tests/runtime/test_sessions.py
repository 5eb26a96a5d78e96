from unittest.mock import Mock

import pytest

from pfa_onnx.runtime import RunError, Runtime
from pfa_onnx.runtime.library import ort
from tests.support import parse


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("CUDA failure 2: out of memory ; GPU=0", True),
        ("CUBLAS failure 3: CUBLAS_STATUS_ALLOC_FAILED ; GPU=0", True),
        ("/src/cuda_call.cc:129 CUBLAS failure 3: the resource allocation failed ; expr=cublasCreate(&handle) ;", True),
        ("CUDNN failure 4007: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", True),
        ("Available memory of 1024 is smaller than requested bytes of 4096", True),
        (f"Name:'{'long' * 100}' Failed to allocate memory for requested buffer of size 64", True),
        ("bad allocation", True),
        ("CUDNN failure 3000: CUDNN_STATUS_NOT_SUPPORTED", False),
        ("CUDA failure 700: an illegal memory access was encountered", False),
    ],
)
def test_running_out_of_memory_is_recognised(text, expected):
    assert RunError(RuntimeError(text)).out_of_memory == expected


def test_only_timed_sessions_search_for_the_fastest_convolution(monkeypatch):
    opened = Mock(**{"return_value.get_inputs.return_value": [], "return_value.get_outputs.return_value": []})
    monkeypatch.setattr(ort, "InferenceSession", opened)
    model = parse("g (float[2] x) => (float[2] y) { y = Relu(x) }").proto
    for kind in ({}, {"alone": True}, {"timed": True}):
        Runtime("cuda", 1).open(model, **kind)
    searches = [call.args[2][0][1]["cudnn_conv_algo_search"] for call in opened.call_args_list]
    assert searches == ["HEURISTIC", "HEURISTIC", "EXHAUSTIVE"]
