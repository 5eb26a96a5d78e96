"""The manual's commands and snippets that need no download, and its links."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from pfa_onnx.arguments import parse
from pfa_onnx.cli import main
from tests.pipeline.models import cnn

REPO = Path(__file__).parents[1]
PAGES = [REPO / "README.md", *sorted((REPO / "docs").glob("*.md"))]


def blocks(page: str, language: str) -> list[str]:
    return re.findall(rf"^```{language}\n(.*?)^```", (REPO / page).read_text(encoding="utf-8"), re.M | re.S)


COMMANDS = [
    shlex.split(arguments, comments=True)
    for page in PAGES
    for arguments in re.findall(r"^(?:pfa-onnx|python -m pfa_onnx) (.*)", page.read_text(encoding="utf-8"), re.M)
]


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """The demo, and small stand-ins for the files that the pages suppose a reader has."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pfa_onnx.pipeline.timing.latencies", lambda sessions, *_: [1.0] * len(sessions))
    shutil.copytree(REPO / "models", "models")
    np.savez("models/demo_samples.npz", image=np.load(REPO / "models/demo_samples.npz")["image"][:64])
    onnx.save(cnn(), "model.onnx")
    pictures = np.random.default_rng(0).integers(0, 256, (32, 8, 8, 3), np.uint8)
    Path("photos").mkdir()
    for number, picture in enumerate(pictures):
        Image.fromarray(picture).save(f"photos/{number}.png")
    for name in ("samples.npz", "cars_and_horses.npz"):
        np.savez(name, pictures / 255)


@pytest.mark.parametrize("arguments", COMMANDS, ids=" ".join)
def test_a_command_runs(arguments, checkout):
    given = parse(arguments)
    if "finetune" in given:
        pytest.importorskip("torch")
    assert main([*arguments, *["--finetune", "2"] * ("finetune" in given)]) == 0
    assert list(Path().glob(given.get("output") or given["model"].replace(".onnx", ".pruned*.onnx")))


def test_the_api_page_runs(checkout):
    names = {}
    exec("\n".join(blocks("docs/api.md", "python")), names)
    assert names["report"].after.macs < names["report"].before.macs
    assert Path("half.onnx").exists()


def test_the_data_page_runs(checkout):
    names = {}
    exec("\n".join(blocks("docs/data.md", "python")), names)
    assert np.load("calib.npz")["image"].shape == (64, 3, 32, 32)
    assert names["load"]("photos/0.png").shape == (352, 352, 3)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles]
