"""Refuse, before any work, a path that cannot be written or that would overwrite something the job reads or writes."""

import os
import re
from typing import Any

from pfa_onnx.errors import BadInput
from pfa_onnx.graph import Model, check_destination
from pfa_onnx.options import Options
from pfa_onnx.report import check_report_path
from pfa_onnx.samples import check_samples_path


def check_destinations(model: Model, data: Any, options: Options) -> None:
    output = None if options.dry_run else options.output
    if output is not None:
        check_destination(output, model)
    for path in options.reports:
        check_report_path(path)
    if options.save_samples is not None:
        check_samples_path(options.save_samples)
    read = {"the model": model.path, "--data": data, "--eval-data": options.eval_data, "--labels": options.labels}
    read |= {"--recipe": options.recipe, "--metric": options.metric, "--preprocess": options.preprocess}
    paths = {role: os.fspath(path) for role, path in read.items() if isinstance(path, str | os.PathLike)}
    taken = {os.path.realpath(re.sub(r"(?<=\.py):\w+$", "", path)): role for role, path in paths.items()}
    taken |= {os.path.realpath(file): "the model's weights" for file in model.data_files}
    written = [("-o", output), ("--save-samples", options.save_samples), *(("--report", p) for p in options.reports)]
    for role, target in written:
        if target is not None and (other := taken.setdefault(os.path.realpath(target), role)) != role:
            raise BadInput(f"{role} {target} would overwrite the file of {other}. Choose another path.")
