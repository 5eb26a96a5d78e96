"""An image file's pixels, at the depth that it stores them."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pfa_onnx import limits
from pfa_onnx.errors import BadInput

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

# Pillow reads more, but some of the rest run other programs, and stray files are mistaken for others.
FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM", "AVIF", "JPEG2000")
LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # as in Pillow's own conversion to grey
# Of 16-bit colour, Pillow keeps each value's high byte. Told the other byte order, it gives the low one.
OTHER_ORDER = {"16B": "16L", "16L": "16B", "16N": "16B" if np.little_endian else "16L"}


def read_pixels(path: Path, channels: int, least_side: int | None) -> tuple[np.ndarray, int | None] | None:
    """Upright, as height x width x `channels`, and the value of white if the format has one; None if unreadable.

    A large JPEG decodes much faster at a fraction of its size, which `least_side` allows.
    """
    from PIL import Image, TiffImagePlugin

    # NumPy's usual floats, which Pillow can unpack but does not list for TIFF.
    TiffImagePlugin.OPEN_INFO.setdefault((TiffImagePlugin.II, 1, (3,), 1, (64,), ()), ("F", "F;64F"))
    too_large = BadInput(f"{path} has over {limits.IMAGE_PIXELS:,} pixels, the limit. Shrink it, or remove it.")
    try:
        with Image.open(path, formats=FORMATS) as file:
            if file.width * file.height > limits.IMAGE_PIXELS:
                raise too_large
            file.draft(None, (least_side, least_side) if least_side else None)
            pixels, white = _decode(file, path, channels)
    except Image.DecompressionBombError as error:
        raise too_large from error
    except BadInput:
        raise
    except OSError, ValueError, SyntaxError, EOFError:
        return None
    pixels = np.atleast_3d(pixels)
    if pixels.shape[2] > channels:
        pixels = (pixels @ LUMA)[..., None]
    return np.broadcast_to(pixels, (*pixels.shape[:2], channels)), white


def _decode(file: ImageFile, path: Path, channels: int) -> tuple[np.ndarray, int | None]:
    from PIL import Image

    arguments = _arguments(file.tile[0].args) if file.tile else ("",)
    layout, _, order = str(arguments[0]).partition(";")
    if file.tile and file.tile[0].codec_name == "ppm" and arguments[1] > 255:  # Pillow would rescale its values
        shape = file.height, file.width, len(file.getbands())
        return np.fromfile(path, ">u2", math.prod(shape), offset=file.tile[0].offset).reshape(shape), arguments[1]
    if file.mode.startswith(("I", "F")):
        unsigned = file.mode.startswith("I;16") or (file.format, file.mode) == ("PPM", "I")
        return _upright(file), (4095 if order == "12" else 65535) if unsigned else None
    if layout in ("RGB", "RGBA", "RGBX", "LA") and order in OTHER_ORDER:
        low_bytes, colours = ("RGBA", [1]) if layout == "LA" else (f"{layout};{OTHER_ORDER[order]}", [0, 1, 2])
        with Image.open(path, formats=FORMATS) as again:
            again.tile = [tile._replace(args=_with_layout(tile.args, low_bytes)) for tile in again.tile]
            return (_upright(file).astype(np.uint16) << 8 | _upright(again))[..., colours], 65535
    return _upright(file, "RGB" if channels == 3 else "L"), 255


def _arguments(given: tuple | str | None) -> tuple:
    """A decoder's, of which the first is the layout of the file's bytes."""
    return given if isinstance(given, tuple) else (given,)


def _with_layout(given: tuple | str | None, layout: str) -> tuple:
    return layout, *_arguments(given)[1:]


def _upright(file: ImageFile, mode: str | None = None) -> np.ndarray:
    from PIL import ImageOps

    ImageOps.exif_transpose(file, in_place=True)
    return np.asarray(file.convert(mode) if mode else file)
