"""Samples from whatever the user has: choose the reader, then check what it found."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from pfa_onnx import limits
from pfa_onnx.errors import BadInput
from pfa_onnx.files import load_function, users_code
from pfa_onnx.samples.arrays import LABELS_KEY, UNNAMED, Stored, from_arrays, numeric, open_arrays
from pfa_onnx.samples.features import from_features
from pfa_onnx.samples.folders import TENSOR_FILE, array_feed, list_files, tensor_feeds
from pfa_onnx.samples.found import Found
from pfa_onnx.samples.images import check_preset, from_images
from pfa_onnx.samples.inputs import Input, Shapes, with_shapes
from pfa_onnx.samples.labels import is_word, read_labels
from pfa_onnx.samples.loaders import as_array, calibration_feeds
from pfa_onnx.samples.polygraphy import polygraphy_feeds
from pfa_onnx.samples.sentences import read_sentences
from pfa_onnx.samples.sets import Samples
from pfa_onnx.samples.streams import from_stream
from pfa_onnx.samples.survey import survey
from pfa_onnx.samples.text import read_lines
from pfa_onnx.samples.tokens import from_sentences, takes_tokens

ARRAY_SUFFIXES = (".npy", ".npz")
TEXT_SUFFIXES = (".txt", ".csv", ".tsv")
SCRIPT = re.compile(r"(.+\.py)(?::(\w+))?")


@dataclass(frozen=True)
class Request:
    inputs: Sequence[Input]
    metadata: Mapping[str, str]
    shapes: Shapes
    model_path: Path | None
    preprocess: Callable[[Any], Any] | str | None  # a string is a preset
    labelled: bool  # whether the labels that come with the samples are wanted
    threads: int | None

    def stream(self, items: Iterable[Any]) -> Found:
        return from_stream(items, self.inputs, labelled=self.labelled)


def read_samples(
    data: Any,
    inputs: Sequence[Input],
    metadata: Mapping[str, str],
    *,
    model_path: str | PathLike[str] | None = None,
    preprocess: Callable[[Any], Any] | str | None = None,
    labels: Any = None,
    shapes: Shapes | None = None,
    threads: int | None = None,
) -> Samples:
    """Read and check `data`: a path, arrays, an iterable of arrays or feeds, or a calibration reader.

    `preprocess` is a preset or a config file, with any settings, "FILE.py:FN" or a function. `labels` is a path, an
    array, "folders", or "labels" for those that come with the samples. `threads` decode images; by default, all cores.
    """
    if isinstance(data, Samples):
        return data
    with_shapes(inputs, shapes or {})  # refuses a wrong one before any work
    model = Path(model_path) if model_path else None
    labelled = is_word(labels, LABELS_KEY)
    request = Request(inputs, metadata, shapes or {}, model, _preprocessing(preprocess), labelled, threads)
    is_path = isinstance(data, str | PathLike)
    source = str(data) if is_path else f"the given {type(data).__name__}"
    try:
        found = _from_path(Path(data), request) if is_path else _from_object(data, request)
        _check_enough(len(found), source)
        values, label_notes = (None, []) if labels is None else read_labels(labels, found)
    except OSError as error:
        if not error.filename:
            raise
        raise BadInput(
            f"Cannot read {error.filename}: {error.strerror}. Check the path and its permissions."
        ) from error
    return Samples(survey(found, values), np.arange(len(found)), source, [*found.notes, *label_notes])


def _check_enough(count: int, source: str) -> None:
    if count < limits.FEWEST_SAMPLES:
        held = {0: "no samples", 1: "only 1 sample"}.get(count, f"only {count} samples")
        raise BadInput(f"Found {held} in {source}. Give at least {limits.FEWEST_SAMPLES}; a few hundred work best.")


def _preprocessing(preprocess: Callable[[Any], Any] | str | None) -> Callable[[Any], Any] | str | None:
    if not isinstance(preprocess, str):
        return preprocess
    if re.search(r"\.py(:|$)", preprocess):
        return load_function(preprocess)
    check_preset(preprocess)
    return preprocess


def _from_path(path: Path, request: Request) -> Found:
    if path.is_dir():
        return _from_folder(path, request)
    if script := SCRIPT.fullmatch(str(path)):
        return _from_script(f"{script[1]}:{script[2] or 'load_data'}", request)
    if not path.is_file():
        raise BadInput(f"There is no file or folder {path}. Check the path to the samples.")
    if not path.stat().st_size:
        raise BadInput(f"{path} is empty. Save at least {limits.FEWEST_SAMPLES} samples in it.")
    suffix = path.suffix.lower()
    if suffix in ARRAY_SUFFIXES:
        with open_arrays(path) as arrays:
            return _noting_unused(_from_archive(arrays, request), request)
    if callable(request.preprocess):
        return request.stream(_mapped(request.preprocess, filter(None, map(str.strip, read_lines(path)))))
    if suffix == ".json":
        return _noting_unused(request.stream(polygraphy_feeds(path)), request)
    if suffix in TEXT_SUFFIXES:
        return _noting_unused(_from_text(path, request), request)
    raise BadInput(
        f"Cannot read samples from a file like {path}. "
        "Give an .npz, an .npy, a folder, a .csv, .tsv or .txt, Polygraphy's .json, or a .py with load_data()."
    )


def _from_text(path: Path, request: Request) -> Found:
    if takes_tokens(request.inputs) and (sentences := read_sentences(path, labelled=request.labelled)):
        return from_sentences(sentences, request.inputs, request.shapes, request.model_path)
    return from_features(path, request.inputs, labelled=request.labelled)


def _noting_unused(found: Found, request: Request) -> Found:
    """Not an error: the same option may serve a folder of samples and an .npz of evaluation data."""
    note = "--preprocess was not applied to samples that are feeds already."
    return replace(found, notes=[*found.notes, note]) if request.preprocess else found


def _from_archive(arrays: Mapping[str, Stored], request: Request) -> Found:
    """An array per input; or an array per sample, as savez(*samples) and save_samples leave those of varied shapes."""
    names = [value.name for value in request.inputs]
    if len(names) == 1 and len(arrays) > 2 and all(map(UNNAMED.fullmatch, arrays)):
        return request.stream(map(numeric, arrays.values()))
    count = next(index for index in range(len(arrays) + 1) if any(f"{name}/{index}" not in arrays for name in names))
    if not count:
        return from_arrays(arrays, request.inputs, labelled=request.labelled)
    found = request.stream({name: numeric(arrays[f"{name}/{index}"]) for name in names} for index in range(count))
    return replace(found, labels=numeric(arrays[LABELS_KEY])) if LABELS_KEY in arrays else found


def _from_folder(folder: Path, request: Request) -> Found:
    files = list_files(folder)
    if not files:
        raise BadInput(f"The folder {folder} is empty. Put at least {limits.FEWEST_SAMPLES} samples in it.")
    if callable(request.preprocess):
        return _from_files(folder, files, request.preprocess, request)
    if tensors := [file for file in files if TENSOR_FILE.fullmatch(file.name)]:
        return _noting_unused(request.stream(tensor_feeds(folder, tensors, request.inputs)), request)
    arrays = [file for file in files if file.suffix.lower() in ARRAY_SUFFIXES]
    if len(arrays) > len(files) // 2 and not request.preprocess:
        return _from_files(folder, arrays, lambda path: array_feed(Path(path)), request)
    spec = request.preprocess or ""
    return from_images(
        folder, files, spec, request.inputs, request.metadata, request.shapes, request.model_path, request.threads
    )


def _from_files(folder: Path, files: Sequence[Path], function: Callable[[str], Any], request: Request) -> Found:
    """`function` makes a feed of a file's path. Files that it returns None for, or fails on, are strays."""
    kept: list[Path] = []
    failures: list[tuple[Path, BadInput]] = []

    def feeds() -> Iterator[Any]:
        for file in files:
            try:
                for feed in _mapped(function, [str(folder / file)]):
                    kept.append(file)
                    yield feed
            except BadInput as error:
                failures.append((file, error))

    found = request.stream(feeds())
    # A failure on the kind of file that it otherwise reads is a fault, which must not thin the samples unseen.
    suffixes = {file.suffix.lower() for file in kept}
    for file, error in failures:
        if not kept or file.suffix.lower() in suffixes:
            raise error
    notes = [f"Skipped {len(failures)} of the files, such as {failures[0][0]}: another kind."] if failures else []
    return replace(found, notes=notes, files=kept if len(kept) == len(found) else [])


def _mapped(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        named = str(item)[:200] if isinstance(item, str | PathLike) else "a sample"
        with users_code(f"The --preprocess function failed on {named}", "Fix it, or return None to skip a sample."):
            feed = function(item)
        if feed is not None:
            yield feed


def _from_script(spec: str, request: Request) -> Found:
    load_data = load_function(spec)
    with users_code(f"{spec} failed", "Fix it, so that it yields feeds."):
        return _from_object(load_data(), request)


def _from_object(data: Any, request: Request) -> Found:
    if isinstance(data, Mapping) or hasattr(data, "__array__"):
        named = data.items() if isinstance(data, Mapping) else [("arr_0", data)]
        arrays = {name: as_array(value) for name, value in named}
        return _noting_unused(from_arrays(arrays, request.inputs, labelled=request.labelled), request)
    if hasattr(data, "get_next"):
        return _noting_unused(request.stream(calibration_feeds(data)), request)
    if not (isinstance(data, Iterable) or hasattr(data, "__getitem__")):
        raise BadInput(f"Samples cannot be a {type(data).__name__}. Give a path, arrays, or an iterable of feeds.")
    if callable(request.preprocess):
        return request.stream(_mapped(request.preprocess, data))
    return _noting_unused(request.stream(data), request)
