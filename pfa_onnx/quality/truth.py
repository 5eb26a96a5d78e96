"""True scores: accuracy on the user's labels, or the user's own metric."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from pfa_onnx.errors import BadInput
from pfa_onnx.files import users_code
from pfa_onnx.graph import Graph, Model, save
from pfa_onnx.quality.head import Head
from pfa_onnx.quality.loss import Loss, worst_class
from pfa_onnx.quality.rows import Excerpt, Rows
from pfa_onnx.samples import Batch, Samples

IGNORED_POSITION = (-100, -1, 255)  # the usual marks for a token or pixel without a class


def row_labels(targets: Sequence[Sequence[Excerpt]], batches: Sequence[Batch]) -> tuple[int, np.ndarray]:
    """Which target the labels are for, and the label of each of its rows (-1: none)."""
    for number, excerpts in enumerate(targets):
        if excerpts[0].heads[0].kind == "classes":
            return number, np.concatenate([_labels(excerpt, batch) for excerpt, batch in zip(excerpts, batches)])
    raise BadInput(
        "--labels needs an output of class scores, and this model seems to have none. "
        "Name one with --output NAME=classes, or score the model yourself with --metric FILE.py:FN."
    )


def _labels(excerpt: Excerpt, batch: Batch) -> np.ndarray:
    output, classes = excerpt.heads[0].output, excerpt.rows.class_count
    if batch.augmented:
        return np.full(len(excerpt.sample), -1)
    labels = np.asarray(batch.labels).reshape(batch.count, -1)
    if excerpt.places == 1 and labels.shape[1] == classes:
        labels = labels.argmax(1)[:, None]
    if labels.shape[1] != excerpt.places:
        raise BadInput(
            f"Each sample has {labels.shape[1]} labels, but output {output} gives {excerpt.places} answers for it. "
            "Give one class number for each answer, or score the model yourself with --metric FILE.py:FN."
        )
    _check_range(labels, output, classes, IGNORED_POSITION if excerpt.places > 1 else ())
    return np.where(np.isin(labels, np.arange(classes)), labels, -1).astype(int)[excerpt.sample, excerpt.place]


def check_labels(samples: Samples, graph: Graph, heads: Sequence[Head]) -> None:
    """All of them, where each sample has one: training and --classes use those that no score is taken on."""
    head, labels = next((head for head in heads if head.kind == "classes"), None), samples.labels
    if head and labels is not None and labels.ndim == 1:
        _check_range(labels, head.output, max((2, *graph.tensors[head.tensor].shape[head.axis :][:1])))


def _check_range(labels: np.ndarray, output: str, classes: int, ignored: Sequence[int] = ()) -> None:
    if len(wrong := labels[~np.isin(labels, [*range(classes), *ignored])]):
        raise BadInput(
            f"One label is {wrong[0]}, but the classes of output {output} are 0 to {classes - 1}. "
            "Give each sample's class number, counting from 0."
        )


def check_above_chance(rows: Rows, labels: np.ndarray) -> float:
    """The original's mean accuracy over the classes, which must show that the labels belong to these samples."""
    weight = _by_label(rows, labels)
    accuracy = float(weight[rows.answers(rows.values) == labels].sum() / (weight.sum() or 1))
    chance = 1 / rows.class_count
    luck = 3 * np.sqrt(chance * (1 - chance) / (int(np.count_nonzero(weight)) or 1)) + 0.02
    if accuracy < chance + min(luck, (1 - chance) / 3):
        raise BadInput(
            f"The original model gets {accuracy:.1%} of the labels right, and guessing gets {chance:.1%}. "
            "Check the labels' order and class numbers, and that the samples are scaled as the model expects."
        )
    return 100 * accuracy


def label_warning(rows: Rows, accuracy: float) -> str | None:
    """Labels in a partly wrong order score above chance, yet say nothing of what is lost."""
    confidence = 100 * rows.mean_confidence
    if accuracy >= confidence / 2:
        return None
    return (
        f"The original gets only {accuracy:.0f}% of the labels right, at a mean confidence of {confidence:.0f}%. "
        "Check that the labels number the classes as the model does; if not, the drop below is wrong."
    )


def accuracy_lost(output: str, rows: Rows, values: np.ndarray, labels: np.ndarray) -> tuple[Loss, float]:
    """With the points that could be lost though no answer of these samples were (the rule of three)."""
    weight = _by_label(rows, labels)
    lost = weight * ((rows.answers(rows.values) == labels).astype(float) - (rows.answers(values) == labels))
    worst = worst_class(output, labels.clip(min=0), lost)
    by_sample = np.bincount(rows.sample, weight) / (weight.sum() or 1)
    unseen = min(100, 300 * float(by_sample @ by_sample))
    return Loss("mean accuracy of the classes lost, on your labels", worst, rows.sample, lost, weight), unseen


def _by_label(rows: Rows, labels: np.ndarray) -> np.ndarray:
    """Row weights under which every labelled class counts the same."""
    weight = rows.unbalanced * (labels >= 0)
    return weight / np.maximum(np.bincount(labels.clip(min=0), weight), 1e-30)[labels.clip(min=0)]


def run_metric(metric: Callable[[str], float], model: Model) -> float:
    with tempfile.TemporaryDirectory(prefix="pfa-onnx-") as folder:
        path = Path(folder) / "model.onnx"
        save(model, path)
        advice = "It must take the path of an ONNX file and return one number, in points, higher being better."
        with users_code("The metric failed", advice):
            return float(metric(str(path)))
