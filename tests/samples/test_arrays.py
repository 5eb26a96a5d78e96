"""However the same samples are saved or handed over, the model gets the same feeds."""

import base64
import io
import json
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest

from pfa_onnx import limits
from pfa_onnx.errors import BadInput
from pfa_onnx.samples import example_feed, polygraphy, read_samples, save_samples, split
from tests.samples.helpers import IMAGE, TOKENS, fed, noise, spec

X = noise(24, 3, 8, 10)
Y = np.arange(24) % 5


def npy_bytes(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def write_polygraphy(path):
    encoded = [{"array": base64.b64encode(npy_bytes(x[None])).decode(), "polygraphy_class": "ndarray"} for x in X]
    path.write_text(json.dumps([{"image": array} for array in encoded], indent=2))


def write_script(path):
    np.save(path.parent / "x.npy", X)
    path.write_text(
        "import numpy, pathlib\ndef load_data():\n"
        "    for x in numpy.load(pathlib.Path(__file__).parent / 'x.npy'):\n        yield {'image': x[None]}\n"
    )


def write_zoo(path):
    for index, x in enumerate(X):
        (folder := path / f"test_data_set_{index}").mkdir(parents=True)
        onnx.save_tensor(onnx.numpy_helper.from_array(x[None]), folder / "input_0.pb")
        onnx.save_tensor(onnx.numpy_helper.from_array(Y), folder / "output_0.pb")


def write_array_folder(path):
    path.mkdir()
    for index, x in enumerate(X):
        np.save(path / f"{index:02}.npy", x)


FILES = {
    "keyed.npz": lambda path: np.savez(path, image=X),
    "unnamed.npz": lambda path: np.savez(path, X),
    "compressed.npz": lambda path: np.savez_compressed(path, image=X),
    "extras.npz": lambda path: np.savez(path, labels=Y, names=np.array([{}, None]), image=X),
    "unnamed_with_labels.npz": lambda path: np.savez(path, X, labels=Y),
    "one_each.npz": lambda path: np.savez(path, *X),
    "plain.npy": lambda path: np.save(path, X),
    "float64.npy": lambda path: np.save(path, X.astype(np.float64)),
    "big_endian.npy": lambda path: np.save(path, X.astype(">f4")),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(X)),
    "channels_last.npy": lambda path: np.save(path, X.transpose(0, 2, 3, 1)),
    "feeds.npy": lambda path: np.save(path, X[:, None]),
    "polygraphy.json": write_polygraphy,
    "loader.py": write_script,
    "zoo": write_zoo,
    "arrays": write_array_folder,
}


class Reader:
    """Like onnxruntime's CalibrationDataReader, and it reuses its buffer."""

    def __init__(self):
        self.rest, self.buffer = iter(X), np.empty_like(X[:1])

    def get_next(self):
        if (x := next(self.rest, None)) is None:
            return None
        self.buffer[:] = x
        return {"image": self.buffer}


class Tensor:
    """Like a torch tensor that needs gradients."""

    def __init__(self, array):
        self.array, self.shape = array, array.shape

    def detach(self):
        return self

    def cpu(self):
        return self.array


def data_loader():
    return [[Tensor(X[start : start + 5]), Tensor(Y[start : start + 5])] for start in range(0, 24, 5)]


OBJECTS = {
    "array": lambda: X,
    "mapping": lambda: {"image": X, "labels": Y},
    "generator": lambda: (x for x in X),
    "feeds": lambda: [{"image": X[:20]}, {"image": X[20:]}],
    "lists": X.tolist,
    "batches as lists": lambda: [list(X[:12]), list(X[12:])],
    "reader": Reader,
    "data loader": data_loader,
}


def assert_same_as_x(data):
    samples = read_samples(data, IMAGE, {})
    assert fed(samples).dtype == np.float32
    np.testing.assert_array_equal(fed(samples), X)
    np.testing.assert_array_equal(fed(split(samples, 3)[1]), fed(split(read_samples(X, IMAGE, {}), 3)[1]))
    assert samples.labels is None


@pytest.mark.parametrize("name", FILES)
def test_files(name, tmp_path, monkeypatch):
    monkeypatch.setattr(polygraphy, "PIECE_BYTES", 500)  # so that items straddle the reads
    FILES[name](tmp_path / name)
    assert_same_as_x(tmp_path / name)


@pytest.mark.parametrize("name", OBJECTS)
def test_objects(name):
    assert_same_as_x(OBJECTS[name]())


@pytest.mark.parametrize("name", ["mapping", "data loader"])
def test_labels_that_come_with_the_samples_follow_them(name):
    _, held_out = split(read_samples(OBJECTS[name](), IMAGE, {}, labels="labels"), 0)
    (batch,) = held_out.batches(100)
    places = [np.flatnonzero((x == X).all(axis=(1, 2, 3)))[0] for x in batch.feed()["image"]]
    np.testing.assert_array_equal(batch.labels, Y[places])


def test_a_fixed_batch_is_filled_by_repeating():
    batches = read_samples(X, [spec("image", 10, 3, 8, 10)], {}).batches(4)
    assert [(batch.count, batch.width) for batch in batches] == [(10, 10), (10, 10), (4, 10)]
    np.testing.assert_array_equal(batches[-1].feed()["image"], X[20 + np.arange(10) % 4])


@pytest.mark.parametrize("shape", [(3, 8, 10), (8, 10), (10,)])
@pytest.mark.parametrize("form", [np.asarray, list])
def test_an_input_with_no_batch_axis_gets_whole_samples(shape, form):
    data = noise(16, *shape)
    batches = read_samples(form(data), [spec("x", *shape)], {}).batches(4)
    np.testing.assert_array_equal([batch.feed()["x"] for batch in batches], data)


def test_a_left_out_channel_axis_is_added():
    np.testing.assert_array_equal(fed(read_samples(X[:, 0], [spec("image", 1, 1, 8, 10)], {})), X[:, :1])


STATEFUL = [spec("audio", None, None), spec("state", 2, None, 4), spec("rate", dtype=np.int64)]


def stateful_feeds():
    return [
        {
            "audio": noise(1, 30 + 2 * (i // 6), seed=i),
            "state": noise(2, 1, 4, seed=i),
            "rate": 8000 if i < 3 else 16000,
        }
        for i in range(18)
    ]


def test_only_samples_of_one_shape_and_setting_share_a_batch():
    feeds = stateful_feeds()
    batches = read_samples(feeds, STATEFUL, {}).batches(4)
    assert [batch.count for batch in batches] == [3, 3, 4, 2, 4, 2]
    for batch in batches:
        feed, own = batch.feed(), [feeds[index] for index in batch.rows]
        np.testing.assert_array_equal(feed["audio"], np.concatenate([one["audio"] for one in own]))
        np.testing.assert_array_equal(feed["state"], np.concatenate([one["state"] for one in own], axis=1))
        assert feed["rate"].shape == () and feed["rate"] == own[0]["rate"]


@pytest.mark.parametrize(
    ("data", "inputs"),
    [
        (X, IMAGE),
        (stateful_feeds(), STATEFUL),
        ({"audio": noise(20, 30), "state": noise(2, 20, 4), "rate": 16000}, STATEFUL),
        (noise(17, 20, 4), [spec("x", "time", "batch", 4)]),
    ],
)
def test_saved_samples_give_the_same_feeds(data, inputs, tmp_path):
    samples = read_samples(data, inputs, {})
    save_samples(samples, tmp_path / "saved.npz")
    again = read_samples(tmp_path / "saved.npz", inputs, {})
    np.testing.assert_equal([b.feed() for b in again.batches(4)], [b.feed() for b in samples.batches(4)])


def test_numpy_reads_saved_samples(tmp_path):
    save_samples(read_samples(X, IMAGE, {}, labels=Y), tmp_path / "saved.npz")
    with np.load(tmp_path / "saved.npz") as saved:
        np.testing.assert_equal(dict(saved), {"image": X, "labels": Y})


def test_example_feed_follows_shape_in_every_input():
    samples = read_samples({value.name: np.ones((16, 5), int) for value in TOKENS}, TOKENS, {})
    assert {array.shape for array in example_feed(samples, {}).values()} == {(1, 5)}
    assert {array.shape for array in example_feed(samples, {"input_ids": (4, 9)}).values()} == {(4, 9)}


def with_value(value):
    spoiled = X.astype(np.float64)
    spoiled[19, 2, 7, 9] = value
    return spoiled


@pytest.mark.parametrize(
    ("data", "inputs", "message"),
    [
        (X[:0], IMAGE, "no samples"),
        ([], IMAGE, "no samples"),
        (X[0], IMAGE, "only 1 sample"),
        (X[:15], IMAGE, "only 15 samples.*at least 16"),
        (with_value(np.nan), IMAGE, "Sample 19 .*NaN"),
        (with_value(1e300), IMAGE, "Sample 19 .*too large"),
        (X[:, :, :7], IMAGE, "24x3x7x10.*Nx3x8x10"),
        (X[:, 0], [spec("x", "batch", 10)], "does not fit"),
        (np.zeros((20, 0)), [spec("x", "batch", None)], "is empty"),
        ({"picture": X}, IMAGE, "'image'.*'picture'"),
        (["a sentence"] * 20, IMAGE, "not numbers"),
        (X[:, 0, 0], TOKENS[:1], "not int64"),
        ({"input_ids": np.ones((20, 4)), "attention_mask": np.ones((19, 4))}, TOKENS[:2], "20 samples.*but 19"),
        (3, IMAGE, "cannot be"),
        ("missing.npz", IMAGE, "no file or folder"),
    ],
)
def test_unusable_samples_are_refused(data, inputs, message):
    with pytest.raises(BadInput, match=message):
        read_samples(data, inputs, {})


def zipped(content):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("image.npy", content)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.npz", b"", "is empty"),
        ("a.npy", npy_bytes(X)[:-1], "cut short"),
        ("a.npz", zipped(npy_bytes(X))[:-40], "damaged"),
        ("a.npz", zipped(npy_bytes(X))[:9000] + bytes(50) + zipped(npy_bytes(X))[9050:], "damaged"),
        ("a.npz", b"version https://git-lfs", "not a NumPy file"),
        ("a.npy", npy_bytes(np.array([{}] * 20)), "not numbers"),
        ("a.json", b'[{"image": [1, ', "JSON list"),
        ("a.py", b"def load_data():\n    yield 1 / 0", "ZeroDivisionError"),
        ("a.pt", b"PK", "Give an .npz"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_unusable_files_are_refused(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(BadInput, match=message):
        read_samples(tmp_path / name, IMAGE, {})


@pytest.mark.parametrize("limit", ["SPOOL_BYTES", "SAMPLE_BYTES", "MOST_SAMPLES"])
def test_limits(limit, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, limit, 20)
    np.savez_compressed(tmp_path / "a.npz", X)
    for data in (tmp_path / "a.npz", iter(lambda: {"image": X}, None)):
        with pytest.raises(BadInput, match="limit"):
            read_samples(data, IMAGE, {})


PEAK = """
import re, sys, numpy, pfa_onnx.samples as s
samples = s.read_samples(sys.argv[1], [s.Input("x", numpy.dtype("f4"), (None, 3, 128, 128))], {})
for batch in s.split(samples, 0)[0].batches(8):
    batch.feed()
assert not {"PIL", "tokenizers", "torch"} & set(sys.modules)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_memory_does_not_grow_with_the_samples(tmp_path):
    peaks = []
    for count in (50, 500):  # 10 and 100 MB
        np.savez(tmp_path / "x.npz", x=noise(count, 3, 128, 128))
        peaks.append(int(subprocess.check_output([sys.executable, "-c", PEAK, tmp_path / "x.npz"])))
    assert peaks[1] - peaks[0] < 15_000  # kilobytes
