"""Several sizes from one study: each is the model that it would be alone."""

import json

import numpy as np
import onnx
import pytest

from pfa_onnx import BadInput, CannotMeet, analyze, prune_sizes
from pfa_onnx.cli import main
from pfa_onnx.pipeline import calibration
from tests.pipeline.models import cnn, images, prune

MODEL, IMAGES = cnn(), images()
QUICK = {"threads": 1, "specialize": True}


@pytest.fixture
def passes(monkeypatch):
    observe, calls = calibration.observe, []
    monkeypatch.setattr(calibration, "observe", lambda *arguments: calls.append(1) or observe(*arguments))
    return calls


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(MODEL, "m.onnx")
    np.save("my samples.npy", IMAGES)
    return tmp_path


@pytest.mark.parametrize(("name", "sizes"), [("macs", [0.7, 0.3]), ("max_drop", [0.5, 5]), ("energy", [0.99, 0.8])])
def test_each_size_is_the_model_that_it_would_be_alone(name, sizes, passes):
    together = prune_sizes(MODEL, IMAGES, **{name: sizes}, **QUICK)
    assert len(passes) == 1
    assert [each.model for each in together] == [prune(MODEL, IMAGES, **{name: size}, **QUICK).model for size in sizes]
    assert [point.costs for point in together[0].report.curve] == [each.report.after for each in together]


def test_one_analysis_serves_many_requests(passes):
    analysis = analyze(MODEL, IMAGES, **QUICK)
    requests = [{"macs": 0.5}, {"macs": 0.5, "round_to": 6}, {"kl": True}, {"recipe": analysis.energy(0.9)}]
    found = [analysis.prune(**request).model for request in requests]
    assert len(passes) == 1
    assert found == [prune(MODEL, IMAGES, **request, **QUICK).model for request in requests]
    with pytest.raises(BadInput, match="Give it to analyze"):
        analysis.prune(seed=1)


def test_each_size_gets_its_files_and_a_command_that_makes_it_again(folder, capsys):
    options = ["--data", "my samples.npy", "--specialize", "--no-factorize", "--keep=-*", "--output", "y=classes"]
    renamed = cnn()
    renamed.graph.node[0].name = "-first"
    onnx.save(renamed, "m.onnx")
    assert main(["m.onnx", *options, "--macs", "0.7, 0.5", "--report", "r.json", "--report", "r.html"]) == 0
    models = ["m.pruned.macs-0.7.onnx", "m.pruned.macs-0.5.onnx"]
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if line.startswith("--macs")]
    assert [(row[1], row[-1]) for row in rows] == list(zip(("0.7", "0.5"), models))
    assert {path.name for path in folder.glob("r.*")} == {"r.html", "r.macs-0.7.json", "r.macs-0.5.json"}

    report = json.loads((folder / "r.macs-0.7.json").read_text())
    assert main([*report["command"][1:], *report["curve"][1]["arguments"]]) == 0
    assert (folder / "m.pruned.onnx").read_bytes() == (folder / models[1]).read_bytes()


def test_a_size_out_of_reach_writes_none(folder):
    with pytest.raises(CannotMeet, match="nearest"):
        prune_sizes(MODEL, IMAGES, macs=[0.9, 0.001], keep="b", output="o.onnx", **QUICK)
    assert not list(folder.glob("o*"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--macs 0,5", "a comma would part"),
        ("--size 1,500KB", "a comma would part"),
        ("--macs 0.5,0.50", "each of them once"),
        ("--macs 0.5,", "not a number"),
        ("--macs 0.5,2", "at most 1"),
        ("--macs 0.8,0.5 --max-drop 1,2", "only one of them"),
    ],
)
def test_an_unclear_list_is_refused(folder, capsys, words, message):
    assert main(["m.onnx", "--data", "my samples.npy", *words.split()]) == 2
    assert message in capsys.readouterr().err
