"""The preprocessing that a model states in Hugging Face's preprocessor_config.json or timm's config.json."""

import json
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pfa_onnx.errors import BadInput
from pfa_onnx.samples.folders import beside_model
from pfa_onnx.samples.geometry import FILTERS, Geometry
from pfa_onnx.samples.presets import Preset
from pfa_onnx.samples.scalings import Scaling

NAMES = ("preprocessor_config.json", "processor_config.json", "config.json")
SECTIONS = ("pretrained_cfg", "data_config", "image_processor")  # where a file may keep the settings
IMAGE_KEYS = {"input_size", "image_mean", "do_resize", "image_processor_type"}
TIMM_FITS = {"center": "crop", "squash": "stretch", "border": "letterbox"}
# Steps of Hugging Face's processors that are followed, or that change nothing in one image.
STEPS = {"resize", "center_crop", "rescale", "normalize", "flip_channel_order", "flip_channels", "convert_rgb"}
STEPS |= {"reduce_labels", "convert_annotations"}
OTHER_STEPS = ("keep_aspect_ratio", "size_divisor", "crop_to_patches")
SQUARE_BEFORE_CROP = ("DeiT", "Beit", "Flava", "EfficientNet", "OwlViT")  # where one number for `size` is both sides

Config = dict[str, Any]


def find_config(model_path: Path | None) -> Path | None:
    """A file beside the model that describes its images. Most config.json files describe only layers."""
    paths = filter(None, (beside_model(model_path, name) for name in NAMES))
    return next((path for path in paths if IMAGE_KEYS & _load(path).keys()), None)


def read_config(path: Path, side: int | None) -> tuple[Preset, list[str]]:
    """The preset for a model whose height is `side`, and the steps in the file that it leaves out."""
    config = _load(path)
    try:
        preset, left_out = (_from_timm(config, side), []) if "input_size" in config else _from_hugging_face(config)
        if not (0.1 < preset.geometry.crop < 10 and preset.geometry.filter in FILTERS and all(preset.scaling.std)):
            raise ValueError("its crop, filter or deviation is out of range")
    except (LookupError, TypeError, ValueError, ArithmeticError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise BadInput(
            f"{path} does not say how to prepare images: {cause}. "
            "State it instead, as in --preprocess unit,crop=0.9,mean=0.5,std=0.5."
        ) from error
    return replace(preset, keeps_sized=False), left_out


def _load(path: Path) -> Config:
    try:
        config = dict(json.loads(path.read_bytes()))
        section = next((dict(config[name]) for name in SECTIONS if name in config), config)
    except (ValueError, TypeError, RecursionError) as error:
        raise BadInput(f"{path} is not a JSON object. Copy it again from the model's source.") from error
    return {key: value for key, value in section.items() if value is not None}


def _scaling(mean: Any, std: Any, factor: float = 1 / 255, bgr: bool = False) -> Scaling:
    """Of (pixel x factor - mean) / std."""

    def in_pixels(values: Any) -> tuple[float, ...]:
        channels = (np.broadcast_to(np.array(values, float), 3) / factor).round(4).tolist()
        return tuple(channels[:1] if len(set(channels)) == 1 else channels)

    return Scaling(in_pixels(mean), in_pixels(std), bgr)


def _from_timm(config: Config, side: int | None) -> Preset:
    _, height, width = config["input_size"]
    crop = config.get("crop_pct", 0.875)
    if height != side == config.get("test_input_size", (0, 0, 0))[1]:
        crop = config.get("test_crop_pct", crop)
    fit = TIMM_FITS[config.get("crop_mode", "center")]
    geometry = Geometry(fit, crop, config.get("interpolation", "bicubic"))
    scaling = _scaling(config["mean"], config["std"])
    return Preset(geometry, scaling, (int(height), int(width)), fill=scaling.mean if fit == "letterbox" else (0,))


def _from_hugging_face(config: Config) -> tuple[Preset, list[str]]:
    if not IMAGE_KEYS & config.keys():
        raise KeyError("image_mean")
    kind = config.get("image_processor_type") or config.get("feature_extractor_type", "")
    geometry, size = _geometry(config, kind)
    steps = [key for key in config if key in OTHER_STEPS or (key.startswith("do_") and key[3:] not in STEPS)]
    left_out = [key for key in steps if config[key] and not (key == "do_pad" and geometry.longest)]  # pads batches
    if left_out:  # the model may need sides that an image's own aspect would not give
        geometry = replace(geometry, longest=None, fit="stretch") if geometry.longest else geometry
    factor = config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1
    normalised = config.get("do_normalize", "image_mean" in config and not kind.startswith("MobileViT"))
    mean, std = (config["image_mean"], config["image_std"]) if normalised else (0, 1)
    if kind.startswith("EfficientNet"):
        mean = np.add(mean, config.get("rescale_offset", False))
        std = np.multiply(std, config["image_std"] if config.get("include_top", True) else 1)
    bgr = config.get("do_flip_channel_order", config.get("do_flip_channels", kind.startswith("MobileViT")))
    geometry = replace(geometry, filter=FILTERS[config.get("resample", 2)], round_margin=math.floor)
    scaling = _scaling(mean, std, factor, bgr)
    return Preset(geometry, scaling, size, fill=(0,)), left_out


def _geometry(config: Config, kind: str) -> tuple[Geometry, tuple[int, int] | None]:
    """With the height and width that it leads to. The file leaves much to the class of its processor, `kind`."""
    cropped = config.get("do_center_crop", False)
    crop_size = _sides(config["crop_size"]) if cropped else None
    if not config.get("do_resize", "size" in config):
        return Geometry("crop" if cropped else "stretch"), crop_size
    stated = config["size"]
    size = _sides(stated)
    if "crop_pct" in config or kind.startswith("ConvNext"):
        warped = kind.startswith("ConvNext") and size[0] >= 384
        return Geometry() if warped else Geometry("crop", config.get("crop_pct", 0.875)), crop_size or size
    edges = stated if isinstance(stated, dict) else {}
    if crop_size:
        square = "height" in edges or (not edges and kind.startswith(SQUARE_BEFORE_CROP))
        crop = crop_size[0] / (int(size[0] * 256 / 224) if kind.startswith("Levit") else size[0])
        return Geometry("stretch" if square else "crop", crop), crop_size
    if "shortest_edge" in edges or "max_size" in config:
        return Geometry("crop", longest=int(edges.get("longest_edge") or config.get("max_size", 4 * size[0]))), size
    return Geometry("letterbox" if "longest_edge" in edges else "stretch"), size


def _sides(size: Any) -> tuple[int, int]:
    if isinstance(size, dict):
        edge = size.get("shortest_edge") or size.get("longest_edge")
        size = edge or (size["height"], size["width"])
    height, width = np.broadcast_to(size, 2)
    if min(height, width) < 1:
        raise ValueError("a size is not positive")
    return int(height), int(width)
