"""The training run: set-up, the schedule, and keeping the best state whatever happens."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from pfa_onnx.finetune.lessons import Lesson, batch_size, endless
from pfa_onnx.finetune.network import Network, to_numpy
from pfa_onnx.finetune.objective import Objective, shared_features
from pfa_onnx.finetune.trainer import Trainer
from pfa_onnx.finetune.tuned import Tuned, first_line
from pfa_onnx.finetune.weights import Operands, trainable, write_back
from pfa_onnx.graph import Graph, Layer, find_layers
from pfa_onnx.progress import Progress
from pfa_onnx.quality import Head
from pfa_onnx.runtime import Runtime
from pfa_onnx.samples import Samples

MOST_CHECKS, STEPS_PER_CHECK = 10, 50
MOST_CHECKED = 128  # samples
WARM_UP = 0.05  # of the steps
MOST_FALLBACKS = 3


@dataclass(frozen=True)
class Job:
    original: Graph
    cut: Graph
    heads: Sequence[Head]
    samples: Samples
    held_out: Samples  # The repair has fitted `samples`, so on those it would beat any state that generalises better.
    steps: int
    runtime: Runtime
    progress: Progress
    seed: int


@dataclass
class History:
    steps: int = 0
    best_step: int = 0
    best_loss: float = math.inf
    fallbacks: int = 0
    interrupted: bool = False
    failure: str | None = None


def run(job: Job) -> Tuned:
    device = "cuda" if job.runtime.device == "cuda" and torch.cuda.is_available() else "cpu"
    operands, layers = trainable(job.original, job.cut), find_layers(job.cut)
    size = batch_size(job.cut, job.samples)

    with torch.enable_grad(), torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True):
        trainer = _trainer(job, operands, layers, device, next(endless(job.samples, size, job.seed))[0])
        history = _descend(job, trainer, size) if trainer.weights else History()

    best = dict(zip(trainer.weights, map(to_numpy, trainer.best)))
    model = write_back(job.cut, operands, best) if history.best_step else job.cut.model
    notes = [_outcome(job, history, size, device) if best else "Nothing was fine-tuned: no weight has a gradient."]
    if frozen := [layer.name for layer in layers if layer.node.input[layer.weight_index] not in best]:
        notes.append(_frozen_note(frozen, trainer.student.foreign_operators))
    return Tuned(model, history.steps, history.best_step, history.interrupted, frozen, notes)


def _trainer(job: Job, operands: Operands, layers: Sequence[Layer], device: str, lesson: Lesson) -> Trainer:
    features = shared_features(job.original, job.cut, layers, operands)
    tensors = list(dict.fromkeys([*(head.tensor for head in job.heads), *features]))
    student = Network(job.cut, tensors, job.runtime, device, operands, [lesson.feed])
    teacher = Network(job.original, tensors, job.runtime, device, (), [lesson.feed])
    return Trainer(student, teacher, Objective(job.heads, features, teacher(lesson.feed)), lesson)


def _descend(job: Job, trainer: Trainer, size: int) -> History:
    history, lessons = History(), endless(job.samples, size, job.seed, trainer.classify)
    checks = job.held_out[:MOST_CHECKED].batches(size)

    def check() -> None:
        loss = trainer.judge([Lesson.of(batch) for batch in checks])
        if loss < history.best_loss:
            trainer.keep()
            history.best_loss, history.best_step = loss, history.steps

    every = max(STEPS_PER_CHECK, job.steps // MOST_CHECKS)
    try:
        check()
        rate = trainer.find_rate(next(lessons))
        for step in job.progress(range(1, job.steps + 1), "Fine-tuning"):
            loss = trainer.learn(next(lessons))
            history.steps = step
            if math.isfinite(loss):
                trainer.descent.step(rate * _schedule(step, job.steps))
                if step % every == 0 or step == job.steps:
                    check()
                continue
            trainer.restore()
            rate /= 4
            history.fallbacks += 1
            if history.fallbacks == MOST_FALLBACKS:
                break
    except KeyboardInterrupt:
        history.interrupted = True
        if history.steps:
            check()
    except Exception as error:  # such as a batch of long sequences that does not fit in memory
        history.failure = first_line(error)
    return history


def _schedule(step: int, steps: int) -> float:
    """Up quickly, then down in a straight line."""
    return min(1, step / max(WARM_UP * steps, 10)) * (1 - (step - 1) / steps)


def _outcome(job: Job, history: History, size: int, device: str) -> str:
    run = f"{history.steps} steps of up to {size} samples on the {'GPU' if device == 'cuda' else 'CPU'}"
    start = f"Fine-tuning was interrupted after {run}" if history.interrupted else f"Fine-tuned for {run}"
    kept = f"step {history.best_step} was the best" if history.best_step else "none beat the repair, whose weights stay"
    sentences = [f"{start}; {kept}."]
    if history.fallbacks:
        sentences.append(f"At {history.fallbacks} of them the loss was NaN, and training fell back to its best state.")
    if history.failure is not None:
        sentences.append(f"Then torch failed: {history.failure}")
    if device != job.runtime.device:
        sentences.append("This build of torch cannot use the GPU.")
    return " ".join(sentences)


def _frozen_note(frozen: Sequence[str], foreign: Sequence[str]) -> str:
    causes = ["come before the cut", "share a weight", "feed no head"]
    causes += [f"lie in or before {', '.join(foreign)}, which passes no gradient"] if foreign else []
    return f"Not fine-tuned, as they {', '.join(causes[:-1])} or {causes[-1]}: {', '.join(frozen)}."
