"""The check that every model passes before it is written."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from pfa_onnx.graph import Feed, Model, save
from pfa_onnx.runtime import RunError, Runtime

KEPT_FIELDS = (
    "ir_version",
    "opset_import",
    "metadata_props",
    "producer_name",
    "producer_version",
    "domain",
    "model_version",
    "doc_string",
)
# The operands whose values set the shape of an operator's result. With a subgraph, any may.
SIZING_OPERANDS = {
    **dict.fromkeys(("NonZero", "NonMaxSuppression", "Unique", "Range", "ConstantOfShape", "If", "Loop"), 0),
    **dict.fromkeys(("Compress", "Reshape", "Expand", "Tile", "Slice", "Pad", "Resize", "TopK", "Split"), 1),
}


class Invalid(RuntimeError):
    """The pruned model is broken, in a way that the original is not."""


@dataclass(frozen=True)
class Result:
    shape: tuple[int, ...]
    finite: bool


def verify(original: Model, pruned: Model, feeds: Sequence[Feed], runtime: Runtime) -> None:
    """Raise Invalid unless `pruned` can stand in for `original`."""
    _check_interface(original, pruned)
    if (fault := _checker_fault(pruned, full=True)) and not _checker_fault(original, full=True):
        raise Invalid(f"it fails the ONNX checker: {fault}")
    if fault and (fault := _checker_fault(pruned, full=False)) and not _checker_fault(original, full=False):
        raise Invalid(f"it fails the ONNX checker: {fault}")

    expected = _results(original, feeds, runtime)
    try:
        found = _results(pruned, feeds, runtime)
    except RunError as error:
        raise Invalid(f"it does not run: {error}") from error
    free = sized_by_data(original)
    for before, after in zip(expected, found):
        for name, result in before.items():
            shape = after[name].shape
            if len(shape) != len(result.shape) or (shape != result.shape and name not in free):
                raise Invalid(f"its output {name} has the shape {list(shape)}, not {list(result.shape)}")
            if result.finite and not after[name].finite:
                raise Invalid(f"its output {name} holds NaN or infinity")


def _check_interface(original: Model, pruned: Model) -> None:
    for (what, before), after in zip(_interface(original).items(), _interface(pruned).values()):
        if before != after:
            raise Invalid(f"its {what} changed")


def _interface(model: Model) -> dict[str, Any]:
    graph, data = model.proto.graph, {value.name for value in model.inputs}
    fields = {name: getattr(model.proto, name) for name in KEPT_FIELDS}
    return fields | {"inputs": [value for value in graph.input if value.name in data], "outputs": list(graph.output)}


def _checker_fault(model: Model, *, full: bool) -> str | None:
    try:
        if model.folder is None:
            onnx.checker.check_model(model.proto, full_check=full)
        else:  # only by path does the checker find external data
            with tempfile.TemporaryDirectory(prefix="pfa-onnx-") as folder:
                path = model.path or Path(folder) / "model.onnx"
                if model.path is None:
                    save(model, path)
                onnx.checker.check_model(path, full_check=full)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return " ".join(str(error).split())[:300]
    return None


def _results(model: Model, feeds: Sequence[Feed], runtime: Runtime) -> list[dict[str, Result]]:
    """With optimisations off: onnxruntime's change of layout pads channels, and so hides a mismatched cut."""
    session = runtime.open(model.proto, model.folder, optimize=False, alone=True)
    return [
        {
            name: Result(value.shape, value.dtype.kind != "f" or bool(np.isfinite(value).all()))
            for name, value in session(feed).items()
            if isinstance(value, np.ndarray)
        }
        for feed in feeds
    ]


def sized_by_data(model: Model) -> set[str]:
    """The tensors whose shape may depend on what the layers compute, as a detector's list of boxes does."""
    computed, sized = {value.name for value in model.inputs}, set[str]()
    for node in model.proto.graph.node:
        sizing = node.input[SIZING_OPERANDS.get(node.op_type, len(node.input)) :]
        if sized.intersection(node.input) or computed.intersection(sizing) or node.op_type == "Loop":
            sized.update(node.output)
        if sized.intersection(node.output) or (
            computed.intersection(node.input) and node.op_type not in ("Shape", "Size")
        ):
            computed.update(node.output)
    return sized
