"""A file's true score on a case's evaluation set, and its costs beside the original's."""

from pathlib import Path

import numpy as np
import onnx

from bench import costs, tasks
from bench.cases import Case
from bench.dataset import Feed
from bench.inference import batches, open_session
from bench.places import staged


def original_score(case: Case) -> float:
    reference = _reference(case)
    return case.task.score(reference.original, reference)


def compare(case: Case, model: Path) -> dict[str, float]:
    reference, answers = _reference(case), _answers(case, model)
    original, score = case.task.score(reference.original, reference), case.task.score(answers, reference)
    sample = case.one_sample()
    figures = {
        "original": original,
        "score": score,
        "drop": original - score if case.task.higher_is_better else score - original,
        "macs": costs.macs(model, sample) / costs.macs(case.model, sample),
        "params": costs.parameters(model) / costs.parameters(case.model),
    }
    if case.task.neighbours:
        figures["neighbours"] = tasks.neighbours_kept(answers, reference.original)
    return figures


def _reference(case: Case) -> tasks.Reference:
    answers, labels = case.folder / "original_answers.npy", case.folder / "labels.npy"
    if not answers.exists() or answers.stat().st_mtime < case.model.stat().st_mtime:
        with staged(answers) as target:
            np.save(target, _answers(case, case.model))
    metadata = {entry.key: entry.value for entry in onnx.load(case.model, load_external_data=False).metadata_props}
    return tasks.Reference(np.load(labels) if labels.exists() else np.empty(0), np.load(answers), metadata)


def _answers(case: Case, model: Path) -> np.ndarray:
    session = open_session(model)
    feeds = map(_trimmed, batches(case.samples("evaluation"), case.batch))
    return np.concatenate([case.task.answer(session.run(None, feed)[0], feed) for feed in feeds])


def _trimmed(feed: Feed) -> Feed:
    """Padding that every sentence of a batch has only costs time."""
    if "attention_mask" not in feed:
        return feed
    longest = feed["attention_mask"].sum(1).max()
    return {name: values[:, :longest] for name, values in feed.items()}
