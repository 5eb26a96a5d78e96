"""A model whose external data stays on disk."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx

from pfa_onnx.graph.nodes import copied
from pfa_onnx.graph.storage import ALIGNMENT, TemporaryFolder, all_tensors, byte_count, embed, is_external
from pfa_onnx.samples import Input


@dataclass(frozen=True)
class Model:
    proto: onnx.ModelProto = field(repr=False)
    folder: Path | None = None  # where its external data lies, if it has any
    path: Path | None = None  # the file it was read from or saved to
    data_files: tuple[Path, ...] = ()  # those that it was read with
    temporary: TemporaryFolder | None = field(default=None, repr=False)  # keeps `folder` from being deleted

    @cached_property
    def inputs(self) -> list[Input]:
        """The data inputs. Many files also list their initializers as inputs."""
        graph = self.proto.graph
        stored = {tensor.name for tensor in [*graph.initializer, *(s.values for s in graph.sparse_initializer)]}
        return [_declared(value) for value in graph.input if value.name not in stored]

    @property
    def metadata(self) -> dict[str, str]:
        return {entry.key: entry.value for entry in self.proto.metadata_props}

    @property
    def external_tensors(self) -> list[onnx.TensorProto]:
        return [tensor for tensor in all_tensors(self.proto) if is_external(tensor)]

    @cached_property
    def size(self) -> int:
        """Bytes as saved, with external data."""
        lengths = [byte_count(tensor) for tensor in self.external_tensors]
        return self.proto.ByteSize() + sum(lengths) + sum(-length % ALIGNMENT for length in lengths[:-1])


def _declared(value: onnx.ValueInfoProto) -> Input:
    tensor = value.type.tensor_type
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    return Input(value.name, dtype, tuple(map(_size, tensor.shape.dim)) if tensor.HasField("shape") else None)


def _size(dimension: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dimension.dim_value > 0:
        return dimension.dim_value
    return None if dimension.dim_param in ("", "?", "-1", "None") else dimension.dim_param


def in_memory(model: Model) -> onnx.ModelProto:
    """The model with all its weights inside the message."""
    if not model.external_tensors:
        return model.proto
    whole = Model(copied(model.proto))
    for tensor in whole.external_tensors:
        embed(tensor, model.folder)
    return whole.proto


def expose(model: Model, tensors: Iterable[str]) -> Model:
    """The same model with further top-level tensors as outputs."""
    outputs = {value.name for value in model.proto.graph.output}
    further = [name for name in dict.fromkeys(tensors) if name not in outputs]
    if not further:
        return model
    proto = copied(model.proto)
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in further)
    return replace(model, proto=proto, path=None)
