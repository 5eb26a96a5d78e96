"""Folders of photos."""

import threading

import numpy as np
import pytest
from PIL import Image

from pfa_onnx import limits
from pfa_onnx.errors import BadInput
from pfa_onnx.samples import images, read_samples
from tests.samples.helpers import fed, pictures, spec

PHOTOS = (pictures(16, 64) * 255).round().astype(np.uint8).transpose(0, 2, 3, 1)[:, :32]  # 64 wide, 32 high
SQUARE = [spec("image", "batch", 14, 14, 3)]
AS_IS = [spec("image", "batch", 32, 64, 3)]


@pytest.fixture
def folder(tmp_path):
    for index, photo in enumerate(PHOTOS):
        path = tmp_path / "photos" / ("cat" if index < 10 else "dog") / f"{index:02}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(photo).save(path)
    return tmp_path / "photos"


def test_one_thread_decodes_if_told_so(folder, monkeypatch):
    used, read_pixels = set(), images.read_pixels
    monkeypatch.setattr(images, "read_pixels", lambda *given: used.add(threading.get_ident()) or read_pixels(*given))
    read_samples(folder, SQUARE, {}, preprocess="unit", threads=1)
    assert len(used) == 1


def resized(size, method):
    return np.stack([Image.fromarray(photo).resize(size, method) for photo in PHOTOS])


STRETCHED = resized((14, 14), Image.Resampling.BILINEAR)
CROPPED = resized((32, 16), Image.Resampling.BICUBIC)[:, 1:15, 9:23]
EXPECTED = {
    "imagenet": (CROPPED / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225],
    "caffe": CROPPED[..., ::-1] - [103.939, 116.779, 123.68],
    "unit": STRETCHED / 255,
    "signed": STRETCHED / 127.5 - 1,
    "raw": STRETCHED,
}


@pytest.mark.parametrize("preset", EXPECTED)
def test_presets_in_both_layouts(folder, preset):
    last = fed(read_samples(folder, SQUARE, {}, preprocess=preset))
    first = fed(read_samples(folder, [spec("image", 1, 3, None, None)], {"imgsz": "[14, 14]"}, preprocess=preset))
    np.testing.assert_allclose(last, EXPECTED[preset], atol=1e-4)
    np.testing.assert_array_equal(first, last.transpose(0, 3, 1, 2))


def test_photos_as_people_have_them(folder):
    photo, exif = Image.fromarray(PHOTOS[0]), Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    (more := folder / "more").mkdir()
    photo.transpose(Image.Transpose.ROTATE_90).save(more / "1.png", exif=exif)
    photo.convert("RGBA").save(more / "2.TIFF")
    photo.save(more / "3 no suffix", "BMP")
    photo.convert("L").save(more / "4.png")
    Image.fromarray(np.asarray(photo.convert("L")).astype(np.uint16) * 257).save(more / "5.png")
    photo.convert("CMYK").resize((640, 320)).save(more / "6.jpg", quality=95)
    (more / "broken.png").write_bytes((more / "4.png").read_bytes()[:200])
    (more / "notes.txt").write_text("photos from the line")
    (more / "._1.png").write_bytes((more / "1.png").read_bytes())
    (more / "loop").symlink_to(folder)
    samples = read_samples(folder, AS_IS, {}, preprocess="raw")
    grey = np.asarray(photo.convert("L").convert("RGB"))
    assert len(samples) == 22 and "Skipped 2" in samples.notes[1]
    np.testing.assert_array_equal(fed(samples)[16:21], [PHOTOS[0]] * 3 + [grey] * 2)
    assert abs(fed(samples)[21] - PHOTOS[0]).mean() < 10


def test_a_broken_link_is_counted(folder):
    (folder / "dog" / "unfetched.png").symlink_to("nowhere")
    assert "Skipped 1" in read_samples(folder, SQUARE, {}, preprocess="unit").notes[1]


def test_class_folders(folder):
    samples = read_samples(folder, SQUARE, {}, preprocess="unit", labels="folders")
    assert samples.labels.tolist() == [0] * 10 + [1] * 6 and "cat = 0, dog = 1" in samples.notes[-1]
    (folder / "cat").rename(folder / "10")
    (folder / "dog").rename(folder / "7")
    assert read_samples(folder, SQUARE, {}, preprocess="unit", labels="folders").labels.tolist() == [10] * 10 + [7] * 6


@pytest.mark.parametrize("line", ["{0:02}.png {0}", "photos\\{1}\\{0:02}.png,{0}"])
def test_labels_that_name_their_files_come_in_any_order(folder, line):
    lines = [line.format(index, "cat" if index < 10 else "dog") for index in reversed(range(16))]
    (labels := folder.parent / "labels.csv").write_text("\n".join(lines))
    assert read_samples(folder, SQUARE, {}, preprocess="unit", labels=labels).labels.tolist() == list(range(16))


def test_labels_may_name_their_files_without_a_suffix(folder):
    (labels := folder.parent / "labels.csv").write_text("id,label\n" + "".join(f"{15 - n:02},{n}\n" for n in range(16)))
    assert read_samples(folder, SQUARE, {}, preprocess="unit", labels=labels).labels.tolist() == list(range(16))[::-1]


def test_the_users_function(folder):
    script = folder.parent / "mine.py"
    script.write_text("import numpy, PIL.Image\ndef load(path):\n    return numpy.asarray(PIL.Image.open(path)) / 2")
    (folder / "README.md").write_text("stray")
    samples = read_samples(folder, AS_IS, {}, preprocess=f"{script}:load", labels="folders")
    np.testing.assert_array_equal(fed(samples), PHOTOS / 2)
    assert samples.labels.sum() == 6
    (folder / "dog" / "bad.png").write_text("not a picture")
    with pytest.raises(BadInput, match=r"failed on .*bad\.png"):
        read_samples(folder, AS_IS, {}, preprocess=f"{script}:load")


@pytest.mark.parametrize(
    ("inputs", "preset", "message"),
    [
        (SQUARE, None, "Add --preprocess with imagenet"),
        (SQUARE, "torch", "no preset 'torch'"),
        ([spec("x", 1, 10)], "unit", "one image input"),
        ([spec("x", 1, 8, 8, 3, dtype=np.uint8)], "unit", "--preprocess raw"),
    ],
)
def test_the_scaling_is_never_guessed(folder, inputs, preset, message):
    with pytest.raises(BadInput, match=message):
        read_samples(folder, inputs, {}, preprocess=preset)


def test_a_huge_photo_is_refused(folder, monkeypatch):
    monkeypatch.setattr(limits, "IMAGE_PIXELS", 1000)
    with pytest.raises(BadInput, match="pixels, the limit"):
        read_samples(folder, SQUARE, {}, preprocess="unit")
