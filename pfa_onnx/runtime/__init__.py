"""Run ONNX models: sessions, the device, threads and timing."""

from pfa_onnx.runtime.sessions import Runtime, RunError, Session

__all__ = ["RunError", "Runtime", "Session"]
