"""onnxruntime sessions, and the threads that run them."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import onnx
from threadpoolctl import ThreadpoolController

from pfa_onnx.runtime.library import ort

FATAL_ONLY = 4
MOST_WORKERS = 4  # each holds a batch's activations; further cores go to the operators themselves
# CUDA, C++, cuBLAS, cuDNN and onnxruntime's arena each have their own words, which change between versions.
OUT_OF_MEMORY = re.compile(
    r"out[ _]of[ _]memory|(?:failed|unable) to allocate|alloc(?:ation)?[ _]failed|bad[ _]alloc|ErrorMemoryAllocation"
    r"|available memory of \d+ is smaller",
    re.IGNORECASE,
)


class RunError(RuntimeError):
    """onnxruntime refused a model or a feed. The text is its own reason, on one line."""

    def __init__(self, error: Exception) -> None:
        reason = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : |/\S+\.(?:cc|h):\d+ .*?\) (?:const )?", "", str(error))
        super().__init__(" ".join(reason.split())[:300])
        self.out_of_memory = isinstance(error, MemoryError) or bool(OUT_OF_MEMORY.search(str(error)))


class Session:
    """A loaded model. Call it, from any thread, with a feed that holds at least its inputs."""

    def __init__(self, session: Any) -> None:
        self.raw = session
        self.inputs = [value.name for value in session.get_inputs()]
        self.outputs = [value.name for value in session.get_outputs()]

    def __call__(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        needed = {name: feed[name] for name in self.inputs}
        try:
            return dict(zip(self.outputs, self.raw.run(None, needed)))
        except Exception as error:  # onnxruntime's exceptions share no narrower base
            raise RunError(error) from error


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # it brings a BLAS of its own, and only those that are loaded are found

    return ThreadpoolController().select(user_api="blas")


def available_cores() -> int:
    return os.process_cpu_count() or 1


@dataclass(frozen=True)
class Runtime:
    """Where models run. Batches run side by side on few threads each, so no thread spins while BLAS works."""

    device: str = "cpu"
    threads: int = available_cores()

    @property
    def workers(self) -> int:
        return 1 if self.device == "cuda" else min(self.threads, MOST_WORKERS)

    def open(
        self,
        model: onnx.ModelProto,
        folder: Path | None = None,
        *,
        optimize: bool = True,
        alone: bool = False,
        timed: bool = False,
        profile: Path | None = None,
    ) -> Session:
        """Load `model`, whose external data lies in `folder`. A session that runs `alone` takes every thread.

        One that is `timed` runs alone too, and searches for the fastest convolutions, as a deployed model does.
        """
        alone = alone or timed
        options = ort.SessionOptions()
        options.log_severity_level = FATAL_ONLY
        options.intra_op_num_threads = self.threads if alone else max(1, self.threads // self.workers)
        options.enable_mem_pattern = alone
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if folder is not None:
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
        if profile is not None:
            options.enable_profiling, options.profile_file_prefix = True, str(profile)
        if not optimize:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        cuda = {"use_tf32": 0, "cudnn_conv_algo_search": "EXHAUSTIVE" if timed else "HEURISTIC"}
        providers: list[Any] = [("CUDAExecutionProvider", cuda)] if self.device == "cuda" else []
        try:
            session = ort.InferenceSession(
                model.SerializeToString(), options, [*providers, "CPUExecutionProvider"], enable_fallback=0
            )
        except Exception as error:
            raise RunError(error) from error
        session._model_bytes = None  # kept only to change providers later, and as large as the weights
        return Session(session)

    @contextmanager
    def limiting_threads(self) -> Iterator[None]:
        """Hold BLAS, and torch if it is loaded, to our threads. The caller's own settings come back afterwards."""
        threads = min(self.threads, available_cores())  # threads that wait for a core spin
        with ExitStack() as restore:
            if torch := sys.modules.get("torch"):
                restore.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(threads)
            restore.enter_context(_blas().limit(limits=threads))
            yield

    def compute[T, R](self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """`map` for linear algebra: the workers share the cores, where each would otherwise ask BLAS for them all."""
        with _blas().limit(limits=max(1, self.threads // self.workers)):
            yield from self.map(function, items)

    def map[T, R](self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """`function` over `items` on the workers, in order, never more than a few results ahead."""
        if self.threads == 1:
            yield from map(function, items)
            return
        with ThreadPoolExecutor(self.workers) as pool:
            yield from pool.map(function, items, buffersize=self.workers + 1)
