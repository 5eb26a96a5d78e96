"""Prunes a CIFAR-10 network through the product's Python API, and scores the file on the test images."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

import pfa_onnx
from bench import costs
from bench.inference import batches, open_session
from bench.paper import cifar
from pfa_onnx import Recipe

Row = dict[str, Any]


@dataclass(frozen=True)
class Trials:
    """One network on one task. Each run leaves its model and report in `folder`."""

    original: Path
    folder: Path
    training_images: int
    test_images: int
    classes: Sequence[int] = cifar.EVERY_CLASS

    @cached_property
    def training(self) -> tuple[np.ndarray, np.ndarray]:
        return cifar.load("train", self.classes, self.training_images)

    @cached_property
    def test(self) -> tuple[np.ndarray, np.ndarray]:
        return cifar.load("test", self.classes, self.test_images)

    def prune(self, name: str, **options: Any) -> Path:
        """A run that fine-tunes gets the labels, as in the paper."""
        images, labels = self.training
        output = self.folder / f"{name}.onnx"
        if options.get("finetune"):
            options["labels"] = labels
        if self.classes != cifar.EVERY_CLASS:
            options["classes"] = self.classes
        pfa_onnx.prune(self.original, images, output=output, reports=[output.with_suffix(".json")], **options)
        return output

    def recipe(self, **size: Any) -> Recipe:
        """The widths that the paper's method gives."""
        return Recipe(widths(self.prune("widths", method="paper", **size)))

    def tuned(self, name: str, recipe: Recipe, steps: int, select: str = "l1max") -> Path:
        """Filters chosen as in the paper. The repair comes first, as a short fine-tuning cannot undo a bare cut."""
        return self.prune(name, recipe=recipe, select=select, finetune=steps)

    def score(self, model: Path) -> Row:
        images, labels = self.test
        session, one = open_session(model), {"image": images[:1]}
        logits = np.concatenate([session.run(None, feed)[0] for feed in batches({"image": images}, 50)])
        return {
            "parameters": costs.parameters(model) / costs.parameters(self.original),
            "MACs": costs.macs(model, one) / costs.macs(self.original, one),
            "top-1": 100 * float(np.mean(cifar.best_of(logits, self.classes) == labels)),
        }


def widths(model: Path) -> dict[str, int]:
    """The recipe of a pruned model: the filters that each group kept."""
    return json.loads(model.with_suffix(".json").read_text())["recipe"]["units"]
