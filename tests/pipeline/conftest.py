import pytest


@pytest.fixture(autouse=True)
def no_clock(monkeypatch):
    """The report's timing would be most of a small run."""
    monkeypatch.setattr("pfa_onnx.pipeline.timing.latencies", lambda sessions, *_: [1.0] * len(sessions))
