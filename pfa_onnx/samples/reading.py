"""Samples from whatever the user has."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from pfa_onnx import limits
from pfa_onnx.errors import BadInput
from pfa_onnx.samples.arrays import from_arrays, open_arrays
from pfa_onnx.samples.inputs import Input, Shapes
from pfa_onnx.samples.sets import Samples
from pfa_onnx.samples.streams import as_array, calibration_feeds, from_stream
from pfa_onnx.samples.survey import survey


def read_samples(
    data: Any,
    inputs: Sequence[Input],
    metadata: Mapping[str, str],
    *,
    model_path: Any = None,
    preprocess: Any = None,
    labels: Any = None,
    shapes: Shapes | None = None,
) -> Samples:
    if isinstance(data, Samples):
        return data
    if isinstance(data, str | PathLike):
        with open_arrays(Path(data)) as arrays:
            found = from_arrays(arrays, inputs, labelled=False)
    elif isinstance(data, Mapping):
        found = from_arrays({k: as_array(v) for k, v in data.items()}, inputs, labelled=False)
    elif hasattr(data, "shape"):
        found = from_arrays({"arr_0": as_array(data)}, inputs, labelled=False)
    else:
        found = from_stream(calibration_feeds(data) if hasattr(data, "get_next") else data, inputs, labelled=False)
    if len(found) < limits.FEWEST_SAMPLES:
        raise BadInput("Too few samples.")
    if isinstance(labels, str | PathLike):
        labels = np.load(labels)
    from threadpoolctl import threadpool_limits
    with threadpool_limits(1):
        table = survey(found, labels)
    return Samples(table, np.arange(len(found)), "samples", found.notes)
