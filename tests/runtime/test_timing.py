import itertools
import time

import pytest

from pfa_onnx.runtime import latencies, node_times
from tests.support import RUNTIME, parse, random_feed


def test_latencies_take_turns_and_shrug_off_interruptions(monkeypatch):
    clock, order = [0.0], []
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])

    def session(name: str, seconds: float):
        delays = itertools.cycle([0.05, 0, 0])

        def call(feed):
            order.append(name)
            clock[0] += seconds + next(delays)

        return call

    assert latencies([session("a", 0.002), session("b", 0.001)], {}) == pytest.approx([2, 1])
    assert order == ["a", "b"] * (len(order) // 2)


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
