"""How long models and their nodes take, on a machine that is doing other things too."""

import json
import re
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from pfa_onnx.runtime.sessions import Runtime, Session

RUNS_IN_A_TURN = 3  # the first ones find the other model's weights in the cache
SPELL_SECONDS = 0.1
PARTS = 4  # of the time spent, each of which gives a ratio of its own
STEADY = 1.03  # the highest of those ratios over the lowest
PROFILED_RUNS = 6
QUIET_QUANTILE = 0.25  # interference only ever adds time
PRODUCTS = re.compile("Conv|Gemm|MatMul")


@dataclass(frozen=True)
class Comparison:
    before_ms: float
    after_ms: float
    low: float  # the range of the speed-up
    high: float

    @property
    def speedup(self) -> float:
        return self.before_ms / self.after_ms


def compare(spell: Callable[[], Sequence[float]], most_seconds: float) -> Comparison:
    """Time two models, a `spell` of `latencies` at a time, until all parts of the time agree on their ratio."""
    spells: list[Sequence[float]] = []
    deadline = time.perf_counter() + most_seconds
    while True:
        spells += [spell() for _ in range(PARTS)]
        # As the parts grow, each is likelier to hold a quiet moment for both models.
        before, after = np.reshape(spells, (PARTS, -1, 2)).min(1).T
        low, high = float(min(before / after)), float(max(before / after))
        if high <= STEADY * low or time.perf_counter() >= deadline:
            return Comparison(float(before.min()), float(after.min()), low, high)


def latencies(sessions: Sequence[Session], feed: Mapping[str, Any]) -> list[float]:
    """Each session's fastest run in a short spell, in milliseconds. They take turns, so all meet the same load."""
    rounds: list[list[float]] = []
    deadline = time.perf_counter() + SPELL_SECONDS
    while not rounds or time.perf_counter() < deadline:
        rounds.append([min(_milliseconds(session, feed) for _ in range(RUNS_IN_A_TURN)) for session in sessions])
    return np.min(rounds, axis=0).tolist()


def _milliseconds(session: Session, feed: Mapping[str, Any]) -> float:
    start = time.perf_counter()
    session(feed)
    return 1000 * (time.perf_counter() - start)


def node_times(
    proto: onnx.ModelProto, folder: Path | None, feed: Mapping[str, Any], runtime: Runtime
) -> dict[str, float]:
    """Milliseconds per run of each top-level node, keyed by its first output. Nodes fused into another are absent."""
    nodes = proto.graph.node
    producer = {name: node for node in nodes for name in node.output}
    times: dict[str, float] = defaultdict(float)
    owner, waiting = None, 0.0
    for kernel, operator, milliseconds in _profile(_numbered(proto), folder, feed, runtime):
        # Fused kernels keep the name of one of their nodes, and blocked-layout ones the name of their output.
        number = re.search(r"<(\d+)>", kernel)
        node = nodes[int(number[1])] if number else producer.get(re.split("(?:_bn|_mul)?_nchwc", kernel)[0])
        waiting += milliseconds
        if node is not None:
            owner = (_product_behind(node, producer) if PRODUCTS.search(operator) else node).output[0]
        # What onnxruntime added itself is for the node before it, but a change of layout on the way in is for the next.
        if owner is not None and operator != "ReorderInput":
            times[owner] += waiting
            waiting = 0.0
    return dict(times)


def _numbered(proto: onnx.ModelProto) -> onnx.ModelProto:
    """A copy whose node names give their position, as the user's may be empty or repeated."""
    numbered = onnx.ModelProto()
    numbered.CopyFrom(proto)
    for number, node in enumerate(numbered.graph.node):
        node.name = f"<{number}>"
    return numbered


def _profile(
    proto: onnx.ModelProto, folder: Path | None, feed: Mapping[str, Any], runtime: Runtime
) -> list[tuple[str, str, float]]:
    """The name, operator and milliseconds of each kernel, in the order they run."""
    with tempfile.TemporaryDirectory() as scratch:
        session = runtime.open(proto, folder, timed=True, profile=Path(scratch) / "profile")
        for _ in range(PROFILED_RUNS):
            session(feed)
        events = json.loads(Path(session.raw.end_profiling()).read_bytes())
    durations = defaultdict(list)
    finished = np.inf
    for event in reversed(events):  # a kernel is logged when it ends, so those of its subgraphs come just before it
        if event["name"].endswith("_kernel_time") and event["ts"] <= finished:
            finished = event["ts"]
            durations[event["name"].removesuffix("_kernel_time"), event["args"]["op_name"]].append(event["dur"] / 1000)
    return [(*kernel, float(np.quantile(runs, QUIET_QUANTILE))) for kernel, runs in reversed(durations.items())]


def _product_behind(node: onnx.NodeProto, producer: Mapping[str, onnx.NodeProto]) -> onnx.NodeProto:
    """The Conv or MatMul that a bias, a BatchNorm and an activation were fused into."""
    candidates = [node]
    for _ in range(5):
        for candidate in candidates:
            if PRODUCTS.search(candidate.op_type):
                return candidate
        candidates = [producer[name] for candidate in candidates for name in candidate.input if name in producer]
    return node
