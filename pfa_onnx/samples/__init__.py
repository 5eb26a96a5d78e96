"""Read the user's samples, or make some up, and serve them as the model's feeds."""

from pfa_onnx.samples.augment import augment
from pfa_onnx.samples.images import PRESETS
from pfa_onnx.samples.inputs import Feed, Input, looks_like_image
from pfa_onnx.samples.reading import read_samples
from pfa_onnx.samples.saving import check_samples_path, save_samples
from pfa_onnx.samples.scalings import rescalings
from pfa_onnx.samples.sets import Batch, Samples, example_feed
from pfa_onnx.samples.splits import apart_from, check_variety, shuffled, split
from pfa_onnx.samples.synthetic import synthesize

__all__ = [
    "PRESETS",
    "Batch",
    "Feed",
    "Input",
    "Samples",
    "apart_from",
    "augment",
    "check_samples_path",
    "check_variety",
    "example_feed",
    "looks_like_image",
    "read_samples",
    "rescalings",
    "save_samples",
    "shuffled",
    "split",
    "synthesize",
]
