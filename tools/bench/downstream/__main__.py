"""Prunes benchmark models and takes each, and its original, through TensorRT, TFLite, OpenVINO, OpenCV and int8.

Exits with 1 if a tool does worse with a pruned model than with its original. Every step's result is cached.
"""

import argparse
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.dataset import Feed, take
from bench.downstream.routes import COMPARED_SAMPLES
from bench.downstream.subjects import SUBJECTS, Subject
from bench.environments import environment
from bench.inference import batches, open_session
from bench.places import REPO, staged
from bench.tasks import Reference

TOOLS = {"tensorrt": "TensorRT", "tflite": "TFLite", "openvino": "OpenVINO", "opencv": "OpenCV", "int8": "int8"}
CONVERTERS = "tensorrt-rtx-cu13-libs tensorrt-rtx-cu13-bindings openvino opencv-python-headless onnx onnxruntime sympy"
SAME_OUTPUT = 1e-3  # of the largest value
MOST_EXTRA_INT8_POINTS = 1


@dataclass(frozen=True)
class Result:
    text: str
    loss: float = 0.0


def interpreter(tool: str) -> Path:
    if tool != "tflite":
        return environment("converters", CONVERTERS)
    # onnx2tf pins a numpy that has no build for Python 3.14.
    found = subprocess.run([REPO / "tools" / "_python", "3.13"], stdout=subprocess.PIPE, text=True)
    if found.returncode:
        sys.exit("Only the TFLite route needs that Python, for onnx2tf.")
    return environment("tflite", "onnx2tf==2.6.9", found.stdout.strip())


def convert(tool: str, model: Path, samples: Path) -> Path:
    """The folder with what the tool made, its log, and a file `accepted` if it did."""
    folder = model.parent / tool
    if not folder.exists():
        command = [interpreter(tool), "-m", "bench.downstream.routes", tool]
        with staged(folder) as scratch:
            scratch.mkdir()
            shutil.copyfile(model, scratch / "model.onnx")  # onnx2tf overwrites its input
            (scratch / "samples.npz").symlink_to(samples)
            variables = os.environ | {"PYTHONPATH": str(REPO / "tools")}
            with (scratch / "log.txt").open("w") as log:
                if subprocess.run(command, cwd=scratch, env=variables, stdout=log, stderr=log).returncode == 0:
                    (scratch / "accepted").touch()
    return folder


def outputs(model: Path, samples: Feed, size: int) -> list[tuple[np.ndarray, Feed]]:
    session = open_session(model)
    return [(session.run(None, feed)[0], feed) for feed in batches(samples, size)]


def score(subject: Subject, model: Path) -> float:
    saved, task = model.with_suffix(".score"), subject.case.task
    if not saved.exists():
        ran = outputs(model, subject.samples("evaluation"), subject.case.batch)
        answers = np.concatenate([task.answer(output, feed) for output, feed in ran])
        saved.write_text(str(task.score(answers, Reference(np.load(subject.case.folder / "labels.npy"), answers, {}))))
    return float(saved.read_text())


def result(tool: str, subject: Subject, model: Path) -> Result:
    folder = convert(tool, model, subject.calibration)
    if not (folder / "accepted").exists():
        print(f"{TOOLS[tool]} refused a model: see {folder / 'log.txt'}", file=sys.stderr)
        return Result("refused", np.inf)
    if tool == "tensorrt":
        return Result("built")
    if tool == "int8":
        loss = score(subject, model) - score(subject, folder / "int8.onnx")
        return Result(f"{loss:z.1f}", loss)
    compared = take(dict(np.load(subject.calibration)), slice(COMPARED_SAMPLES))
    expected = np.concatenate([output for output, _ in outputs(model, compared, 1)])
    error = np.abs(np.load(folder / "output.npy") - expected).max() / np.abs(expected).max()
    return Result(f"{error:.0e}", 0 if error < SAME_OUTPUT else np.inf)


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/downstream", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help=f"default: {' '.join(SUBJECTS)}")
    parser.add_argument("--again", action="store_true", help="prune again, after a change to the product")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in SUBJECTS]:
        parser.error(f"there is no model {unknown[0]}; choose from {', '.join(SUBJECTS)}")
    print("Each tool: original / pruned. int8: points lost. Others: largest difference from onnxruntime, relative.\n")
    print("| model | layers cut / factorised |", " | ".join(TOOLS.values()), "|\n" + "|---" * (len(TOOLS) + 2) + "|")
    failed = False
    for subject in map(SUBJECTS.get, arguments.names or SUBJECTS):
        if arguments.again:
            shutil.rmtree(subject.folder / "pruned", ignore_errors=True)
        cells = [subject.name, subject.moves()]
        for tool in TOOLS:
            original, pruned = (result(tool, subject, model) for model in (subject.original(), subject.pruned()))
            worse = pruned.loss > original.loss + MOST_EXTRA_INT8_POINTS
            cells.append(f"{original.text} / {pruned.text}" + (" **worse**" if worse else ""))
            failed |= worse
        print("|", " | ".join(cells), "|", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
