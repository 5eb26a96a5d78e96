"""The command, from its arguments to the files on disk."""

import errno
import itertools
import json
import os

import numpy as np
import onnx
import pytest

from pfa_onnx.cli import main
from tests.pipeline.models import cnn, images, macs

GIVEN = {"m.onnx", "s.npy", "cut.onnx", "lfs.onnx", "empty.npy", "nan.npy", "few.npy", "shape.npy", "name.npz"}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(cnn(), "m.onnx")
    (tmp_path / "cut.onnx").write_bytes(cnn().SerializeToString()[:5000])
    (tmp_path / "lfs.onnx").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    good = images()
    arrays = {"s": good, "empty": good[:0], "nan": good * np.nan, "few": good[:5], "shape": good[:, :2]}
    for name, array in arrays.items():
        np.save(name, array)
    np.savez("name.npz", first=good, second=good)
    return tmp_path


def written(folder):
    return {file.name for file in folder.iterdir()} - GIVEN


def test_the_main_job(folder, capsys):
    assert main(["m.onnx", "--data", "s.npy", "--kl", "--report", "r.json", "--report", "r.html"]) == 0
    assert written(folder) == {"m.pruned.onnx", "r.json", "r.html"}
    report = json.loads((folder / "r.json").read_text())
    assert report["after"]["macs"] == macs(onnx.load("m.pruned.onnx")) < report["before"]["macs"]
    assert capsys.readouterr().out.startswith("Pruned m.onnx to ")


def test_a_dry_run_writes_only_its_report(folder, capsys):
    assert main(["m.onnx", "--data", "s.npy", "--energy", "0.9", "--dry-run", "--report", "r.json", "--quiet"]) == 0
    assert written(folder) == {"r.json"}
    assert capsys.readouterr().out == ""


def test_when_nothing_goes_the_first_line_says_so_and_the_copy_is_the_original(folder, capsys):
    assert main(["m.onnx", "--data", "s.npy", "--macs", "1"]) == 0
    assert capsys.readouterr().out.startswith("Nothing was cut.")
    assert (folder / "m.pruned.onnx").read_bytes() == (folder / "m.onnx").read_bytes()


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("none.onnx", 2, "none.onnx"),
        ("cut.onnx", 2, "cut.onnx"),
        ("lfs.onnx", 2, "LFS"),
        ("m.onnx --data none.npy", 2, "none.npy"),
        ("m.onnx --data empty.npy", 2, "16"),
        ("m.onnx --data nan.npy", 2, "NaN"),
        ("m.onnx --data few.npy", 2, "16"),
        ("m.onnx --data shape.npy", 2, "3x8x8"),
        ("m.onnx --data name.npz", 2, "'x'"),
        ("m.onnx --data s.npy --energy 1.5", 2, "--energy"),
        ("m.onnx --data s.npy -o m.onnx", 2, "overwrite"),
        ("m.onnx --data s.npy -o s.npy", 2, "overwrite"),
        ("m.onnx --data s.npy --recipe few.npy -o few.npy", 2, "overwrite"),
        ("m.onnx --data s.npy --metric f.py:score -o f.py", 2, "overwrite"),
        ("m.onnx --data s.npy -o no/m.onnx", 2, "no folder"),
        ("m.onnx --data s.npy --report r.txt", 2, ".json"),
        ("m.onnx --data s.npy --save-samples c.npy", 2, ".npz"),
        ("m.onnx --data s.npy --classes 10", 2, "10"),
        ("m.onnx --macs 0.5", 2, "--data"),
        ("m.onnx --data s.npy --macs 0.0001 --report r.json", 3, "nearest"),
    ],
)
def test_a_refusal_is_short_and_writes_nothing(folder, capsys, line, status, cause):
    assert main(line.split()) == status
    message = capsys.readouterr().err
    assert cause in message
    assert message.count("\n") <= 2
    assert not written(folder)


def test_an_interrupt_leaves_nothing(folder, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("os.fsync", interrupted)
    assert main(["m.onnx", "--data", "s.npy", "--energy", "0.9"]) == 130
    assert not written(folder)


@pytest.mark.parametrize("failing", range(4), ids=["samples", "weights", "model", "report"])
def test_a_full_disk_changes_no_file(folder, monkeypatch, capsys, failing):
    onnx.save(cnn(), "m.onnx", save_as_external_data=True, location="m.data")
    for name in ("o.npz", "o.onnx.data", "o.onnx", "o.json"):
        (folder / name).write_text("old")
    before, writes = {file: file.read_bytes() for file in folder.iterdir()}, itertools.count()

    def fsync(descriptor):
        ours = any(os.path.samestat(os.fstat(descriptor), file.stat()) for file in folder.iterdir())
        if ours and next(writes) == failing:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", fsync)
    line = "m.onnx --data s.npy --energy 0.9 -o o.onnx --report o.json --save-samples o.npz"
    assert main(line.split()) == 2
    assert "No space left" in capsys.readouterr().err
    assert {file: file.read_bytes() for file in folder.iterdir()} == before
