"""Presets, their settings and config files, against the steps of the libraries that they name."""

import json

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import zoom

from pfa_onnx.errors import BadInput
from pfa_onnx.samples import read_samples
from tests.samples.helpers import fed, spec

PHOTO = np.random.default_rng(0).integers(0, 256, (60, 93, 3), np.uint8)
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
BILINEAR, BICUBIC = Image.Resampling.BILINEAR, Image.Resampling.BICUBIC


def resized(height, width, method=BILINEAR):
    return np.asarray(Image.fromarray(PHOTO).resize((width, height), method)) / 255


def normalised(pixels):
    return (pixels - MEAN) / STD


@pytest.fixture
def read(tmp_path):
    (tmp_path / "photos").mkdir()
    for number in range(16):
        Image.fromarray(PHOTO).save(tmp_path / "photos" / f"{number}.bmp")

    def read(preprocess=None, side=None, files=None, metadata=None):
        for name, config in (files or {}).items():
            (tmp_path / name).write_text(json.dumps(config))
        inputs, model = [spec("image", "batch", side, side, 3)], tmp_path / "onnx" / "model.onnx"
        return read_samples(tmp_path / "photos", inputs, metadata or {}, model_path=model, preprocess=preprocess)

    return read


def assert_within_a_level(samples, expected):
    np.testing.assert_allclose(fed(samples)[0], expected, atol=1.01 * np.ptp(expected) / 200)


def test_yolo_does_not_antialias(read):
    shrunk = zoom(PHOTO / 255, (13 / 60, 20 / 93, 1), order=1, mode="nearest", grid_mode=True)
    assert_within_a_level(read("yolo", 20), np.pad(shrunk, ((3, 4), (0, 0), (0, 0)), constant_values=114 / 255))


def test_a_yolo_classifier_crops(read):
    assert_within_a_level(read("yolo", 20, metadata={"task": "classify"}), resized(20, 31)[:, 6:26])


SETTINGS = {
    "torchvision,size=21": normalised(resized(24, 37)[2:23, 8:29]),
    "imagenet,size=20,crop=1": normalised(resized(20, 31, BICUBIC)[:, 6:26]),
    "unit:size=20, resize=24, fit=stretch": resized(24, 24)[2:22, 2:22],
    "imagenet,size=20x30,fit=stretch,mean=0.5,std=0.25": resized(20, 30, BICUBIC) * 4 - 2,
    "size=20,mean=[0.485, 0.456, 0.406],std=0.229,0.224,0.225": normalised(resized(20, 20)),
    "raw,size=20,channels=bgr,mean=104,117,123": resized(20, 20)[..., ::-1] * 255 - [104, 117, 123],
}


@pytest.mark.parametrize("preprocess", SETTINGS)
def test_settings(read, preprocess):
    assert_within_a_level(read(preprocess), SETTINGS[preprocess])


TIMM = {"input_size": [3, 20, 20], "crop_pct": 0.95, "interpolation": "bicubic", "mean": MEAN, "std": STD}
HUB = {"do_normalize": True, "image_mean": MEAN, "image_std": STD}
CROP = {"do_center_crop": True, "crop_size": 20}
CONFIGS = {
    "timm": ({"pretrained_cfg": TIMM}, normalised(resized(21, 32, BICUBIC)[:20, 6:26])),
    "timm, squashed": (TIMM | {"crop_mode": "squash"}, normalised(resized(21, 21, BICUBIC)[:20, :20])),
    "vit": (HUB | {"size": 20}, normalised(resized(20, 20))),
    "clip": (HUB | CROP | {"size": {"shortest_edge": 20}}, normalised(resized(20, 31)[:, 5:25])),
    "deit": (HUB | CROP | {"size": {"height": 24, "width": 24}}, normalised(resized(24, 24)[2:22, 2:22])),
    "convnext": (HUB | {"size": 20, "crop_pct": 0.875, "resample": 3}, normalised(resized(22, 34, 3)[1:21, 7:27])),
    "detr": (HUB | {"size": {"shortest_edge": 30, "longest_edge": 31}}, normalised(resized(20, 31))),
    "mobilevit": ({"do_resize": True, "size": 20, "do_flip_channel_order": True}, resized(20, 20)[..., ::-1]),
    "unscaled": (HUB | {"size": 20, "do_rescale": False, "do_normalize": False}, resized(20, 20) * 255),
}


@pytest.mark.parametrize("name", CONFIGS)
def test_a_config_beside_the_model(read, name):
    config, expected = CONFIGS[name]
    file = "config.json" if name.startswith("timm") else "preprocessor_config.json"
    assert_within_a_level(read(files={"config.json": {"hidden_size": 8}, file: config}), expected)


def test_timms_test_size_has_its_own_crop(read):
    files = {"config.json": TIMM | {"test_input_size": [3, 30, 30], "test_crop_pct": 1.0}}
    assert_within_a_level(read(side=30, files=files), normalised(resized(30, 46, BICUBIC)[:, 8:38]))


def test_what_the_user_states_comes_before_the_config(read, tmp_path):
    files = {"config.json": TIMM, "other.json": CONFIGS["vit"][0]}
    assert_within_a_level(read("crop=1", files=files), SETTINGS["imagenet,size=20,crop=1"])
    assert_within_a_level(read(str(tmp_path / "other.json")), CONFIGS["vit"][1])
    assert_within_a_level(samples := read("unit", 20), resized(20, 20))
    assert "config.json was not used" in samples.notes[1]


def test_a_step_that_is_left_out_is_named(read):
    assert "do_thumbnail" in read(files={"preprocessor_config.json": HUB | {"size": 20, "do_thumbnail": True}}).notes[1]


@pytest.mark.parametrize(
    ("preprocess", "config", "message"),
    [
        ("crop=0.9", {"hidden_size": 8}, "must be scaled as in training"),
        ("unit,zoom=2", {}, "no setting 'zoom'"),
        ("unit,crop=224", {}, "crop as 0.95"),
        ("unit,std=0", {}, "std=0"),
        ("unit,mean=0.5,0.5", {}, "mean as"),
        ("unit,mean=127", {}, "start it with raw"),
        ("unit,size=30", {}, "does not fit"),
        ("missing.json", {}, "Cannot read missing.json"),
        (None, {"input_size": [3, 20, 20]}, "has no 'mean'"),
        (None, TIMM | {"crop_pct": 0}, "out of range"),
        (None, "text", "not a JSON object"),
    ],
)
def test_unusable_preprocessing_is_refused(read, preprocess, config, message):
    with pytest.raises(BadInput, match=message):
        read(preprocess, 20, {"config.json": config})
