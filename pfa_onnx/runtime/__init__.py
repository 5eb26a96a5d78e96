"""Run ONNX models: sessions, the device, threads and timing."""

from pfa_onnx.runtime.devices import choose_runtime, describe
from pfa_onnx.runtime.sessions import RunError, Runtime, Session
from pfa_onnx.runtime.timing import latencies, node_times

__all__ = ["RunError", "Runtime", "Session", "choose_runtime", "describe", "latencies", "node_times"]
