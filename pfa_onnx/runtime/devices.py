"""Choose between the CPU and a CUDA GPU."""

import contextlib
import io

import numpy as np
import onnx.parser

from pfa_onnx.errors import BadInput
from pfa_onnx.installing import how_to_add
from pfa_onnx.runtime.library import how_to_reinstall, ort
from pfa_onnx.runtime.sessions import FATAL_ONLY, RunError, Runtime, available_cores

CUDA = "CUDAExecutionProvider"

# A Conv, because cuDNN is loaded only when one runs.
TRIAL_MODEL = """
<ir_version: 8, opset_import: ["" : 13]>
trial (float[1, 1, 2, 2] x) => (float[1, 1, 2, 2] y) <float[1, 1, 1, 1] w = {1}> { y = Conv(x, w) }
"""


def choose_runtime(device: str = "auto", threads: int | None = None) -> Runtime:
    """The runtime for --device and --threads. `auto` takes CUDA if it works, and else the CPU without a word."""
    threads = threads or available_cores()
    if device != "cpu" and _cuda_works():
        return Runtime("cuda", threads)
    if device == "cuda" and CUDA not in ort.get_available_providers():
        raise BadInput(
            "--device cuda needs onnxruntime-gpu, and another build of onnxruntime is in its place. "
            f"Use --device cpu, or change builds. {how_to_reinstall('onnxruntime-gpu[cuda,cudnn]')}"
        )
    if device == "cuda":
        raise BadInput(
            "--device cuda needs an NVIDIA GPU, its driver and the CUDA libraries, and onnxruntime could not use them. "
            f"Use --device cpu, or check that nvidia-smi works and add the libraries.\n{how_to_add('cuda')}"
        )
    return Runtime("cpu", threads)


def describe(runtime: Runtime) -> str:
    """What a latency was measured on."""
    threads = f"{runtime.threads} thread{'s' * (runtime.threads > 1)}"
    return f"onnxruntime {ort.__version__}, {'CUDA' if runtime.device == 'cuda' else f'CPU, {threads}'}"


def _cuda_works() -> bool:
    """The GPU build lists CUDA on any machine and falls back noisily, so only a run tells."""
    if CUDA not in ort.get_available_providers():
        return False
    ort.set_default_logger_severity(FATAL_ONLY)
    with contextlib.redirect_stdout(io.StringIO()):
        ort.preload_dlls()
    try:
        session = Runtime("cuda", 1).open(onnx.parser.parse_model(TRIAL_MODEL))
        session({"x": np.ones((1, 1, 2, 2), np.float32)})
    except RunError:
        return False
    return CUDA in session.raw.get_providers()
