"""Feeds for a text model, made by the tokenizer.json beside it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pfa_onnx.errors import BadInput
from pfa_onnx.installing import how_to_add
from pfa_onnx.samples.folders import beside_model
from pfa_onnx.samples.found import Found
from pfa_onnx.samples.inputs import Feed, Input, Shapes, Slot, find_slots, with_shapes
from pfa_onnx.samples.masks import MASK_NAME, PAST_NAME, POSITION_NAME, SEGMENT_NAME
from pfa_onnx.samples.sentences import Sentences
from pfa_onnx.samples.storage import check_count
from pfa_onnx.samples.streams import from_stream

if TYPE_CHECKING:
    from tokenizers import CompiledTokenizer, Encoding

MOST_TOKENS = 512  # where the tokenizer states no limit
AT_A_TIME = 256
PAD_TOKENS = ("[pad]", "<pad>", "<|pad|>")


def takes_tokens(inputs: Sequence[Input]) -> bool:
    """Whether the inputs are token ids and what follows from them."""
    roles = [_role(value) for value in inputs]
    return None not in roles and roles.count("ids") == 1


def from_sentences(sentences: Sentences, inputs: Sequence[Input], shapes: Shapes, model_path: Path | None) -> Found:
    texts = sentences.texts
    check_count(len(texts))
    if not texts:
        return from_stream([], inputs, labelled=False)
    tokenizer, limit, pad = _load_tokenizer(model_path)
    slots = find_slots(with_shapes(inputs, shapes))
    by_role = {_role(slot.input): slot for slot in slots}
    fixed = (by_role["ids"].sample_shape or (None,))[-1]
    lengths = np.array([len(encoding) for encoding in _encode(tokenizer, texts, (fixed or limit) + 1)])
    # All are padded to one length, so one stray paragraph must not set it.
    length = fixed or min(limit, int(lengths.max()), int(2 * np.percentile(lengths, 98)))
    padded = fixed is not None or "mask" in by_role  # with no mask, padding would change the answers
    feeds = (_feed(each, length if padded else len(each), pad, slots) for each in _encode(tokenizer, texts, length))
    shortened = int((lengths > length).sum())
    notes = [f"{shortened} of the sentences were cut to {length} tokens. --shape sets the length."] if shortened else []
    return replace(from_stream(feeds, inputs, labelled=False), notes=sentences.notes + notes, labels=sentences.labels)


def _role(value: Input) -> str | None:
    if any(PAST_NAME.search(str(size)) for size in value.shape or ()) and value.dtype.kind == "f":
        return "cache"
    for role, pattern in (("mask", MASK_NAME), ("segments", SEGMENT_NAME), ("positions", POSITION_NAME)):
        if pattern.search(value.name):
            return role
    return "ids" if value.dtype.kind == "i" else None


def _feed(encoding: Encoding, length: int, pad: int, slots: Sequence[Slot]) -> Feed:
    positions, spare = np.arange(length), length - len(encoding)
    values: dict[str | None, np.ndarray] = {
        "ids": np.array(encoding.ids + [pad] * spare, np.int64),
        "mask": positions < len(encoding),
        "segments": np.array(encoding.type_ids + [0] * spare, np.int64),
        "positions": positions,
    }
    feed = {}
    for slot in slots:
        role = _role(slot.input)
        value = np.zeros([size or 0 for size in slot.sample_shape or ()]) if role == "cache" else values[role]
        feed[slot.input.name] = np.expand_dims(value, slot.batch_axis or 0)
    return feed


def _load_tokenizer(model_path: Path | None) -> tuple[CompiledTokenizer, int, int]:
    """With its limit of tokens, and the id that it pads with."""
    path = beside_model(model_path, "tokenizer.json")
    if path is None:
        folder = model_path.absolute().parent if model_path else "the folder of a model given by its path"
        raise BadInput(
            f"Sentences need the model's tokenizer.json in {folder}. Copy it there, or add --preprocess FILE.py:FN."
        )
    try:
        from tokenizers import Tokenizer
    except ImportError as error:
        raise BadInput(f"Sentences need the tokenizers package. {how_to_add('text')}") from error
    try:
        stated = Tokenizer.from_file(path)
        tokenizer = stated.compile()
    except ValueError as error:
        raise BadInput(f"{path} cannot be used: {error}. Copy it again from the model's source.") from error
    pads = (number for number, token in tokenizer.added_tokens.items() if token.content.lower() in PAD_TOKENS)
    limit = stated.truncation.max_length if stated.truncation else MOST_TOKENS
    return tokenizer, limit, stated.padding.pad_id if stated.padding else next(pads, 0)


def _encode(tokenizer: CompiledTokenizer, texts: list[list[str]], limit: int) -> Iterator[Encoding]:
    from tokenizers import Truncation

    for some in batched((text if len(text) == 2 else text[0] for text in texts), AT_A_TIME, strict=False):
        try:
            yield from tokenizer.encode_batch(some, padding=None, truncation=Truncation(limit))
        except ValueError as error:
            raise BadInput(f"The tokenizer failed: {error}. Check the tokenizer.json, and any --shape.") from error
