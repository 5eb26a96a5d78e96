"""Made-up samples, and the scalings."""

import numpy as np
import pytest

from pfa_onnx.errors import BadInput
from pfa_onnx.samples import looks_like_image, rescalings, synthesize
from tests.samples.helpers import TOKENS, fed, noise, pictures, spec

OPEN = [spec("image", "batch", 3, "height", "width")]
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def made(inputs, metadata=None, shapes=None, pictures=True, **more):
    return synthesize(inputs, metadata or {}, shapes or {}, pictures=pictures, count=4, seed=0, **more)


def first_feed(sets):
    return sets["raw"].batches(4)[0].feed()


@pytest.mark.parametrize("shape", [(3, 20, 24), (20, 24, 3)])
def test_the_scalings_show_the_same_pictures(shape):
    sets = made([spec("image", "batch", *shape)])
    got = {name: np.moveaxis(fed(samples), 1 + shape.index(3), 3) for name, samples in sets.items()}
    raw = got["raw"]
    expected = {"unit": raw / 255, "signed": raw / 127.5 - 1, "imagenet": (raw / 255 - MEAN) / STD}
    for name, values in (expected | {"caffe": raw[..., ::-1] - [103.939, 116.779, 123.68]}).items():
        np.testing.assert_allclose(got[name], values, atol=1e-4)


def test_pictures_have_the_statistics_of_photographs():
    drawn = pictures(32, 128)
    np.testing.assert_array_equal(drawn[:2], pictures(2, 128))
    power = (abs(np.fft.rfft2(drawn.mean(axis=1))) ** 2).mean(axis=0)
    cycles = np.arange(3, 32)
    assert -3 < np.polyfit(np.log(cycles), np.log(power[cycles, cycles]), 1)[0] < -1.8
    assert 0.6 < np.corrcoef(drawn[:, 0].ravel(), drawn[:, 1].ravel())[0, 1] < 0.97


@pytest.mark.parametrize(
    ("options", "sides"),
    [
        ({}, (224, 224)),
        ({"metadata": {"imgsz": "[64, 96]"}}, (64, 96)),
        ({"metadata": {"imgsz": "64"}, "shapes": {"image": (1, 3, 10, 20)}}, (10, 20)),
        ({"accepts": lambda feed: feed["image"].shape[2] == 48}, (48, 320)),
    ],
)
def test_dynamic_sizes(options, sides):
    assert first_feed(made(OPEN, **options))["image"].shape == (4, 3, *sides)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": {"x": (1, 3, 8, 8)}}, "--shape names 'x'"),
        ({"shapes": {"image": (1, 4, 8, 8)}}, "does not fit"),
        ({"shapes": {"image": (1, 3, 10**5, 10**5)}}, "limit"),
        ({"accepts": lambda feed: False}, "--data"),
    ],
)
def test_impossible_sizes_are_refused(options, message):
    with pytest.raises(BadInput, match=message):
        made(OPEN, **options)


def test_inputs_that_steer_the_model_get_valid_values():
    others = [spec("lengths", "batch", dtype=np.int64), spec("sr", dtype=np.int64), spec("k", "batch", 2, "past", 4)]
    feed = first_feed(made(TOKENS + others, shapes={"input_ids": (1, 9)}, pictures=False))
    assert feed["input_ids"].dtype == np.int64 and 0 <= feed["input_ids"].min() < feed["input_ids"].max() < 100
    np.testing.assert_array_equal(feed["attention_mask"], np.ones((4, 9)))
    assert not feed["token_type_ids"].any()
    assert (feed["lengths"].tolist(), feed["sr"], feed["k"].shape) == ([9] * 4, 16000, (4, 2, 0, 4))


@pytest.mark.parametrize("dtype", [np.uint8, np.float16])
def test_one_channel_and_other_types(dtype):
    sets = made([spec("image", 1, 28, 28, 1, dtype=dtype)])
    assert len(sets) == (1 if dtype == np.uint8 else 5)
    assert (fed(sets["raw"]).shape, fed(sets["raw"]).dtype) == ((4, 28, 28, 1), dtype)


def test_what_looks_like_an_image():
    assert all(looks_like_image([spec("x", *s)]) for s in [(1, 3, 8, 9), (None, 8, 9, 3), (1, 1, 28, 28), (3, 32, 32)])
    assert not any(looks_like_image([spec("x", *s)]) for s in [(1, 1, 80, 300), (1, 4, 8, 8), (1, 80, 80), (1, 10)])


def test_rescalings_recognise_the_present_one():
    inputs = [spec("image", "batch", 3, 32, 32)]
    feeds = {name: {"image": fed(samples)} for name, samples in made(inputs).items()}
    for name, feed in feeds.items():
        others = rescalings(feed, inputs)
        assert others.keys() == feeds.keys() - {name}
        for other, rescaled in others.items():
            np.testing.assert_allclose(rescaled["image"], feeds[other]["image"], atol=1e-3)
    assert rescalings({"x": noise(4, 10)}, [spec("x", "batch", 10)]) == {}
