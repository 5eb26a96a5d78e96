"""The models to convert: each original, and its copy pruned through the command line."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from bench.cases import CASES, Case
from bench.dataset import Feed, take
from bench.places import CACHE, staged

DOWNSTREAM = CACHE / "downstream"
# Few, because the subject is the graph's form and not its accuracy.
CALIBRATION_SAMPLES = 64
BUDGET = ("--macs", "0.8")


@dataclass(frozen=True)
class Subject:
    name: str
    case: Case
    like_keras: bool = False  # channels last, and ending in a Softmax

    @property
    def folder(self) -> Path:
        return DOWNSTREAM / self.name

    @property
    def calibration(self) -> Path:
        return self.folder / "original" / "samples.npz"

    def samples(self, split: str) -> Feed:
        feed = self.case.samples(split)
        if self.like_keras:
            return {"pixels": np.ascontiguousarray(feed["image"].transpose(0, 2, 3, 1))}
        return feed

    def original(self) -> Path:
        model = self.folder / "original" / "model.onnx"
        if not model.exists():
            self.case.build()
            with staged(model) as target:
                proto = onnx.load(self.case.model)
                onnx.save(_like_keras(proto) if self.like_keras else proto, target)
                few = take(self.samples("calibration"), slice(CALIBRATION_SAMPLES))
                np.savez(target.with_name(self.calibration.name), **few)
        return model

    def pruned(self) -> Path:
        model = self.folder / "pruned" / "model.onnx"
        if not model.exists():
            with staged(model) as target:
                command = [sys.executable, "-m", "pfa_onnx", self.original(), "--data", self.calibration, *BUDGET]
                subprocess.run([*command, "--quiet", "-o", target, "--report", target.with_suffix(".json")], check=True)
        return model

    def moves(self) -> str:
        moves = [layer["move"] for layer in json.loads(self.pruned().with_suffix(".json").read_text())["layers"]]
        return " / ".join(str(sum(kind in move for move in moves)) for kind in ("filters", "principal"))


def _like_keras(model: onnx.ModelProto) -> onnx.ModelProto:
    graph = model.graph
    [image], [logits] = graph.input, graph.output
    graph.node.insert(0, onnx.helper.make_node("Transpose", ["pixels"], [image.name], perm=[0, 3, 1, 2]))
    graph.node.append(onnx.helper.make_node("Softmax", [logits.name], ["probabilities"]))
    _, channels, height, width = (axis.dim_value for axis in image.type.tensor_type.shape.dim)
    image.CopyFrom(
        onnx.helper.make_tensor_value_info("pixels", onnx.TensorProto.FLOAT, ["batch", height, width, channels])
    )
    logits.name = "probabilities"
    return model


SUBJECTS = {
    **{name: Subject(name, CASES[name]) for name in ("resnet20", "mobilenetv2", "fastestdet", "deit_tiny")},
    "nhwc_softmax": Subject("nhwc_softmax", CASES["resnet20"], like_keras=True),
}
