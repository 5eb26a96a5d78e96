"""Real tokens are found however the samples mark their padding."""

import numpy as np
import pytest

from pfa_onnx.samples import read_samples
from tests.samples.helpers import noise, padded_sentences, spec

IDS, REAL = padded_sentences()
SEGMENTS = REAL & (np.arange(40) > 3)
FULL = np.random.default_rng(0).integers(50, size=(64, 40))


def mask_of(feed):
    inputs = [spec(name, "batch", *array.shape[1:], dtype=array.dtype) for name, array in feed.items()]
    return read_samples(feed, inputs, {}).batches(64)[0].mask()


@pytest.mark.parametrize(
    "feed",
    [
        {"token_type_ids": REAL * 0 + 1, "input_ids": FULL, "attention_mask": REAL.astype(np.int64)},
        {"a": FULL, "b": SEGMENTS.astype(np.int32), "c": REAL.astype(np.float32)},
        {"ids": FULL, "key_padding_mask": ~REAL},
        {"ids": FULL, "mask": REAL[:, None, None]},
        {"ids": FULL, "mask": np.hstack([np.ones((64, 5), bool), REAL])},
        {"features": noise(64, 40, 8), "mask": REAL},
        {"ids": IDS},
        {"ids": padded_sentences(pad=50256)[0], "b": SEGMENTS.astype(np.int64)},
    ],
    ids=" ".join,
)
def test_real_tokens(feed):
    np.testing.assert_array_equal(mask_of(feed), REAL)


def test_left_padding():
    real = np.vstack([REAL[1:, ::-1], np.ones(40, bool)])
    for mask in (real, real[:-1]):
        np.testing.assert_array_equal(mask_of({"ids": FULL[: len(mask)], "attention_mask": mask}), mask)


@pytest.mark.parametrize("feed", [{"ids": FULL}, {"x": noise(64, 40)}, {"x": REAL.astype(np.float32)}])
def test_no_padding(feed):
    assert mask_of(feed) is None
