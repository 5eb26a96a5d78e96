"""What is true of a model on its samples, whatever size is asked for."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from pfa_onnx.moves import real_costs
from pfa_onnx.observe import Observation, observe
from pfa_onnx.pipeline.preparation import Evidence
from pfa_onnx.quality import Reference, stream_batches
from pfa_onnx.recipe import Costs
from pfa_onnx.samples import Batch
from pfa_onnx.shelf import Shelf
from pfa_onnx.subject import Subject, interleaved

type Metric = Callable[[str], float]


@dataclass(frozen=True, eq=False)
class Calibration:
    subject: Subject
    evidence: Evidence
    fit: list[list[Batch]]  # under each scaling
    references: list[Reference]  # on the held-out samples
    before: Costs
    readers: frozenset[str]  # the layers whose inputs were observed
    observation: Observation
    shelf: Shelf


def calibrate(subject: Subject, evidence: Evidence, readers: Collection[str], metric: Metric | None) -> Calibration:
    references = _references(subject, evidence, metric)  # first, as it checks the labels and the metric
    fit = [subject.batches(samples) for samples in evidence.fit]
    if evidence.augmented:
        fit[0] = interleaved([fit[0], subject.batches(evidence.augmented[0])])
    shelf, before = Shelf(subject.memory // 4), real_costs(subject.graph, subject.traced_samples)
    observation = observe(subject, fit, readers, shelf)
    return Calibration(subject, evidence, fit, references, before, frozenset(readers), observation, shelf)


def _references(subject: Subject, evidence: Evidence, metric: Metric | None) -> list[Reference]:
    """One for each scaling, and one for streams. A metric alone says what is lost."""
    model, runtime, states = subject.graph.model, subject.runtime, set(subject.feedback.values())
    sets = [subject.batches(samples) for samples in evidence.held_out]
    if evidence.augmented:
        sets[0] += subject.batches(evidence.augmented[1])
    heads = [head for head in subject.heads if head.output not in states] or subject.heads
    if metric is not None:
        return [Reference(model, heads, sets[0], runtime, metric=metric)]
    references = [Reference(model, heads, batches, runtime) for batches in sets]
    if subject.feedback:
        # A state is judged by its drift as a whole: what any one column of it does shows in the other outputs.
        heads = [replace(head, use="features") if head.output in states else head for head in subject.heads]
        steps = stream_batches(evidence.held_out[0], subject.seed)
        references.append(Reference(model, heads, steps, runtime, feedback=subject.feedback))
    return references
