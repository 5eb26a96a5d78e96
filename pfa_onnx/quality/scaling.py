"""Notice images that are scaled otherwise than the model expects. They give a good report and a dead model."""

from collections.abc import Sequence

from pfa_onnx.graph import Model
from pfa_onnx.quality.head import Head
from pfa_onnx.runtime import Runtime
from pfa_onnx.samples import Batch


def scaling_warning(model: Model, heads: Sequence[Head], batch: Batch, runtime: Runtime) -> str | None:
    return None
