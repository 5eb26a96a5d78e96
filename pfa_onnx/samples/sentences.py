"""Sentences in a text file, tokenised by the tokenizer.json beside the model."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pfa_onnx.errors import BadInput
from pfa_onnx.samples.found import Found
from pfa_onnx.samples.inputs import Feed, Input, Shapes, Slot, find_slots, with_shapes
from pfa_onnx.samples.labels import HEADING, class_indices
from pfa_onnx.samples.masks import MASK_NAME, PAST_NAME, POSITION_NAME, SEGMENT_NAME
from pfa_onnx.samples.storage import check_count
from pfa_onnx.samples.streams import from_stream
from pfa_onnx.samples.text import find_header, read_lines, read_table

MOST_TOKENS = 512  # where the tokenizer states no limit
AT_A_TIME = 256
TEXT_HEADING = re.compile(r"(sentence|text)s?", re.IGNORECASE)
QUOTED = re.compile(r'"((?:[^"]|"")*)"')


def from_sentences(
    path: Path, inputs: Sequence[Input], shapes: Shapes, model_path: Path | None, *, labelled: bool
) -> Found:
    slots = find_slots(with_shapes(inputs, shapes))
    roles = {slot.input.name: _role(slot) for slot in slots}
    if None in roles.values() or list(roles.values()).count("ids") != 1:
        raise BadInput(
            f"{path} is read as sentences, but the model's inputs are not just token ids and their masks. "
            "Add --preprocess FILE.py:FN, where FN turns a line into a feed."
        )
    sentences, labels = _read_sentences(path, labelled)
    check_count(len(sentences))
    if not sentences:
        return from_stream([], inputs, labelled=False)
    settings = _tokenizer_settings(model_path)
    ids = next(slot for slot in slots if roles[slot.input.name] == "ids")
    fixed = ids.sample_shape[-1] if ids.sample_shape else None
    limit = fixed or (settings.get("truncation") or {}).get("max_length", MOST_TOKENS)
    lengths = np.array([len(tokens) for tokens in _encode(sentences, settings, limit + 1)])
    # All are padded to one length, so one stray paragraph must not set it.
    length = fixed or int(min(limit, lengths.max(), 2 * np.percentile(lengths, 98)))
    padded = fixed is not None or "mask" in roles.values()  # with no mask, padding would change the answers
    pad = (settings.get("padding") or {}).get("pad_id", _pad_id(settings))
    feeds = (
        _feed(tokens, length if padded else len(tokens), pad, slots, roles)
        for tokens in _encode(sentences, settings, length)
    )
    shortened = int((lengths > length).sum())
    notes = [f"{shortened} of the sentences were cut to {length} tokens. --shape sets the length."] if shortened else []
    return replace(from_stream(feeds, inputs, labelled=False), notes=notes, labels=labels)


def _role(slot: Slot) -> str | None:
    if any(PAST_NAME.search(str(size)) for size in slot.input.shape or ()) and slot.input.dtype.kind == "f":
        return "cache"
    for role, pattern in (("mask", MASK_NAME), ("segments", SEGMENT_NAME), ("positions", POSITION_NAME)):
        if pattern.search(slot.input.name):
            return role
    return "ids" if slot.input.dtype.kind == "i" else None


def _feed(tokens: list[int], length: int, pad: int, slots: Sequence[Slot], roles: dict[str, str | None]) -> Feed:
    positions = np.arange(length)
    values: dict[str | None, np.ndarray] = {
        "ids": np.array(tokens + [pad] * (length - len(tokens)), np.int64),
        "mask": positions < len(tokens),
        "segments": np.zeros(length, np.int64),
        "positions": positions,
    }
    feed = {}
    for slot in slots:
        name = slot.input.name
        empty_cache = roles[name] == "cache"
        feed[name] = np.zeros([size or 0 for size in slot.sample_shape or ()]) if empty_cache else values[roles[name]]
        feed[name] = np.expand_dims(feed[name], slot.batch_axis or 0)
    return feed


def _read_sentences(path: Path, labelled: bool) -> tuple[list[str], np.ndarray | None]:
    """A sentence a line; or a table's `sentence` or `text` column, and its labels."""
    if path.suffix.lower() not in (".csv", ".tsv"):
        return [sentence for line in read_lines(path) if (sentence := _plain(line))], None
    rows = read_table(path)
    header = find_header(rows, TEXT_HEADING)
    if header is None:
        raise BadInput(
            f"{path} has no column headed 'sentence' or 'text'. Add that, or save one a line in a .txt file."
        )
    headings, column = rows[header[0]], header[1]
    rows = [row for row in rows[header[0] + 1 :] if column < len(row) and _plain(row[column])]
    label = next((index for index, cell in enumerate(headings) if HEADING.fullmatch(cell)), None)
    labels = class_indices(rows, label, path) if labelled and label is not None else None
    return [_plain(row[column]) for row in rows], labels


def _plain(line: str) -> str:
    """Without the quotes that a spreadsheet puts round a cell, and with single spaces."""
    while quoted := QUOTED.fullmatch(line):
        line = quoted[1].replace('""', '"')
    return " ".join(line.split())


def _tokenizer_settings(model_path: Path | None) -> dict[str, Any]:
    # Hugging Face repositories keep the model in onnx/, and the tokenizer one level up.
    folder = model_path.absolute().parent if model_path else None
    folders = [] if folder is None else [folder, folder.parent] if folder.name == "onnx" else [folder]
    path = next((place / "tokenizer.json" for place in folders if (place / "tokenizer.json").is_file()), None)
    if path is None:
        raise BadInput(
            f"Sentences need the model's tokenizer.json in {folder or 'the folder of a model given by its path'}. "
            "Copy it there, or add --preprocess FILE.py:FN."
        )
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise BadInput(f"{path} is not a tokenizer's JSON. Copy it again from the model's source.") from error


def _pad_id(settings: dict[str, Any]) -> int:
    special = settings.get("added_tokens") or []
    return next((token["id"] for token in special if token["content"].lower() in ("[pad]", "<pad>", "<|pad|>")), 0)


def _encode(sentences: list[str], settings: dict[str, Any], limit: int) -> Iterator[list[int]]:
    encode = _encoder(settings, limit)
    for start in range(0, len(sentences), AT_A_TIME):
        yield from (list(encoding.ids) for encoding in encode(sentences[start : start + AT_A_TIME]))


def _encoder(settings: dict[str, Any], limit: int) -> Callable[[list[str]], list[Any]]:
    try:
        from tokenizers import Tokenizer
    except ImportError as error:
        raise BadInput("Sentences need the tokenizers package. Run: pip install 'pfa-onnx[text]'") from error
    truncation = {"direction": "Right", "max_length": limit, "strategy": "LongestFirst", "stride": 0}
    try:
        tokenizer: Any = Tokenizer.from_str(json.dumps(settings | {"padding": None, "truncation": truncation}))
        return tokenizer.compile().encode_batch
    except ValueError as error:
        raise BadInput(f"The tokenizer.json cannot be used: {error}. Copy it again from the model's source.") from error
