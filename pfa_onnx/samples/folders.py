"""The files of a folder, and folders of saved tensors."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from pfa_onnx import limits
from pfa_onnx.errors import BadInput
from pfa_onnx.samples.arrays import numeric, open_arrays
from pfa_onnx.samples.inputs import Feed, Input
from pfa_onnx.samples.storage import check_count

LITTER = ("__MACOSX", "Thumbs.db", "desktop.ini")
TENSOR_FILE = re.compile(r"input_\d+\.pb")


def natural_order(name: str) -> list[str | int]:
    """A sort key that puts frame2 before frame10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d{1,18})", name))]


def list_files(folder: Path) -> list[Path]:
    """Every visible file at any depth, relative to `folder`, sorted. Links are followed, each folder once."""
    files: list[Path] = []
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        folders[:] = [] if real in seen else sorted(filter(_visible, folders))
        if real not in seen:
            inside = Path(parent).relative_to(folder)
            files += [inside / name for name in names if _visible(name) and _is_file(Path(parent, name))]
        seen.add(real)
        check_count(len(files))
    return sorted(files, key=lambda file: file.parts)


def _is_file(path: Path) -> bool:
    """A broken link counts, so that its reader reports it: a data set may be only half fetched."""
    return os.path.isfile(path) or not os.path.exists(path)


def _visible(name: str) -> bool:
    return not name.startswith(".") and name not in LITTER


def tensor_feeds(folder: Path, files: Sequence[Path], inputs: Sequence[Input]) -> Iterator[Feed]:
    """The ONNX zoo's test_data_set_N/input_N.pb. Their tensors go by name if all are named rightly, else in order."""
    names = {value.name for value in inputs}
    ordered = sorted(files, key=lambda file: (natural_order(str(file.parent)), natural_order(file.name)))
    for _, group in groupby(ordered, lambda file: file.parent):
        tensors = [_read_tensor(folder / file) for file in group]
        by_name = names <= {name for name, _ in tensors}
        yield {name if by_name else f"arr_{index}": array for index, (name, array) in enumerate(tensors)}


def _read_tensor(path: Path) -> tuple[str, np.ndarray]:
    import onnx
    from google.protobuf.message import DecodeError

    if path.stat().st_size > limits.SAMPLE_BYTES:
        raise BadInput(f"{path} is over the limit of {limits.SAMPLE_BYTES >> 20} MiB. Use smaller samples.")
    try:
        tensor = onnx.load_tensor_from_string(path.read_bytes())
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise ValueError("its values are in another file")
        return tensor.name, onnx.numpy_helper.to_array(tensor)
    except (DecodeError, ValueError, TypeError, KeyError) as error:
        raise BadInput(
            f"{path} does not hold an ONNX tensor and its values. Save it again with onnx.save_tensor."
        ) from error


def array_feed(path: Path) -> Feed:
    """A sample or a batch in its own .npy or .npz."""
    with open_arrays(path) as arrays:
        return {name: numeric(stored) for name, stored in arrays.items() if stored.dtype.kind in "fiub"}


def beside_model(model_path: Path | None, name: str) -> Path | None:
    """The model's file of that name. Hugging Face repositories keep the model in onnx/, and the rest one level up."""
    if model_path is None:
        return None
    folder = model_path.absolute().parent
    places = [folder, folder.parent] if folder.name == "onnx" else [folder]
    return next((place / name for place in places if (place / name).is_file()), None)
