"""Sentences come padded to one length. Where the model ignores the padding, running it is wasted time."""

from pfa_onnx.quality import Reference
from pfa_onnx.runtime import RunError
from pfa_onnx.samples import Samples
from pfa_onnx.subject import Subject
from pfa_onnx.walk import Walk

INSPECTED, TRIED = 32, 3  # samples
WORTH_TRIMMING = 0.8  # the share of tokens that are real
UNCHANGED = 1e-5  # the share of the heads' variance


def trimmable_inputs(subject: Subject, samples: Samples) -> tuple[str, ...]:
    """The inputs that hold one entry for each token, if the heads are the same without the padding; else none."""
    table, some = samples.table, samples[:INSPECTED].unlabelled()
    first = some[:1].batches(1)[0]
    if (mask := first.mask()) is None or len(set(table.kinds)) > 1:
        return ()
    if table.labels is not None and table.labels.ndim > 1:  # one for each token, padding too
        return ()
    lengths, tokens = table.lengths(some.rows), mask.shape[1]
    if lengths.mean() > WORTH_TRIMMING * tokens:
        return ()
    inputs = tuple(name for name, array in first.feed().items() if array.ndim > 1 and array.shape[-1] == tokens)
    if not inputs:
        return ()
    shortest = [some[[index]] for index in lengths.argsort(kind="stable")[:TRIED]]
    walk = Walk(subject.stages, [each.trimmed(inputs).batches(1)[0] for each in shortest])
    try:
        walk.advance(subject.stages.count, len(shortest))
    except RunError:  # the length is fixed
        return ()
    padded = Reference(subject.graph.model, subject.heads, [each.batches(1)[0] for each in shortest], subject.runtime)
    return inputs if sum(padded.error(index, walk.state(index)) for index in range(len(shortest))) < UNCHANGED else ()
