"""Every wrong preset is caught, on three trained models. Two of them need files that are not in the repository."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pfa_onnx.graph import load
from pfa_onnx.samples import PRESETS, read_samples
from pfa_onnx.samples.scalings import SCALINGS
from tests.quality.models import scalings_of
from tools.bench.places import BENCHMARK, REPO

SHARED = REPO.parent / "shared"
PHOTOS = 96
MODELS = {  # the file, its samples, and the scaling that it was trained with
    "demo": (REPO / "models/demo.onnx", REPO / "models/demo_samples.npz", "unit"),
    "resnet20": (BENCHMARK / "resnet20/model.onnx", BENCHMARK / "resnet20/calibration.npz", "imagenet"),
    "squeezenet": (SHARED / "zoo/squeezenet_fp16.onnx", SHARED / "data/imagenet/calibration", "caffe"),
}


@pytest.fixture(scope="module", params=MODELS)
def case(request, tmp_path_factory) -> tuple[Path, Path, str]:
    model, samples, scaling = MODELS[request.param]
    if not (model.exists() and samples.exists()):
        pytest.skip("needs the shared data, and `tools/benchmark build resnet20`")
    folder = tmp_path_factory.mktemp("photos")
    if samples.is_dir():
        for photo in sorted(samples.iterdir())[:PHOTOS]:
            shutil.copy(photo, folder)
    else:
        pixels = SCALINGS[scaling].undo(np.load(samples)["image"][:PHOTOS], 1).round().astype(np.uint8)
        for number, picture in enumerate(pixels):
            Image.fromarray(np.moveaxis(picture, 0, 2).squeeze()).save(folder / f"{number}.png")
    return model, folder, scaling


@pytest.mark.parametrize("preset", PRESETS)
def test_only_a_wrong_preset_is_warned_of(case, preset):
    path, folder, scaling = case
    model = load(path)
    batches = read_samples(folder, model.inputs, {}, preprocess=preset).batches(8)
    warning = scalings_of(model, batches).warning
    assert (warning is None) == (PRESETS[preset].scaling == SCALINGS[scaling])
