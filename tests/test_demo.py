"""The demo as a new user meets it: the files in models/, and `tools/demo`."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from pfa_onnx import prune

REPO = Path(__file__).parents[1]
MODELS = REPO / "models"
RELEASED = REPO.parent / "shared/cases/files/demo_format1.json"


def test_the_demo_is_scored_on_images_that_it_was_not_calibrated_on() -> None:
    calibration, evaluation = (np.load(MODELS / f"demo_{split}.npz")["image"] for split in ("samples", "eval"))
    assert len(np.load(MODELS / "demo_labels.npy")) == len(evaluation)
    assert {image.tobytes() for image in calibration}.isdisjoint(image.tobytes() for image in evaluation)


@pytest.mark.skipif(sys.platform == "win32", reason="tools/demo is a bash script")
def test_the_demo_shrinks_the_model_and_loses_at_most_one_point(tmp_path: Path) -> None:
    # It writes beside the model, so it runs on a copy.
    for folder in ("tools", "models"):
        shutil.copytree(REPO / folder, tmp_path / folder, ignore=shutil.ignore_patterns("*.pruned.onnx"))
    run = subprocess.run(
        [tmp_path / "tools" / "demo"], env=os.environ | {"PFA_VENV": sys.prefix}, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    rows = re.findall(r"^  (?:before|after) +([\d.]+)% +([\d.]+) M MACs", run.stdout, re.MULTILINE)
    (accuracy_before, macs_before), (accuracy_after, macs_after) = np.array(rows, float)
    assert accuracy_before > 90
    assert round(accuracy_before - accuracy_after, 1) <= 1
    assert macs_after < macs_before


@pytest.mark.skipif(not RELEASED.exists(), reason="needs the shared report of format 1")
def test_a_released_report_replays() -> None:
    stored, samples = json.loads(RELEASED.read_text()), np.load(MODELS / "demo_samples.npz")["image"][:64]
    report = prune(MODELS / "demo.onnx", samples, recipe=RELEASED, specialize=True).report
    assert (report.after.macs, report.after.params) == (stored["after"]["macs"], stored["after"]["params"])
