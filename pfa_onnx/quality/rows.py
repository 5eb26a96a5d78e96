"""What is kept of the original's heads, in bounded memory, and the same entries of another model's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from pfa_onnx.quality.detectors import scores
from pfa_onnx.quality.head import Head, as_rows, channels_last
from pfa_onnx.samples import Batch

MOST_CLASSES = 1024  # of more than this, such as a vocabulary, each row keeps only its likeliest
LIKELIEST = 64
LOGIT_RANGE = 80.0  # masked classes are minus infinity, or nearly
BACKGROUND = 1e-3  # the weight of a position where a detector sees nothing, as a confident one's is 1


@dataclass(frozen=True)
class Rows:
    """One row for each kept position of some heads, which lie side by side in it."""

    values: np.ndarray  # float32 [rows, channels]; logits are centred across classes
    sample: np.ndarray  # [rows]
    stands_for: np.ndarray  # [rows]: how many positions each one represents
    weight: np.ndarray  # [rows]: `stands_for`, times the original's confidence for a detector
    unbalanced: np.ndarray  # [rows]: `weight`, before every class is made to count the same
    widths: tuple[int, ...]  # channels of each head
    classes: np.ndarray | None = None  # [rows, channels]: the class in each entry, if only the likeliest are kept

    @property
    def class_count(self) -> int:
        return max(2, self.widths[0])  # one logit tells two classes apart

    @property
    def mean_confidence(self) -> float:
        return float(softmax(self.values, axis=1).max(1).mean())

    def answers(self, values: np.ndarray) -> np.ndarray:
        best = values.argmax(1)
        return best if self.classes is None else self.classes[np.arange(len(best)), best]

    def only(self, chosen: np.ndarray | slice) -> Rows:
        return replace(self, **{name: getattr(self, name)[chosen] for name in _arrays_of(self)})

    def by_head(self, values: np.ndarray) -> list[np.ndarray]:
        return np.split(values, np.cumsum(self.widths[:-1], dtype=int), axis=1)


def joined(parts: Sequence[Rows]) -> Rows:
    arrays: dict[str, Any] = {
        name: np.concatenate([vars(part)[name] for part in parts]) for name in _arrays_of(parts[0])
    }
    return replace(parts[0], **arrays)


def _arrays_of(rows: Rows) -> list[str]:
    return [name for name, value in vars(rows).items() if isinstance(value, np.ndarray)]


class Excerpt:
    """Some positions of one batch: all the real ones if they fit in `room` values a sample, else a weighted draw."""

    def __init__(
        self, heads: Sequence[Head], values: Mapping[str, np.ndarray], batch: Batch, first_sample: int, room: int
    ) -> None:
        self.heads, self._batch = heads, batch
        arrays = self._arrays(values)
        self.shapes = [array.shape for array in arrays]
        self.positions = arrays[0].shape[:-1]
        sample, place = _owners(self.positions, batch.width)
        real = (sample < batch.count) & _unpadded(self.positions, batch, sample, place)
        importance = real.astype(np.float64)
        if heads[0].kind == "detections":
            confidence = scores(heads, [as_rows(values[head.tensor], head.axis) for head in heads]).max(1)
            importance *= BACKGROUND + np.nan_to_num(confidence) ** 2

        widths = tuple(shape[-1] for shape in self.shapes)
        wide = heads[0].kind == "classes" and widths[0] > MOST_CLASSES
        most = batch.count * max(1, room // (LIKELIEST if wide else sum(widths)))
        if heads[0].kind == "classes" and heads[0].blank is not None:  # a line needs all its steps
            most = len(real)
        scarce = rarity(arrays[0], real) if heads[0].use == "positions" and len(real) > most else 1
        self.index, stands_for = _draw(importance * scarce, most, np.random.default_rng(first_sample))
        rows = self._gather(values)
        usable = np.isfinite(rows.max(1) if heads[0].kind == "classes" else rows.sum(1))
        self.index, stands_for, rows = self.index[usable], stands_for[usable], rows[usable]
        self.sample, self.place = sample[self.index], place[self.index]  # in the batch, and in the sample
        self.places = prod(self.positions) // batch.width
        self.classes = _likeliest(rows) if wide else None
        weight = stands_for * importance[self.index]
        sample = first_sample + self.sample
        self.rows = Rows(self._prepare(rows), sample, stands_for, weight, weight, widths, self.classes)

    def of(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """The entries of another model's heads that match `rows.values`."""
        return self._prepare(self._gather(values))

    def _arrays(self, values: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        arrays = [channels_last(values[head.tensor], head.axis) for head in self.heads]
        return _sentences(arrays[0], self._batch) if self.heads[0].use == "sentences" else arrays

    def _gather(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        where = np.unravel_index(self.index, self.positions)
        blocks = [_resized(array, shape)[where] for array, shape in zip(self._arrays(values), self.shapes)]
        return (blocks[0] if len(blocks) == 1 else np.hstack(blocks)).astype(np.float32, copy=False)

    def _prepare(self, rows: np.ndarray) -> np.ndarray:
        if self.heads[0].kind != "classes":
            return rows
        with np.errstate(divide="ignore", invalid="ignore"):
            if self.heads[0].probabilities:
                rows = np.log(rows)
            if self.classes is not None:  # the last place stands for all the others
                others, rows = rows, np.take_along_axis(rows, self.classes, 1)
                np.put_along_axis(others, self.classes[:, :-1], -np.inf, 1)
                rows[:, -1] = logsumexp(others, axis=1) if self.heads[0].use == "words" else others.max(1)
            if rows.shape[1] == 1:  # the logit of one class against the other
                rows = np.hstack([np.zeros_like(rows), rows])
            rows = np.maximum(rows - rows.max(1, keepdims=True), -LOGIT_RANGE)
        return rows - rows.mean(1, keepdims=True)


def _sentences(tokens: np.ndarray, batch: Batch) -> list[np.ndarray]:
    """The usual ways to pool [samples, tokens, channels]: the mean of the real tokens, the first, and the last."""
    mask = batch.mask()
    real = mask if mask is not None and mask.shape == tokens.shape[:2] else np.ones(tokens.shape[:2], bool)
    lengths = real.sum(1, keepdims=True).clip(min=1)
    mean = np.einsum("st,stc->sc", real, tokens, dtype=np.float32, casting="unsafe") / lengths
    ends = real.argmax(1), real.shape[1] - 1 - real[:, ::-1].argmax(1)
    return [mean, *(tokens[np.arange(len(tokens)), end] for end in ends)]


def rarity(logits: np.ndarray, real: np.ndarray) -> np.ndarray:
    """For each `real` position: one over the count of its class, so that a small defect is among those drawn."""
    answers = (logits.argmax(-1) if logits.shape[-1] > 1 else logits > 0).ravel().astype(int)
    return real / np.maximum(np.bincount(answers, real), 1)[answers]


def _owners(positions: tuple[int, ...], width: int) -> tuple[np.ndarray, np.ndarray]:
    """For each position: its sample, and its place within that sample. Samples lie along the first axis that fits."""
    total, flat = prod(positions), np.arange(prod(positions))
    inner = max(1, prod(positions[positions.index(width) + 1 :]) if width in positions else -(-total // width))
    return flat // inner % width, flat // (inner * width) * inner + flat % inner


def _unpadded(positions: tuple[int, ...], batch: Batch, sample: np.ndarray, place: np.ndarray) -> np.ndarray | bool:
    mask = batch.mask()
    return True if mask is None or prod(positions) != mask.size else mask[sample, place]


def _draw(importance: np.ndarray, most: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Priority sampling: at most `most` positions, and how many each stands for so that sums stay unbiased."""
    index = np.flatnonzero(importance)
    if len(index) <= most:
        return index, np.ones(len(index))
    priority = importance[index] / (1 - random.random(len(index)))
    order = np.argpartition(-priority, most)
    drawn, threshold = order[:most], float(priority[order[most]])
    index = np.sort(index[drawn])
    return index, np.maximum(1, threshold / importance[index])


def _likeliest(rows: np.ndarray) -> np.ndarray:
    classes = np.argpartition(-rows, LIKELIEST, axis=1)[:, :LIKELIEST]
    order = np.argsort(-np.take_along_axis(rows, classes, 1), axis=1, kind="stable")
    return np.take_along_axis(classes, order, 1).astype(np.int32)


def _resized(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Where a length depends on the data, what is missing counts as zero."""
    if array.shape == shape:
        return array
    resized = np.zeros(shape, array.dtype)
    common = tuple(slice(min(sizes)) for sizes in zip(array.shape, shape))
    resized[common] = array[common]
    return resized
