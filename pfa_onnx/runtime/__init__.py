"""Run ONNX models: sessions, the device, threads and timing."""

from pfa_onnx.runtime.devices import choose_runtime, describe
from pfa_onnx.runtime.sessions import MOST_WORKERS, RunError, Runtime, Session
from pfa_onnx.runtime.timing import Comparison, compare, latencies, node_times

__all__ = [
    "MOST_WORKERS",
    "Comparison",
    "RunError",
    "Runtime",
    "Session",
    "choose_runtime",
    "compare",
    "describe",
    "latencies",
    "node_times",
]
