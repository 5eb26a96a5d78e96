"""The benchmark's clocks. As a program, it prints one file's speed-up over another at batch 1."""

import subprocess
import sys
from pathlib import Path
from statistics import median
from time import perf_counter

import onnxruntime as ort

from bench.cases import CASES, Case
from bench.dataset import Feed, count
from bench.inference import batches, open_session

SECONDS = 2


def speedup(case: Case, model: Path) -> float:
    """Measured in a fresh process, so that nothing this one has loaded or warmed plays a part."""
    return float(subprocess.check_output([sys.executable, "-m", "bench.timing", case.name, model]))


def pass_seconds(case: Case) -> float:
    """The time that the original takes over the calibration set, scaled up from its first few seconds."""
    session, samples = open_session(case.model), case.samples("calibration")
    _time(session, next(batches(samples, case.batch)))
    spent, done = 0.0, 0
    for feed in batches(samples, case.batch):
        spent, done = spent + _time(session, feed), done + count(feed)
        if spent > SECONDS:
            break
    return spent * count(samples) / done


def _interleaved_speedup(case: Case, model: Path) -> float:
    """Turns of a few runs each: both files meet the same load, and each is timed with its weights in the cache."""
    sessions, feed = [open_session(case.model), open_session(model)], case.one_sample()
    ratios: list[float] = []
    end = perf_counter() + SECONDS
    while len(ratios) < 5 or perf_counter() < end:
        before, after = (min(_time(session, feed) for _ in range(3)) for session in sessions)
        ratios.append(before / after)
    return median(ratios)


def _time(session: ort.InferenceSession, feed: Feed) -> float:
    start = perf_counter()
    session.run(None, feed)
    return perf_counter() - start


if __name__ == "__main__":
    print(_interleaved_speedup(CASES[sys.argv[1]], Path(sys.argv[2])))
