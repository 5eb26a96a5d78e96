"""Inputs and samples that the tests share."""

import numpy as np

from pfa_onnx.samples import Input, Samples, synthesize


def spec(name, *shape, dtype=np.float32):
    return Input(name, np.dtype(dtype), shape)


IMAGE = [spec("image", "batch", 3, 8, 10)]
TOKENS = [spec(name, "batch", "tokens", dtype=np.int64) for name in ("input_ids", "attention_mask", "token_type_ids")]


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def fed(samples: Samples, name="image"):
    """Every real sample, as the model gets it."""
    return np.concatenate([batch.feed()[name][: batch.count] for batch in samples.batches(7)])


def pictures(count, side=32, seed=0):
    sets = synthesize([spec("image", "batch", 3, side, side)], {}, {}, pictures=True, count=count, seed=seed)
    return fed(sets["unit"])


def padded_sentences(count=64, length=40, pad=0):
    """Ids and the mask of short sentences that all start and end alike."""
    random = np.random.default_rng(0)
    lengths = random.integers(6, 14, count)
    ids = random.integers(200, 5000, (count, length))
    ids[:, 0], ids[np.arange(count), lengths - 1] = 101, 102
    mask = np.arange(length) < lengths[:, None]
    return np.where(mask, ids, pad), mask
