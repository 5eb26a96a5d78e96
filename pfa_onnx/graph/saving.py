"""Write a model, and its external data, without ever harming the input."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pfa_onnx.errors import BadInput
from pfa_onnx.files import atomic_write, check_writable
from pfa_onnx.graph.model import Model
from pfa_onnx.graph.nodes import copied
from pfa_onnx.graph.storage import DataFile, TemporaryFolder

MOST_EMBEDDED_BYTES = 1900 << 20  # protobuf stops at 2 GB


def data_path(path: Path) -> Path:
    return path.with_name(path.name + ".data")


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
    written = [path, data_path(path)] if source.data_files else [path]
    for target in filter(os.path.exists, written):
        for own in filter(None, [source.path, *source.data_files]):
            if own.exists() and target.samefile(own):
                what = "the input model" if own == source.path else "the input model's data file"
                raise BadInput(f"Writing {target} would overwrite {what}. Choose another output path with -o.")
        check_writable(target)


def save(model: Model, path: str | os.PathLike[str]) -> Model:
    """Write the model. One with external data gets a single data file beside it, which appears first."""
    path = Path(path)
    proto, folder = model.proto, None
    with ExitStack() as written:
        model_file = written.enter_context(atomic_write(path))
        if model.external_tensors:
            proto, folder = copied(proto), path.parent.resolve()
            with open(written.enter_context(atomic_write(data_path(path))), "wb") as file:
                data = DataFile(file, data_path(path).name)
                for tensor in Model(proto).external_tensors:
                    tensor.CopyFrom(data.store(tensor, model.folder))
        model_file.write_bytes(proto.SerializeToString(deterministic=True))
    return Model(proto, folder, path)
