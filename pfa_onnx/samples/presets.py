"""How photos become a model's input: the named presets, and the settings that change them."""

import re
from dataclasses import dataclass, replace
from itertools import batched

from pfa_onnx.errors import BadInput
from pfa_onnx.samples.geometry import FILTERS, FITS, Geometry
from pfa_onnx.samples.scalings import SCALINGS, Scaling

SETTINGS = {  # each one's form, and an example
    "size": (r"[1-9]\d{0,5}(x[1-9]\d{0,5})?", "224 or 480x640"),
    "crop": (r"1(\.0*)?|0?\.[1-9]\d*", "0.95"),
    "resize": (r"[1-9]\d{0,4}", "256"),
    "fit": ("|".join(FITS), ", ".join(FITS)),
    "filter": ("|".join(FILTERS), ", ".join(FILTERS)),
    "mean": (r"-?\d*\.?\d+(,-?\d*\.?\d+,-?\d*\.?\d+)?", "0.5 or 0.485,0.456,0.406"),
    "std": (r"\d*\.?\d+(,\d*\.?\d+,\d*\.?\d+)?", "0.5 or 0.229,0.224,0.225"),
    "channels": ("rgb|bgr", "rgb or bgr"),
    "max": (r"\d*\.?\d+", "4095"),
}


@dataclass(frozen=True)
class Preset:
    geometry: Geometry
    scaling: Scaling
    size: tuple[int, int] | None = None  # height and width, where the model leaves them open
    fill: tuple[float, ...] = (114,)  # of a letterbox
    unit: int = 255  # a stated mean or deviation of 1, in 8-bit pixels
    white: float | None = None  # of images deeper than 8 bits, if stated
    keeps_depth: bool = False  # such images are not brought to 0-255
    keeps_sized: bool = True  # an image that has the input's size is taken as cropped already

    def __str__(self) -> str:
        order = -1 if self.scaling.bgr else 1
        mean, std = (
            ",".join(f"{value / self.unit:.6g}" for value in values[::order])
            for values in (self.scaling.mean, self.scaling.std)
        )
        values = "0 to 1" if self.unit == 255 else "as stored" if self.keeps_depth else "0 to 255"
        normalised = f", mean {mean}, std {std}" * ((mean, std) != ("0", "1"))
        return f"{self.geometry}, {'BGR' if self.scaling.bgr else 'RGB'}, {values}{normalised}"


PRESETS = {
    "imagenet": Preset(Geometry("crop", 0.875, "bicubic"), SCALINGS["imagenet"]),
    "torchvision": Preset(Geometry("crop", 0.875), SCALINGS["imagenet"]),
    "yolo": Preset(Geometry("letterbox", filter="opencv"), SCALINGS["unit"], (640, 640)),
    "caffe": Preset(Geometry("crop", 0.875, "bicubic"), SCALINGS["caffe"], unit=1),
    "unit": Preset(Geometry(), SCALINGS["unit"]),
    "signed": Preset(Geometry(), SCALINGS["signed"]),
    "raw": Preset(Geometry(), SCALINGS["raw"], unit=1, keeps_depth=True),
}
YOLO_CLASSIFIER = Preset(Geometry("crop"), SCALINGS["unit"])


def parse(spec: str) -> tuple[str, dict[str, str]]:
    """The name, perhaps empty, and the settings of "imagenet,crop=0.95,mean=0.5,0.5,0.5"."""
    name, *parts = re.split(r"(?:^|[,:\s])\s*(\w+)\s*=", spec)
    settings = {
        key.lower(): re.sub(r"[\s()\[\]]", "", text).strip(",").lower() for key, text in batched(parts, 2, strict=True)
    }
    for key, text in settings.items():
        if key not in SETTINGS:
            raise BadInput(f"--preprocess has no setting '{key}'. Use {', '.join(SETTINGS)}.")
        form, example = SETTINGS[key]
        if not re.fullmatch(form, text) or (key in ("std", "max") and 0 in _numbers(text)):
            raise BadInput(f"--preprocess cannot use {key}={text}. Give {key} as {example}.")
    if {"crop", "resize"} <= settings.keys():
        raise BadInput("--preprocess has both crop and resize, which set the same thing. Give one.")
    return name.strip(" ,"), settings


def _numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.split(",")))


def stated_size(settings: dict[str, str]) -> tuple[int, int] | None:
    sides = settings.get("size", "").split("x")
    return (int(sides[0]), int(sides[-1])) if sides[0] else None


def adjusted(preset: Preset, settings: dict[str, str], side: int) -> Preset:
    """`preset` with `settings`, for an input whose shorter side is `side`."""
    geometry = replace(preset.geometry, filter=settings.get("filter", preset.geometry.filter))
    if {"crop", "resize"} & settings.keys():
        crop = float(settings["crop"]) if "crop" in settings else side / int(settings["resize"])
        geometry, preset = replace(geometry, fit="crop", crop=crop, longest=None), replace(preset, keeps_sized=False)
    elif settings.get("fit", "crop") != "crop":
        geometry = replace(geometry, crop=1)
    if "fit" in settings:
        geometry = replace(geometry, fit=settings["fit"], longest=None)
    white = float(settings["max"]) if "max" in settings else None
    keeps_depth = preset.keeps_depth and not white
    return replace(preset, geometry=geometry, scaling=_scaling(preset, settings), white=white, keeps_depth=keeps_depth)


def _scaling(preset: Preset, settings: dict[str, str]) -> Scaling:
    bgr = settings["channels"] == "bgr" if "channels" in settings else preset.scaling.bgr

    def in_pixels(key: str, default: tuple[float, ...]) -> tuple[float, ...]:
        if key not in settings:
            return default
        values = _numbers(settings[key])
        if preset.unit == 255 and max(values) > 1:
            raise BadInput(
                f"--preprocess has {key}={settings[key]}, but its pixels run from 0 to 1. "
                "For pixels from 0 to 255, start it with raw, as in raw,mean=127.5,std=128."
            )
        return tuple(value * preset.unit for value in values[:: -1 if bgr else 1])  # stated in the model's order

    return Scaling(in_pixels("mean", preset.scaling.mean), in_pixels("std", preset.scaling.std), bgr)
