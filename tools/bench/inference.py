"""Running a model in onnxruntime on the CPU."""

import os
from collections.abc import Iterator
from pathlib import Path

import onnxruntime as ort

from bench.dataset import Feed, count, take


def open_session(model: Path, optimise: bool = True, profile: Path | None = None) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = os.process_cpu_count()  # onnxruntime would take every core, even under taskset
    # An idle session's threads would otherwise spin on the cores that the next session is timed on.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if not optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    if profile:
        options.enable_profiling, options.profile_file_prefix = True, str(profile)
        # A profile leaves out the shapes of prepacked weights.
        options.add_session_config_entry("session.disable_prepacking", "1")
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def batches(samples: Feed, size: int) -> Iterator[Feed]:
    for start in range(0, count(samples), size):
        yield take(samples, slice(start, start + size))
