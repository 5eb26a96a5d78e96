from pathlib import Path

import numpy as np
import pytest

from pfa_onnx.graph import load
from tests.quality.models import batches_of, clusters, dense, scalings_of

MODELS = Path(__file__).parents[2] / "models"


def warning(model, samples) -> str | None:
    return scalings_of(model, batches_of(model, samples, size=8)).warning


@pytest.fixture(scope="module")
def demo():
    return load(MODELS / "demo.onnx"), next(iter(np.load(MODELS / "demo_samples.npz").values())).astype(np.float32)


@pytest.mark.parametrize("first", [0, 128, 256])
def test_right_samples_get_no_warning(demo, first):
    model, images = demo
    assert warning(model, images[first : first + 128]) is None


@pytest.mark.parametrize(("gain", "offset"), [(255, 0), (2, -1), (255, -115)])
def test_wrong_scalings_name_the_right_one(demo, gain, offset):
    model, images = demo
    assert "--preprocess unit" in warning(model, gain * images[:128] + offset)


def test_samples_that_are_not_images_get_no_warning():
    assert warning(dense(), 255 * clusters(32)[0]) is None
