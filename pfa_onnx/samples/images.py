"""A folder of photos, made into samples by a named preset."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pfa_onnx import limits
from pfa_onnx.errors import BadInput
from pfa_onnx.samples.found import Found
from pfa_onnx.samples.inputs import Input, Shape, Shapes, Slot, find_slots, image_shape, listed, with_shapes
from pfa_onnx.samples.scalings import SCALINGS
from pfa_onnx.samples.storage import Spool, check_sample_size, check_spool_size

if TYPE_CHECKING:
    from PIL.Image import Image

Size = tuple[int, int]  # width and height, as Pillow has them

# Pillow reads more, but some of the rest run other programs, and stray files are mistaken for others.
FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM", "AVIF", "JPEG2000")
BICUBIC, BILINEAR = 3, 2
CROPPED_SHARE = 0.875
LETTERBOX_GREY = 114
MOST_THREADS = 8
AT_A_TIME = 64


def crop(image: Image, size: Size) -> Image:
    """Resize to cover 8/7 of `size`, and take the centre: 256 and 224 for most classifiers."""
    zoom = max(round(side / CROPPED_SHARE) / own for side, own in zip(size, image.size))
    width, height = (int(own * zoom + 1e-6) for own in image.size)
    left, top = round((width - size[0]) / 2), round((height - size[1]) / 2)
    across, down = image.width / width, image.height / height
    return image.resize(size, BICUBIC, (left * across, top * down, (left + size[0]) * across, (top + size[1]) * down))


def stretch(image: Image, size: Size) -> Image:
    return image.resize(size, BILINEAR)


def letterbox(image: Image, size: Size) -> Image:
    from PIL import Image

    zoom = min(side / own for side, own in zip(size, image.size))
    width, height = (max(1, round(own * zoom)) for own in image.size)
    canvas = Image.new("L", size, LETTERBOX_GREY).convert(image.mode)
    canvas.paste(stretch(image, (width, height)), ((size[0] - width) // 2, (size[1] - height) // 2))
    return canvas


@dataclass(frozen=True)
class Preset:
    geometry: Callable[[Image, Size], Image]
    scaling: str
    summary: str
    side: int = 224  # where the model leaves its size open


PRESETS = {
    "imagenet": Preset(crop, "imagenet", "centre crop, RGB, ImageNet's mean and deviation"),
    "yolo": Preset(letterbox, "unit", "letterbox, RGB, 0 to 1", 640),
    "caffe": Preset(crop, "caffe", "centre crop, BGR, 0 to 255 less ImageNet's mean"),
    "unit": Preset(stretch, "unit", "stretch, RGB, 0 to 1"),
    "signed": Preset(stretch, "signed", "stretch, RGB, -1 to 1"),
    "raw": Preset(stretch, "raw", "stretch, RGB, 0 to 255"),
}


def from_images(
    folder: Path, files: Sequence[Path], name: str, inputs: Sequence[Input], metadata: Mapping[str, str], shapes: Shapes
) -> Found:
    """Each photo is decoded once. Its pixels are spooled as bytes, and scaled when they are fed."""
    preset = PRESETS[name]
    slot = _image_slot(with_shapes(inputs, shapes), name)
    shape = image_shape(slot, metadata, (preset.side, preset.side))
    check_sample_size(shape, slot.input.dtype)
    check_spool_size(len(files) * int(np.prod(shape)))
    spool, kept, skipped = Spool(), [], []
    with ThreadPoolExecutor(min(MOST_THREADS, os.cpu_count() or 1)) as pool, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Pillow's, about odd metadata and large photos
        for start in range(0, len(files), AT_A_TIME):
            some = files[start : start + AT_A_TIME]
            for file, pixels in zip(some, pool.map(lambda file: _pixels(folder / file, preset, shape), some)):
                if pixels is None:
                    skipped.append(file)
                else:
                    kept.append(file)
                    spool.add(np.moveaxis(pixels, 2, slot.channel_axis or 0)[None])
    if not kept:
        raise BadInput(f"{folder} holds no images that can be read. For other files, use --preprocess FILE.py:FN.")
    notes = [f"Preset {name}: {preset.summary}; {shape[0]} high and {shape[1]} wide."]
    if None in (slot.sample_shape or ()) and "imgsz" not in metadata:
        notes[0] += f" The model leaves its size open; --shape {slot.input.name}=... sets another."
    if skipped:
        notes.append(f"Skipped {len(skipped)} of the files, such as {skipped[0]}: not images, or damaged.")
    column = spool.column(partial(SCALINGS[preset.scaling].samples, slot))
    return Found(find_slots(inputs), {slot.input.name: column}, notes, files=kept)


def _image_slot(inputs: Sequence[Input], preset: str) -> Slot:
    slot = find_slots(inputs)[0]
    if len(inputs) > 1 or slot.channel_axis is None:
        raise BadInput(
            f"A preset fills one image input of 3 channels or 1, but the model takes {listed(inputs)}. "
            "Give its sizes with --shape, or use --preprocess FILE.py:FN."
        )
    if slot.input.dtype.kind != "f" and preset != "raw":
        raise BadInput(f"The model's input {slot.input} takes pixels as they are. Use --preprocess raw.")
    return slot


def _pixels(path: Path, preset: Preset, shape: Shape) -> np.ndarray | None:
    """uint8, height x width x channels; None for a file that is not a readable image."""
    from PIL import Image, ImageOps

    height, width, channels = shape
    too_large = BadInput(f"{path} has over {limits.IMAGE_PIXELS:,} pixels, the limit. Shrink it, or remove it.")
    try:
        with Image.open(path, formats=_formats()) as file:
            if file.width * file.height > limits.IMAGE_PIXELS:
                raise too_large
            # A large JPEG decodes much faster at a fraction of its size.
            file.draft(None, (2 * max(height, width),) * 2)
            ImageOps.exif_transpose(file, in_place=True)
            image = _eight_bit(file).convert("RGB" if channels == 3 else "L")
    except Image.DecompressionBombError as error:
        raise too_large from error
    except BadInput:
        raise
    except OSError, ValueError, SyntaxError, EOFError:
        return None
    if image.size != (width, height):
        image = preset.geometry(image, (width, height))
    return np.asarray(image).reshape(shape)


def _formats() -> list[str]:
    from PIL import features

    return [name for name in FORMATS if name != "AVIF" or "avif" in features.modules]


def _eight_bit(image: Image) -> Image:
    """Pillow's own conversion would clip 16-bit grey to white."""
    from PIL import Image

    return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)) if image.mode.startswith("I;16") else image
