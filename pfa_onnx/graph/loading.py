"""Read a model, and refuse in plain words one that cannot be used."""

import os
from collections.abc import Iterable
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from pfa_onnx.errors import BadInput
from pfa_onnx.graph.flatten import called, local_functions
from pfa_onnx.graph.model import Model
from pfa_onnx.graph.nodes import copied, subgraphs
from pfa_onnx.graph.saving import MOST_EMBEDDED_BYTES, temporary_data
from pfa_onnx.graph.storage import SMALL_BYTES, all_tensors, byte_count, embed, is_external, place_of, point_at
from pfa_onnx.limits import MOST_NESTING, MOST_NODES

LFS_POINTER = b"version https://git-lfs"
PROTOBUF_BYTES = 2**31
IR_VERSION_TAG = b"\x08"  # the first byte of every model that an exporter writes
OLDEST_OPSET = 7  # onnxruntime has no kernels for earlier ones


def load(source: str | os.PathLike[str] | onnx.ModelProto) -> Model:
    """The model in a file, or the caller's own message, which is never changed."""
    if isinstance(source, onnx.ModelProto):
        _check(source, "The model")
        return _from_memory(source)
    if not isinstance(source, str | os.PathLike):
        raise BadInput(
            f"The model is a {type(source).__name__}. Give the path of an .onnx file, or an onnx.ModelProto."
        )
    path = Path(source)
    proto = _parse(path)
    _check(proto, str(path))
    return _with_data(proto, path)


def _parse(path: Path) -> onnx.ModelProto:
    if not os.path.isfile(path):
        problem = "is not a file" if os.path.exists(path) else "does not exist"
        raise BadInput(f"The model {path} {problem}. Give the path of an .onnx file.")
    try:
        if path.stat().st_size >= PROTOBUF_BYTES:
            raise BadInput(f"{path} is over 2 GB, which no ONNX file can be. Export the model with external data.")
        content = path.read_bytes()
    except OSError as error:
        raise BadInput(f"The model {path} cannot be read: {error.strerror}. Check its permissions.") from error
    if content.startswith(LFS_POINTER):
        raise BadInput(f"{path} is a Git LFS pointer, not the model itself. Fetch the model with `git lfs pull`.")
    if not content:
        raise BadInput(f"{path} is empty. Download or export the model again.")
    try:
        return onnx.ModelProto.FromString(content)
    except DecodeError as error:
        if content.startswith(IR_VERSION_TAG):
            raise BadInput(f"{path} is truncated or damaged. Download or export the model again.") from error
        raise BadInput(f"{path} is not an ONNX model. Export the model to ONNX, and give that file.") from error


def _check(proto: onnx.ModelProto, subject: str) -> None:
    if not (proto.graph.node and proto.graph.output and proto.opset_import):
        raise BadInput(f"{subject} is truncated or is not an ONNX model: it has no whole graph. Export it again.")
    for opset in proto.opset_import:
        if opset.domain in ("", "ai.onnx") and opset.version < OLDEST_OPSET:
            raise BadInput(
                f"{subject} uses opset {opset.version}, and onnxruntime runs {OLDEST_OPSET} and later. "
                "Convert it with onnx.version_converter."
            )
    _check_limits(proto, subject)
    known_types = onnx.helper.get_all_tensor_dtypes()
    for tensor in all_tensors(proto):
        if tensor.data_type not in known_types or min(tensor.dims, default=0) < 0:
            raise BadInput(f"{subject} is damaged: tensor '{tensor.name}' has no valid type or shape. Export it again.")
    for value in proto.graph.input:
        if value.type.tensor_type.elem_type not in known_types:
            raise BadInput(f"{subject} has an input, '{value.name}', that is no tensor. Export it with tensor inputs.")
    if not Model(proto).inputs:
        raise BadInput(f"{subject} has no inputs, so there are no responses to observe. Export it with its inputs.")


def _check_limits(proto: onnx.ModelProto, subject: str) -> None:
    """Count what inlining would make without making it: a small file can call functions exponentially often."""
    functions = local_functions(proto)
    counted: dict[tuple[int, int], int] = {}

    def count(nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        if depth > MOST_NESTING:
            raise BadInput(
                f"{subject} nests subgraphs and functions more than {MOST_NESTING} deep, which is the limit. "
                "Export it with its functions inlined."
            )
        total = 0
        for node in nodes:
            total += 1 + sum(count(graph.node, depth + 1) for graph in subgraphs(node))
            if function := called(node, functions):
                if (id(function), depth) not in counted:
                    counted[id(function), depth] = count(function.node, depth + 1)
                total += counted[id(function), depth]
            if total > MOST_NODES:
                raise BadInput(
                    f"{subject} has more than {MOST_NODES:,} nodes, which is the limit. "
                    "Prune it in parts (onnx.utils.extract_model)."
                )
        return total

    count(proto.graph.node, 0)


def _from_memory(proto: onnx.ModelProto) -> Model:
    if any(map(is_external, all_tensors(proto))):
        raise BadInput("The model's weights are in a data file that was not loaded. Pass the model's path instead.")
    if sum(map(byte_count, all_tensors(proto))) <= MOST_EMBEDDED_BYTES:
        return Model(proto)
    light = copied(proto, without=["graph"])
    light.graph.CopyFrom(copied(proto.graph, without=["initializer"]))
    with temporary_data() as (folder, data):
        light.graph.initializer.extend(data.store(tensor, None) for tensor in proto.graph.initializer)
    return Model(light, folder.path, temporary=folder)


def _with_data(proto: onnx.ModelProto, path: Path) -> Model:
    """The model with its external data found, and every location made a plain path inside one folder."""
    tensors = Model(proto).external_tensors
    try:
        places = [place_of(tensor) for tensor in tensors]
        files = {location: (path.parent / location).resolve() for location in dict(places)}
    except (ValueError, RuntimeError, OSError) as error:
        raise BadInput(f"{path} is damaged: it gives no valid place for its weights. Export it again.") from error
    if not files:
        return Model(proto, None, path)
    folder = path.parent.resolve()
    if all(file.is_relative_to(path.resolve().parent) for file in files.values()):
        folder = path.resolve().parent  # a download cache makes both the model and its data links into one store
    for location, file in files.items():
        if Path(location).is_absolute() or not file.is_relative_to(folder):
            raise BadInput(
                f"{path} keeps weights in '{location}', which leads out of the model's folder and is not read. "
                "Save the model with its data file beside it."
            )
        if not (os.path.isfile(file) and os.access(file, os.R_OK)):
            raise BadInput(
                f"{path} keeps its weights in '{location}', which is missing or unreadable. Put it in {path.parent}."
            )
    for tensor, (location, offset) in zip(tensors, places):
        if not 0 <= offset <= files[location].stat().st_size - byte_count(tensor):
            raise BadInput(
                f"The data file {path.parent / location} is too short for tensor '{tensor.name}'. "
                "Download it again, or run `git lfs pull` if it came from Git."
            )
        point_at(tensor, files[location].relative_to(folder).as_posix(), offset)
        if byte_count(tensor) < SMALL_BYTES:
            embed(tensor, folder)
    return Model(proto, folder, path, tuple(files.values()))
