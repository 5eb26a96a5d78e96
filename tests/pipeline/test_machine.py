"""What a job takes from the machine, and what it does when the machine runs out."""

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from pfa_onnx import BadInput, prune
from pfa_onnx.runtime import RunError
from tests.pipeline.models import cnn, images


def test_threads_are_held_for_the_job_and_given_back():
    torch = pytest.importorskip("torch")

    def threads():
        return {torch.get_num_threads(), *(p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas")}

    seen, own = set(), torch.get_num_threads()

    def metric(path):
        seen.update(threads())
        return 90

    with threadpool_limits(3, "blas"):
        prune(cnn(), images(), macs=0.5, threads=1, metric=metric)
        assert seen == {1}
        assert threads() == {3, own}


@pytest.mark.parametrize("stage", ["job.prepare", "sizing.answer", "timing.latencies"])
def test_running_out_of_memory_at_any_stage_is_a_message(monkeypatch, stage):
    def fail(*_):
        raise RunError(RuntimeError("CUBLAS failure 3: the resource allocation failed"))

    monkeypatch.setattr(f"pfa_onnx.pipeline.{stage}", fail)
    with pytest.raises(BadInput, match="Out of memory"):
        prune(cnn(), images(), energy=0.9, specialize=True)
