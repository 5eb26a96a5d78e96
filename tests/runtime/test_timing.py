import time
from dataclasses import astuple

import numpy as np
import pytest

from pfa_onnx.runtime import compare, latencies, node_times
from tests.support import RUNTIME, parse, random_feed


@pytest.fixture
def timed(monkeypatch):
    """Compares models of 2 ms and 1 ms on a fake clock. `delay` gives the seconds that the load adds to a run."""

    def timed(delay):
        clock, last = [0.0], [None]
        monkeypatch.setattr(time, "perf_counter", lambda: clock[0])

        def session(name, seconds):
            def call(feed):
                cold_cache = 0.001 * (last[0] != name)
                clock[0] += seconds + cold_cache + delay(name, clock[0])
                last[0] = name

            return call

        sessions = [session("before", 0.002), session("after", 0.001)]
        return compare(lambda: latencies(sessions, {}), 3), clock[0]

    return timed


def test_an_idle_machine_is_timed_briefly(timed):
    found, seconds = timed(lambda name, now: 0)
    assert astuple(found) == pytest.approx((2, 1, 2, 2))
    assert seconds < 0.5


def test_timing_goes_on_until_interruptions_no_longer_matter(timed):
    random = np.random.default_rng(0)
    found, seconds = timed(lambda name, now: random.uniform(0.002, 0.02) * (random.random() < 0.9))
    assert astuple(found) == pytest.approx((2, 1, 2, 2))
    assert 0.5 < seconds < 4


def test_a_ratio_that_never_settles_gives_its_range_in_time(timed):
    found, seconds = timed(lambda name, now: 0.001 * now * (name == "before"))
    assert found.low == pytest.approx(2, 0.01) and found.high > 4
    assert seconds < 4


def test_fused_kernels_are_charged_to_their_layers():
    model = parse(
        """g (float[N, 16, 24, 24] x) => (float[N, 64] y) {
            first = Conv(x, w, b) a = Relu(first)
            second = Conv(a, v, b) sum = Add(second, x) c = Relu(sum)
            flat = Flatten(c) third = MatMul(flat, m) y = Add(third, bias)
        }""",
        {"w": (16, 16, 1, 1), "v": (16, 16, 1, 1), "b": (16,), "m": (16 * 24 * 24, 64), "bias": (64,)},
    )
    times = node_times(model.proto, None, random_feed(model), RUNTIME)
    assert {"first", "second", "third"} <= set(times) <= {node.output[0] for node in model.proto.graph.node}
