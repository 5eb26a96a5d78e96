"""Polygraphy's JSON: a list of feeds whose arrays are base64 .npy files."""

import base64
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from pfa_onnx import limits
from pfa_onnx.errors import BadInput
from pfa_onnx.samples.storage import PIECE_BYTES


def polygraphy_feeds(path: Path) -> Iterator[Any]:
    with path.open("rb") as raw, io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)[:4])) as text:
        try:
            yield from _list_items(text)
        except (ValueError, EOFError, RecursionError, MemoryError) as error:
            raise BadInput(
                f"{path} is not a whole JSON list of feeds, each under {limits.SAMPLE_BYTES >> 20} MiB. "
                "Save it again with Polygraphy's --save-inputs, or save an .npz."
            ) from error


def _list_items(text: TextIO) -> Iterator[Any]:
    """Decode a list an item at a time, so that a long one is never in memory."""
    decoder = json.JSONDecoder(object_hook=_decode_array)
    buffer = text.read(PIECE_BYTES).lstrip()
    if not buffer.startswith("["):
        raise ValueError("not a list")
    at = 1
    while True:
        while at < len(buffer) and buffer[at] in ", \t\r\n":
            at += 1
        if buffer.startswith("]", at):
            return
        try:
            item, at = decoder.raw_decode(buffer, at)
        except json.JSONDecodeError:
            more = text.read(max(PIECE_BYTES, len(buffer) - at))
            if not more or len(buffer) - at > limits.SAMPLE_BYTES:
                raise
            buffer, at = buffer[at:] + more, 0
        else:
            yield item


def _decode_array(value: dict[str, Any]) -> Any:
    if not isinstance(value.get("array"), str):
        return value
    return np.lib.format.read_array(io.BytesIO(base64.b64decode(value["array"])), allow_pickle=False)
