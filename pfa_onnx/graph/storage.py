"""Stored tensors: where they sit in a model, and how their bytes are read and written."""

import math
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from onnx import AttributeProto, NodeProto, SparseTensorProto, TensorProto, helper, numpy_helper

from pfa_onnx.graph.nodes import copied, nested_nodes, subgraphs

ALIGNMENT = 64  # of tensors in a data file, so that they can be mapped and used where they lie
SMALL_BYTES = 1024  # smaller tensors stay in the model file, where shape inference can read them
COPY_BYTES = 16 << 20
PACKED_BITS = {"int4": 4, "uint4": 4, "float4_e2m1fn": 4, "int2": 2, "uint2": 2}
LITERAL_TYPES = {"value_float": np.float32, "value_int": np.int64, "value_string": object}


class TemporaryFolder:
    """A folder that goes when the last reference to it does."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="pfa-onnx-")).resolve()
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


def tensors_within(nodes: Iterable[NodeProto]) -> Iterator[TensorProto]:
    """The tensors in these nodes' attributes and subgraphs."""
    for node in nested_nodes(nodes):
        yield from (entry.t for entry in node.attribute if entry.type == AttributeProto.TENSOR)
        for graph in subgraphs(node):
            yield from graph.initializer


def all_tensors(proto: onnx.ModelProto) -> Iterator[TensorProto]:
    yield from proto.graph.initializer
    for body in [proto.graph, *proto.functions]:
        yield from tensors_within(body.node)


def dtype_of(tensor: TensorProto) -> np.dtype:
    return np.dtype(helper.tensor_dtype_to_np_dtype(tensor.data_type))


def is_float(dtype: np.dtype) -> bool:
    """Also true of bfloat16 and the 8-bit floats, which numpy does not class as floating."""
    return "float" in dtype.name


def is_plain(dtype: np.dtype) -> bool:
    """Whether numpy itself has this numeric type, so that onnxruntime takes an array of it."""
    return dtype.isbuiltin != 2 and dtype.kind in "biuf"


def raw_bytes(shape: Iterable[int], dtype: np.dtype) -> int:
    return -(-math.prod(shape) * PACKED_BITS.get(dtype.name, 8 * dtype.itemsize) // 8)


def byte_count(tensor: TensorProto) -> int:
    return raw_bytes(tensor.dims, dtype_of(tensor))


def is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def place_of(tensor: TensorProto) -> tuple[str, int]:
    """The file and offset of an external tensor."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    return entries.get("location", ""), int(entries.get("offset") or 0)


def point_at(tensor: TensorProto, location: str, offset: int) -> None:
    tensor.data_location = TensorProto.EXTERNAL
    del tensor.external_data[:]
    for key, value in [("location", location), ("offset", offset), ("length", byte_count(tensor))]:
        tensor.external_data.add(key=key, value=str(value))


def external_chunks(tensor: TensorProto, folder: Path | None) -> Iterator[bytes]:
    assert folder is not None
    location, offset = place_of(tensor)
    length = byte_count(tensor)
    with open(folder / location, "rb") as file:
        file.seek(offset)
        for start in range(0, length, COPY_BYTES):
            yield file.read(min(COPY_BYTES, length - start))


def embed(tensor: TensorProto, folder: Path | None) -> None:
    """Bring an external tensor's bytes into its message."""
    tensor.raw_data = b"".join(external_chunks(tensor, folder))
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")


def read_array(tensor: TensorProto, folder: Path | None) -> np.ndarray:
    """The tensor's value. External data is mapped, and leaves memory with the array."""
    if is_external(tensor):
        if folder is not None and is_plain(dtype_of(tensor)):
            location, offset = place_of(tensor)
            return np.asarray(np.memmap(folder / location, dtype_of(tensor), "r", offset, tuple(tensor.dims)))
        tensor = copied(tensor)
        embed(tensor, folder)
    return numpy_helper.to_array(tensor)


def densified(sparse: SparseTensorProto) -> TensorProto:
    values, indices = numpy_helper.to_array(sparse.values), numpy_helper.to_array(sparse.indices)
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
    return numpy_helper.from_array(dense)


def constant_tensor(node: NodeProto) -> TensorProto:
    """The tensor in a Constant node, however it is spelled."""
    entry = node.attribute[0]
    if entry.name == "value":
        return entry.t
    if entry.name == "sparse_value":
        return densified(entry.sparse_tensor)
    return numpy_helper.from_array(np.array(helper.get_attribute_value(entry), LITERAL_TYPES[entry.name.rstrip("s")]))


class DataFile:
    """Appends tensors to an external-data file, one at a time."""

    def __init__(self, file: BinaryIO, location: str) -> None:
        self._file, self._location = file, location

    def holds(self, tensor: TensorProto) -> bool:
        return place_of(tensor)[0] == self._location

    def store(self, tensor: TensorProto, folder: Path | None) -> TensorProto:
        """A tensor that points at a copy, in this file, of the bytes of `tensor`, whose own data is in `folder`."""
        if is_external(tensor):
            chunks: Iterable[bytes] = external_chunks(tensor, folder)
        elif tensor.HasField("raw_data") and byte_count(tensor) >= SMALL_BYTES:
            chunks = [tensor.raw_data]
        else:
            return tensor
        return self._append(copied(tensor, without=["raw_data"]), chunks)

    def store_array(self, name: str, array: np.ndarray) -> TensorProto:
        if array.nbytes < SMALL_BYTES or not is_plain(array.dtype):
            return self.store(numpy_helper.from_array(array, name), None)
        tensor = TensorProto(name=name, dims=array.shape, data_type=helper.np_dtype_to_tensor_dtype(array.dtype))
        return self._append(tensor, [np.ascontiguousarray(array).data])

    def _append(self, tensor: TensorProto, chunks: Iterable[bytes | memoryview]) -> TensorProto:
        self._file.write(bytes(-self._file.tell() % ALIGNMENT))
        point_at(tensor, self._location, self._file.tell())
        self._file.writelines(chunks)
        return tensor
