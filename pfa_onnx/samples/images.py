"""A folder of photos, made into samples as a preset or the model's own config file says."""

import math
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from pfa_onnx.errors import BadInput
from pfa_onnx.samples.configs import find_config, read_config
from pfa_onnx.samples.conform import cast
from pfa_onnx.samples.found import Found
from pfa_onnx.samples.inputs import Input, Shape, Shapes, Slot, find_slots, image_shape, listed, matches, with_shapes
from pfa_onnx.samples.pixels import read_pixels
from pfa_onnx.samples.presets import PRESETS, YOLO_CLASSIFIER, Preset, adjusted, parse, stated_size
from pfa_onnx.samples.scalings import SCALINGS
from pfa_onnx.samples.storage import Spool, check_sample_size, check_spool_size

USUAL_SIZE = (224, 224)
MOST_THREADS = 8
AT_A_TIME = 64
LEAST_DECODED_SIDE = 720  # so that photos up to 1080p are decoded whole
DARK = 16  # of 255: what 12 bits reach when they are stored in 16


@dataclass(frozen=True)
class Depth:
    """What a deep image holds."""

    path: Path
    least: float
    most: float
    whole: bool
    white: float | None  # if the format has one

    @property
    def dark(self) -> bool:
        return 255 * self.most < DARK * (self.white or 1)

    def fits(self, dtype: np.dtype) -> bool:
        return dtype.kind not in "iu" or (
            self.whole and np.iinfo(dtype).min <= self.least <= self.most <= np.iinfo(dtype).max
        )

    def __str__(self) -> str:
        return f"{self.path} holds {'values' if self.whole else 'fractions'} from {self.least:g} to {self.most:g}"


def check_preset(spec: str) -> None:
    name, _ = parse(spec)
    if name and name not in PRESETS and not name.lower().endswith(".json"):
        raise BadInput(
            f"There is no preset '{name}'. Give --preprocess {', '.join(PRESETS)}, a config's .json or FILE.py:FN."
        )


def from_images(
    folder: Path,
    files: Sequence[Path],
    spec: str,
    inputs: Sequence[Input],
    metadata: Mapping[str, str],
    shapes: Shapes,
    model_path: Path | None,
    threads: int | None,
) -> Found:
    """Each photo is decoded once. Its pixels are spooled, as bytes if they are 8-bit, and scaled when they are fed."""
    name, settings = parse(spec)
    source = name or str(find_config(model_path) or "") or _plain_preset(folder, settings)
    slot = _image_slot(with_shapes(inputs, shapes))
    preset, shape, notes = _choose(source, settings, slot, metadata)
    with suppress(BadInput):  # a damaged file does no harm where it is not used
        if name in PRESETS and (config := find_config(model_path)):
            notes.append(f"The model's {config.name} was not used. To follow it, leave out the preset's name.")
    (target,) = find_slots(inputs)
    if target.input.dtype.kind != "f" and preset.scaling not in (SCALINGS["raw"], replace(SCALINGS["raw"], bgr=True)):
        raise BadInput(f"The model's input {target.input} takes pixels as they are. Use --preprocess raw.")
    check_sample_size(shape, target.input.dtype)
    check_spool_size(len(files) * math.prod(shape))
    spool, kept, deep = _spool(folder, files, preset, shape, slot, threads)
    if not kept:
        raise BadInput(f"{folder} holds no images that can be read. For other files, use --preprocess FILE.py:FN.")
    if skipped := sorted(set(files) - set(kept)):
        notes.append(f"Skipped {len(skipped)} of the files, such as {skipped[0]}: not images, or damaged.")
    if preset.keeps_depth and 0 < len(deep) < len(kept) / 2:  # among 8-bit photos, deep ones must match them
        spool, kept, deep = _spool(folder, files, replace(preset, keeps_depth=False), shape, slot, threads)
        notes.append(f"{len(deep)} of the images are deeper than 8 bits, and were scaled to match the others.")
    elif preset.keeps_depth and (misfits := [each for each in deep if not each.fits(target.input.dtype)]):
        raise BadInput(
            f"{misfits[0]}, which the model's input {target.input} cannot take. "
            "To scale them to 0-255, say which value is white, as in --preprocess raw,max=4095."
        )
    elif deep and not (preset.keeps_depth or preset.white) and all(each.dark for each in deep):
        notes.append("The deep images are nearly black. If white is less, say so, as in --preprocess unit,max=4095.")

    def convert(pixels: np.ndarray) -> np.ndarray:
        values = preset.scaling.samples(slot, pixels)
        return cast(values if target.input.dtype.kind == "f" else np.rint(values), target)

    return Found([target], {target.input.name: spool.column(convert)}, notes, files=kept)


def _plain_preset(folder: Path, settings: dict[str, str]) -> str:
    """Settings stand alone only if they state the scaling."""
    if not {"mean", "std"} <= settings.keys():
        raise BadInput(
            f"The files in {folder} must be scaled as in training, and a wrong guess would ruin the model.\n"
            f"Add --preprocess with {', '.join(PRESETS)} or your own FILE.py:FN, "
            "or put the model's preprocessor_config.json or timm's config.json beside it."
        )
    return "unit"


def _image_slot(inputs: Sequence[Input]) -> Slot:
    """The model's one image input, as floats whatever its type."""
    slot = find_slots([replace(value, dtype=np.dtype(np.float32)) for value in inputs])[0]
    if len(inputs) > 1 or slot.channel_axis is None:
        raise BadInput(
            f"A preset fills one image input of 3 channels or 1, but the model takes {listed(inputs)}. "
            "Give its sizes with --shape, or use --preprocess FILE.py:FN."
        )
    return slot


def _choose(
    source: str, settings: dict[str, str], slot: Slot, metadata: Mapping[str, str]
) -> tuple[Preset, Shape, list[str]]:
    """The preset, the height, width and channels that it gives, and what to tell the user."""
    declared = [size for axis, size in enumerate(slot.sample_shape or ()) if axis != slot.channel_axis]
    size = stated_size(settings)
    if size and not matches(size, declared):
        raise BadInput(f"--preprocess size={settings['size']} does not fit {slot.input}. Leave the size out.")
    left_out: list[str] = []
    if source in PRESETS:
        preset = YOLO_CLASSIFIER if source == "yolo" and metadata.get("task") == "classify" else PRESETS[source]
    else:
        preset, left_out = read_config(Path(source), size[0] if size else declared[0])
    shape = image_shape(slot, {} if size else metadata, size or preset.size or USUAL_SIZE)
    if preset.geometry.longest and any(declared):  # the model's size leaves no room for an image's own aspect
        preset = replace(preset, geometry=replace(preset.geometry, fit="stretch", longest=None))
    preset = adjusted(preset, settings, min(shape[:2]))
    sides = f"the shorter side {shape[0]}" if preset.geometry.longest else f"{shape[0]} high and {shape[1]} wide"
    notes = [f"{'Preset' if source in PRESETS else 'From'} {source}: {preset}; {sides}."]
    if None in declared and not size and "imgsz" not in metadata:
        notes[0] += f" The model leaves its size open; --shape {slot.input.name}=... sets another."
    if left_out:
        notes.append(f"Not followed: {', '.join(left_out)}. If that matters, use --preprocess FILE.py:FN.")
    return preset, shape, notes


@contextmanager
def _decoders(threads: int | None) -> Iterator[ThreadPoolExecutor]:
    from PIL import AvifImagePlugin

    pool = ThreadPoolExecutor(min(MOST_THREADS, threads or os.process_cpu_count() or 1))
    usual, AvifImagePlugin.DEFAULT_MAX_THREADS = AvifImagePlugin.DEFAULT_MAX_THREADS, 1  # or each file takes all cores
    try:
        with warnings.catch_warnings(action="ignore"), pool:  # Pillow's, about odd metadata and large photos
            yield pool
    finally:
        AvifImagePlugin.DEFAULT_MAX_THREADS = usual


def _spool(
    folder: Path, files: Sequence[Path], preset: Preset, shape: Shape, slot: Slot, threads: int | None
) -> tuple[Spool, list[Path], list[Depth]]:
    """The pixels, the files that could be read, and the deep ones among them."""
    spool, kept, deep = Spool(), [], []
    with _decoders(threads) as pool:
        paths = (folder / file for file in files)
        for file, read in zip(files, pool.map(partial(_prepare, preset, shape), paths, buffersize=AT_A_TIME)):
            if read:
                pixels, depth = read
                kept.append(file)
                deep += [depth] if depth else []
                spool.add(np.moveaxis(pixels, 2, slot.channel_axis or 0)[None])
    return spool, kept, deep


def _prepare(preset: Preset, shape: Shape, path: Path) -> tuple[np.ndarray, Depth | None] | None:
    """Height x width x channels, uint8 or float32; None for a file that is not a readable image."""
    from PIL import Image

    height, width, channels = shape
    antialiased = preset.geometry.filter not in ("nearest", "opencv")
    least_side = max(LEAST_DECODED_SIDE, 2 * height, 2 * width) if antialiased else None
    if (read := read_pixels(path, channels, least_side)) is None:
        return None
    (pixels, white), depth = read, None
    if pixels.dtype != np.uint8:
        whole = np.array_equal(pixels, pixels.round())
        depth = Depth(path, float(np.nanmin(pixels)), float(np.nanmax(pixels)), whole, white)
        pixels = pixels.astype(np.float32) * np.float32(_deep_scale(depth, preset))
        pixels = pixels.clip(0, 255) if preset.white else pixels
    if preset.keeps_sized and pixels.shape == shape:
        return pixels, depth
    # Pillow has no colour image of floats, so each channel is resized alone. For bytes, the result is the same.
    planes = zip(np.moveaxis(pixels, 2, 0), np.resize(preset.fill, channels).round().astype(int).tolist())
    resized = np.dstack(
        [np.asarray(preset.geometry.apply(Image.fromarray(p), (width, height), fill)) for p, fill in planes]
    )
    return (resized if preset.keeps_depth else resized.clip(0, 255)), depth  # bicubic overshoots


def _deep_scale(depth: Depth, preset: Preset) -> float:
    """The factor that keeps a deep image's values, or brings them to 0-255."""
    if preset.keeps_depth:
        return 1
    if not (preset.white or depth.white) and not 0 <= depth.least <= depth.most <= 1:
        raise BadInput(
            f"{depth}, and does not say which is white. "
            "Add it, as in --preprocess unit,max=4095, or keep the values with --preprocess raw."
        )
    return 255 / (preset.white or depth.white or 1)
