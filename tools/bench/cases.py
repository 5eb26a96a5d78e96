"""The benchmark's cases: a model, a data set and a way to score them."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from bench import images, sequences, synthetic, tasks, toolbox, zoo
from bench.dataset import Dataset, Feed, take
from bench.paper import cifar
from bench.places import BENCHMARK, REPO, shared, staged

TIMM = {
    "resnet18": "resnet18.a1_in1k",
    "mobilenetv2": "mobilenetv2_100.ra_in1k",
    "resnet50": "resnet50.tv_in1k",
    "deit_tiny": "deit_tiny_patch16_224.fb_in1k",
}
TRAINED = {"resnet56": 64, "resnet18": 16, "mobilenetv2": 16, "deit_tiny": 16}  # the samples in a step of --finetune


@dataclass(frozen=True)
class Case:
    name: str
    write_model: Callable[[Path], object]
    dataset: Callable[[], Dataset]
    task: tasks.Task = tasks.CLASSES
    batch: int = 16

    @property
    def folder(self) -> Path:
        return BENCHMARK / self.name

    @property
    def model(self) -> Path:
        return self.folder / "model.onnx"

    def samples(self, split: str) -> Feed:
        return dict(np.load(self.folder / f"{split}.npz"))

    def one_sample(self) -> Feed:
        """The feed that MACs and latency are taken on."""
        return take(self.samples("calibration"), np.array([0]))

    def build(self) -> None:
        """Writes whatever is missing. Cases with the same data set link to one copy of it."""
        data = BENCHMARK / "datasets" / self.dataset.__name__
        if not data.exists():
            with staged(data) as target:
                _save(self.dataset(), target)
        self.folder.mkdir(exist_ok=True)
        for file in data.iterdir():
            if not (self.folder / file.name).exists():
                (self.folder / file.name).symlink_to(".." / file.relative_to(BENCHMARK))
        if not self.model.exists():
            with staged(self.model) as target:
                self.write_model(target)


def _save(dataset: Dataset, folder: Path) -> None:
    folder.mkdir()
    np.savez(folder / "calibration.npz", **dataset.calibration)
    np.savez(folder / "evaluation.npz", **dataset.evaluation)
    if dataset.labels is not None:
        np.save(folder / "labels.npy", dataset.labels)
    if dataset.calibration_labels is not None:
        np.save(folder / "calibration_labels.npy", dataset.calibration_labels)


def _cifar(name: str) -> Case:
    return Case(name, lambda target: shutil.copyfile(_cifar_file(name), target), images.cifar10)


def _cifar_file(name: str) -> Path:
    return shared(f"data/cifar10/{name}.onnx")


def _timm(name: str) -> Case:
    return Case(name, _exported("timm_classifier", TIMM[name]), images.imagenet)


def _zoo(name: str, dataset: Callable[[], Dataset], task: tasks.Task, batch: int = 16) -> Case:
    return Case(name, lambda target: shutil.copyfile(zoo.fetch(name), target), dataset, task, batch)


def _exported(exporter: str, source: str) -> Callable[[Path], None]:
    return partial(toolbox.call, f"exports.{exporter}", source)


REAL = {
    case.name: case
    for case in (
        Case("demo", partial(shutil.copyfile, REPO / "models" / "demo.onnx"), images.demo),
        _cifar("resnet20"),
        _cifar("resnet56"),
        *map(_timm, TIMM),
        Case("distilbert", _exported("text_classifier", sequences.DISTILBERT), sequences.sst2),
        _zoo("minilm", sequences.stsb, tasks.SIMILARITY),
        Case("reranker", _exported("pair_classifier", sequences.RERANKER), sequences.stsb_pairs, tasks.RANKS),
        _zoo("ppocr4_rec", images.text_lines, tasks.TEXT_LINES),
        _zoo("fastestdet", images.coco_stretched, tasks.FASTESTDET, batch=1),
        _zoo("yolov8n", images.coco_letterboxed, tasks.YOLOV8),
        Case("smollm2", _exported("language_model", sequences.SMOLLM), sequences.prose, tasks.NEXT_TOKEN),
        Case("whisper", _exported("speech_encoder", sequences.WHISPER), sequences.speech, tasks.VALUES, batch=1),
    )
}

# Each of these tests one claim, and two take 3 GB of disk, so they are built only when a row needs them.
MADE_UP = (
    Case("resnet56_softmax", lambda target: synthetic.append_softmax(_cifar_file("resnet56"), target), images.cifar10),
    replace(REAL["resnet20"], name="resnet20_frames", dataset=synthetic.cifar10_frames),
    replace(REAL["resnet56"], name="resnet56_frames", dataset=synthetic.cifar10_frames),
    *(
        replace(REAL["demo"], name=dataset.__name__, dataset=dataset)
        for dataset in (synthetic.demo_five, synthetic.demo_nine, synthetic.demo_16, synthetic.demo_64)
    ),
    replace(REAL["demo"], name="demo_tenfold", dataset=synthetic.demo_tenfold),
    replace(REAL["resnet56"], name="resnet56_tenfold", dataset=synthetic.cifar10_tenfold),
    replace(REAL["resnet50"], name="resnet50_tenfold", dataset=synthetic.imagenet_tenfold),
    replace(REAL["resnet18"], name="resnet18_whole", dataset=images.imagenet_whole),
    replace(REAL["resnet56"], name="resnet56_two", dataset=cifar.cars_and_horses, task=cifar.CAR_OR_HORSE),
    Case("large_mlp", synthetic.write_large_mlp, synthetic.noise, tasks.VALUES, batch=64),
)
CASES = REAL | {case.name: case for case in MADE_UP}
