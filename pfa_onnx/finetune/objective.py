"""The loss: how far the cut model's heads and inner features are from the original's."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pfa_onnx.finetune.lessons import Lesson
from pfa_onnx.finetune.network import Values, to_numpy
from pfa_onnx.graph import Graph, Layer
from pfa_onnx.quality import Head, scores

MOST_FEATURES = 8
FEATURE_WEIGHT = 8.0  # a map holds far more to learn from than an answer does, which counts when samples are few
ANSWER_WEIGHT = 0.1
LABEL_WEIGHT = 0.25
TEMPERATURE = 2.0


def shared_features(original: Graph, cut: Graph, layers: Sequence[Layer], trained: Collection[str]) -> dict[str, int]:
    """Inputs of layers, evenly spread, that the cut left at their full width; each with its channel axis."""
    moving = set(trained)
    for node in cut.nodes:
        if not moving.isdisjoint(node.input):
            moving.update(node.output)
    axes = {
        layer.input: layer.input_axis
        for layer in layers
        if layer.input in moving
        and layer.input in original.producer
        and original.tensors[layer.input].shape == cut.tensors[layer.input].shape
    }
    # A tensor that is read twice is a residual stream, which must be right. Inside a block, only its sum need be.
    streams = [name for name in axes if len(cut.consumers[name]) > 1]
    names = streams + list(axes)[-1:] if len(streams) > 2 else list(axes)
    picks = np.linspace(len(names) - 1, 0, min(len(names), MOST_FEATURES)).round().astype(int)
    return {names[pick]: axes[names[pick]] for pick in picks}


class Objective:
    """Squared errors count as a share of the variance that the original's tensor has in `example`."""

    def __init__(self, heads: Sequence[Head], features: Mapping[str, int], example: Values) -> None:
        self.heads, self.features = heads, features
        self.labelled = next((head for head in heads if head.kind == "classes"), None)
        self.axes = {**features, **{head.tensor: head.axis for head in heads}}
        self.variances = {name: _variance(self._rows(example, name)) for name in self.axes}

    def loss(self, found: Values, wanted: Values, lesson: Lesson) -> Tensor:
        inner = [self._error(name, found, wanted, self._real(name, wanted, lesson)) for name in self.features]
        return self.on_heads(found, wanted, lesson) + FEATURE_WEIGHT * sum(inner) / max(1, len(inner))

    def on_heads(self, found: Values, wanted: Values, lesson: Lesson) -> Tensor:
        """The part of the loss that a user would notice."""
        terms = []
        confident = self._confident_positions(wanted)
        for head in self.heads:
            weights = confident[head.grid] if head.kind == "detections" else self._real(head.tensor, wanted, lesson)
            terms.append(self._error(head.tensor, found, wanted, weights))
            if head.kind == "classes":
                labels = lesson.labels if head is self.labelled else None
                terms.append(_class_loss(self._logits(head, found), self._logits(head, wanted), weights, labels))
        return sum(terms) / len(self.heads)

    def head_error(self, found: Values, wanted: Values) -> float:
        """The share of the heads' variance that is lost."""
        return sum(self._error(head.tensor, found, wanted, None).item() for head in self.heads) / len(self.heads)

    def classes(self, values: Values) -> np.ndarray:
        """The likeliest class of each row, [rows, heads]. No rows, unless all heads hold classes of the same rows."""
        best = [self._logits(head, values).argmax(1) for head in self.heads if head.kind == "classes"]
        alike = len(best) == len(self.heads) and len({len(each) for each in best}) == 1
        return to_numpy(torch.stack(best, 1)) if alike else np.zeros((0, 0), int)

    def _rows(self, values: Values, name: str) -> Tensor:
        value, axis = values[name].float(), self.axes[name]
        return value.reshape(-1, 1) if axis >= value.ndim else value.movedim(axis, -1).reshape(-1, value.shape[axis])

    def _error(self, name: str, found: Values, wanted: Values, weights: Tensor | None) -> Tensor:
        rows, targets = self._rows(found, name), self._rows(wanted, name)
        if weights is None:
            return functional.mse_loss(rows, targets) / self.variances[name]
        return _mean(functional.mse_loss(rows, targets, reduction="none").mean(1), weights) / self.variances[name]

    def _real(self, name: str, wanted: Values, lesson: Lesson) -> Tensor | None:
        """1 for each row of a real token and 0 for padding, if the tensor has a row for each token."""
        value = wanted[name]
        if lesson.mask is None or lesson.mask.shape != tuple(value.shape[: self.axes[name]]) or value.ndim > 3:
            return None
        return torch.tensor(lesson.mask.reshape(-1), dtype=torch.float32, device=value.device)

    def _confident_positions(self, wanted: Values) -> dict[int, Tensor]:
        """For each of a detector's grids, weights that give its few objects as much say as all of its background."""
        weights = {}
        detections = [head for head in self.heads if head.kind == "detections"]
        for grid in dict.fromkeys(head.grid for head in detections):
            heads = [head for head in detections if head.grid == grid]
            best = scores(heads, [to_numpy(self._rows(wanted, head.tensor)) for head in heads]).max(1)
            weights[grid] = torch.from_numpy(best + best.mean()).to(wanted[heads[0].tensor].device)
        return weights

    def _logits(self, head: Head, values: Values) -> Tensor:
        rows = self._rows(values, head.tensor)
        if head.probabilities:
            return rows.clamp(min=1e-12).log()
        return functional.pad(rows, (1, 0)) if rows.shape[1] == 1 else rows  # one logit is the second of two classes


def _class_loss(logits: Tensor, wanted: Tensor, weights: Tensor | None, labels: np.ndarray | None) -> Tensor:
    """Squared error spreads over all classes. This adds weight to the likely ones, and to the label if there is one."""
    ours, theirs = (functional.log_softmax(values / TEMPERATURE, 1) for values in (logits, wanted))
    divergence = functional.kl_div(ours, theirs, reduction="none", log_target=True).sum(1)
    loss = ANSWER_WEIGHT * TEMPERATURE**2 * _mean(divergence, weights)
    if labels is None or len(labels) != len(logits):
        return loss
    return loss + LABEL_WEIGHT * functional.cross_entropy(logits, torch.tensor(labels, device=logits.device).long())


def _mean(values: Tensor, weights: Tensor | None) -> Tensor:
    return values.mean() if weights is None else (values * weights).sum() / weights.sum().clamp(min=1e-12)


def _variance(rows: Tensor) -> float:
    """Of a channel, on average; or the mean square where nothing varies."""
    variance, square = rows.var(0, correction=0).mean().item(), rows.square().mean().item()
    return variance if variance > 1e-6 * square else square or 1.0
