"""Images deeper than 8 bits keep every level."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from pfa_onnx.errors import BadInput
from pfa_onnx.samples import read_samples
from tests.samples.helpers import fed, spec

COLOUR = np.random.default_rng(0).integers(300, 4096, (6, 8, 3)).astype(np.uint16)
GREY = COLOUR[..., :1]


def png(pixels, colour_type):
    """Pillow writes no 16-bit colour."""
    header = struct.pack(">IIBBBBB", 8, 6, 16, colour_type, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    chunks = (b"IHDR" + header, b"IDAT" + rows, b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def saved(pixels, kind, **options):
    return lambda path: Image.fromarray(pixels[..., 0]).save(path, kind, **options)


def written(content):
    return lambda path: path.write_bytes(content)


def tiff_of_doubles(pixels):
    tags = {256: 8, 257: 6, 258: 64, 262: 1, 273: 8, 279: pixels.size * 8, 339: 3}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    values = pixels.astype("<f8").tobytes()
    return b"II*\0" + struct.pack("<I", 8 + len(values)) + values + struct.pack("<H", len(tags)) + entries + bytes(4)


SIGNED, FRACTIONS = GREY.astype(np.int32) * 100 - 99_999, GREY.astype(np.float32) / 4096
FILES = {
    "png": (saved(GREY, "PNG"), GREY),
    "tiff": (saved(GREY, "TIFF", compression="tiff_lzw"), GREY),
    "big-endian tiff": (saved(GREY.astype(">u2"), "TIFF"), GREY),
    "integer tiff": (saved(SIGNED, "TIFF"), SIGNED),
    "float tiff": (saved(FRACTIONS, "TIFF"), FRACTIONS),
    "tiff of doubles": (written(tiff_of_doubles(FRACTIONS)), FRACTIONS),
    "jpeg 2000": (saved(GREY, "JPEG2000"), GREY),
    "pgm": (saved(GREY, "PPM"), GREY),
    "12-bit pgm": (written(b"P5 8 6 4095\n" + GREY.astype(">u2").tobytes()), GREY),
    "12-bit ppm": (written(b"P6 8 6 4095\n" + COLOUR.astype(">u2").tobytes()), COLOUR),
    "colour png": (written(png(COLOUR, 2)), COLOUR),
    "png with alpha": (written(png(COLOUR[..., :2], 4)), GREY),
}


@pytest.fixture
def read(tmp_path):
    def read(name, preset, shape=(6, 8, 3), dtype=np.float32):
        for number in range(16):
            FILES[name][0](tmp_path / str(number))
        return read_samples(tmp_path, [spec("image", "batch", *shape, dtype=dtype)], {}, preprocess=preset)

    return read


@pytest.mark.parametrize("name", FILES)
def test_raw_keeps_the_values(read, name):
    np.testing.assert_array_equal(fed(read(name, "raw"))[0], np.broadcast_to(FILES[name][1], COLOUR.shape))


@pytest.mark.parametrize(
    ("name", "preset", "expected"),
    [
        ("png", "unit", GREY / 65535),
        ("png", "signed,max=4095", GREY / 2047.5 - 1),
        ("png", "raw,mean=2000,std=500", (GREY - 2000.0) / 500),
        ("12-bit pgm", "unit", GREY / 4095),
        ("float tiff", "unit", FRACTIONS),
        ("colour png", "unit", COLOUR @ [[0.299], [0.587], [0.114]] / 65535),
    ],
    ids=range(6),
)
def test_scaled_values(read, name, preset, expected):
    np.testing.assert_allclose(fed(read(name, preset, (6, 8, 1)))[0], expected, atol=1e-6)


def test_resizing_keeps_the_values(read):
    np.testing.assert_array_equal(fed(read("integer tiff", "raw,filter=nearest", (3, 4, 1)))[0], SIGNED[1::2, 1::2])


def test_integer_inputs(read):
    np.testing.assert_array_equal(fed(read("png", "raw", (6, 8, 1), np.uint16))[0], GREY)
    scaled = read("png", "raw,max=4095", (6, 8, 1), np.uint8)
    np.testing.assert_array_equal(fed(scaled)[0], np.rint(GREY / 4095 * 255))
    assert "as stored" not in scaled.notes[0]


@pytest.mark.parametrize(("name", "dtype"), [("png", np.uint8), ("float tiff", np.uint8), ("integer tiff", np.uint16)])
def test_values_that_the_input_cannot_hold_are_refused(read, name, dtype):
    with pytest.raises(BadInput, match=r"cannot take.*raw,max="):
        read(name, "raw", (6, 8, 1), dtype)


def test_white_is_never_guessed(read):
    assert "max=4095" in read("png", "unit").notes[1]
    with pytest.raises(BadInput, match="which is white"):
        read("integer tiff", "unit")
