"""Write a model, and its external data, without ever harming the input."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from onnx import ModelProto

from pfa_onnx.errors import BadInput
from pfa_onnx.files import all_or_none, atomic_link, atomic_write, check_writable
from pfa_onnx.graph.model import Model
from pfa_onnx.graph.nodes import copied
from pfa_onnx.graph.storage import DataFile, TemporaryFolder

MOST_EMBEDDED_BYTES = 1900 << 20  # protobuf stops at 2 GB


def data_path(path: Path) -> Path:
    """Beside the model's real file, if `path` is a link."""
    real = Path(os.path.realpath(path))
    return real.with_name(real.name + ".data")


def _data_link(path: Path) -> Path | None:
    """A model that is opened through a link looks for its data beside the link, so another link must lead on."""
    data = data_path(path)
    link = path.with_name(data.name)
    if path.parent.resolve() == data.parent:
        return None
    if os.path.exists(link) and os.path.realpath(link) != os.path.realpath(data):
        raise BadInput(
            f"{path} is a link, and a model opened through it would take {link} for its weights. "
            f"Move that file away, or give -o {os.path.realpath(path)}."
        )
    return link


@contextmanager
def temporary_space() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInput(
            f"A large model's weights cannot be kept in the temporary folder: {error.strerror}. "
            "Free some space, or set TMPDIR to another folder."
        ) from error


@contextmanager
def temporary_data() -> Iterator[tuple[TemporaryFolder, DataFile]]:
    with temporary_space():
        folder = TemporaryFolder()
        # Every tensor repeats this name. A long one keeps Model.size from falling short of the saved size.
        name = f"weights-not-yet-saved-in-{folder.path.name}.data"
        with open(folder.path / name, "wb") as file:
            yield folder, DataFile(file, name)


def check_destination(path: str | os.PathLike[str], source: Model) -> None:
    """Refuse, before any work, an output that would replace one of the input's files or cannot be written."""
    path = Path(path)
    check_writable(path)
    written = [path, data_path(path)] if source.external_tensors else [path]
    for target in filter(os.path.exists, written):
        for own in filter(None, [source.path, *source.data_files]):
            if own.exists() and target.samefile(own):
                what = "the input model" if own == source.path else "the input model's data file"
                raise BadInput(f"Writing {target} would overwrite {what}. Choose another output path with -o.")
    if source.external_tensors:
        for target in filter(None, [data_path(path), _data_link(path)]):
            check_writable(target, through_link=False)


def save(model: Model, path: str | os.PathLike[str]) -> Model:
    """Write the model. One with external data gets a single data file beside it."""
    path = Path(path)
    proto, folder = model.proto, None
    with all_or_none():
        if model.external_tensors:
            proto, folder = _with_data_saved(model, path), data_path(path).parent
        with atomic_write(path) as scratch:
            scratch.write_bytes(proto.SerializeToString(deterministic=True))
    return Model(proto, folder, path)


def _with_data_saved(model: Model, path: Path) -> ModelProto:
    proto, place = copied(model.proto), data_path(path)
    # Not through a link: runtimes refuse data outside the model's folder, and it may be another model's.
    with atomic_write(place, through_link=False) as scratch, open(scratch, "wb") as file:
        data = DataFile(file, place.name)
        for tensor in Model(proto).external_tensors:
            tensor.CopyFrom(data.store(tensor, model.folder))
    if link := _data_link(path):
        atomic_link(link, place)
    return proto
