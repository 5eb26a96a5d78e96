"""Further samples, so that a cut also holds on what the user's lack: rare classes, warm states, other scalings."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from pfa_onnx.errors import BadInput
from pfa_onnx.graph import Feed, expose
from pfa_onnx.moves import real_costs
from pfa_onnx.quality import Reference, classes_of, rollout, stream_batches
from pfa_onnx.runtime import RunError
from pfa_onnx.samples import Samples, augment, rescalings
from pfa_onnx.subject import Subject

# A small model gets as many augmented samples as these pay for: its dense layers have only one row a sample to fit on.
CHEAP_MACS, CHEAP_VALUES, MOST_AUGMENTED = 2e10, 2**23, 4096
ROWS_PER_INPUT = 32
FEWEST_AUGMENTED = 128
MOST_PARENTS = 1024
WORTH_FILLING = 0.15  # the share of the task that must be lacking, or half of one class, before a large model gets any
ROUNDS = 4  # of the search for lacking classes
RESCALED_SAMPLES = 128


def augmented(subject: Subject, fit: Samples, held_out: Samples) -> tuple[Samples, Samples] | None:
    """Made from each side of the split alone. None where the real samples cover the task, and more would cost time."""
    shares = _reference(subject, held_out).lacking
    lacking = max((each.mean() for each in shares), default=0)
    macs = real_costs(subject.graph, subject.traced_samples).macs
    values = sum(subject.positions(name, 1) for name in subject.graph.inputs)
    layers = subject.layers.values()
    useful = max([len(fit), *(ROWS_PER_INPUT * each.patch_width / subject.rows_per_sample(each) for each in layers)])
    count = min(CHEAP_MACS / max(macs, 1), CHEAP_VALUES / values, MOST_AUGMENTED, max(useful, 2 * FEWEST_AUGMENTED))
    if lacking >= WORTH_FILLING or any(each.max() > 0.5 for each in shares) or subject.feedback:
        count = max(count, FEWEST_AUGMENTED, min(len(fit), MOST_PARENTS) * min(1, 2 * lacking))
    elif count < len(fit) / 2:
        return None
    uneven = [number for number, each in enumerate(shares) if np.ptp(each) > WORTH_FILLING]
    random = np.random.default_rng(subject.seed)
    try:
        made = [
            _search(subject, samples, int(wanted), uneven[0] if uneven else None, random)
            for samples, wanted in ((fit, count), (held_out, max(count / 4, FEWEST_AUGMENTED / 2)))
        ]
    except RunError, BadInput:  # the model fails on them: it takes only inputs that keep some rule
        return None
    return (made[0], made[1]) if all(map(len, made)) else None


def _reference(subject: Subject, samples: Samples) -> Reference:
    return Reference(subject.graph.model, subject.heads, subject.batches(samples.unlabelled()), subject.runtime)


def _search(subject: Subject, real: Samples, count: int, target: int | None, random: np.random.Generator) -> Samples:
    """With a `target` whose classes are uneven, each round breeds from the samples that hold the scarcest ones."""
    real = real[:MOST_PARENTS]
    copies = augment(real, np.resize(np.arange(len(real)), count), random)
    pool = real.like(chain(copies, _warmed(subject, real, count) if subject.feedback else ()))
    if target is not None:
        sets = [real, pool]
        held = [_classes_held(subject, each, target) for each in sets]
        for _ in range(ROUNDS - 1):
            pool = _joined(subject, sets)
            sets.append(real.like(augment(pool, random.choice(len(pool), count // 2, p=_scarcity(held)), random)))
            held.append(_classes_held(subject, sets[-1], target))
        pool = _joined(subject, sets[1:])
        pool = pool[random.choice(len(pool), count, replace=False, p=_scarcity(held[1:]))]
    return _usable(subject, pool[random.permutation(len(pool))])


def _joined(subject: Subject, sets: Sequence[Samples]) -> Samples:
    """In the order of their batches."""
    return sets[0].like(batch.rows_of(batch.feed()) for each in sets for batch in subject.batches(each))


def _usable(subject: Subject, samples: Samples) -> Samples:
    """Without the batches on which the original overflows or gives NaN."""
    exposed = expose(subject.graph.model, [head.tensor for head in subject.heads])
    session, batches = subject.runtime.open(exposed.proto, exposed.folder), subject.batches(samples)

    def finite(feed: Feed) -> bool:
        values = session(feed)
        return not any(
            (np.isnan(values[head.tensor]) | (values[head.tensor] == np.inf)).any() for head in subject.heads
        )

    fine = subject.runtime.map(lambda batch: finite(batch.feed()), batches)
    spoiled = [row for batch, ok in zip(batches, fine) if not ok for row in batch.rows]
    return samples[np.flatnonzero(~np.isin(samples.rows, spoiled))]


def _classes_held(subject: Subject, samples: Samples, target: int) -> np.ndarray:
    """[samples, classes]: the share of each sample's rows that the original puts in each class."""
    reference = _reference(subject, samples)
    rows = reference.rows[target]
    classes, count = classes_of(reference.targets[target], rows)
    held = np.zeros((len(samples), count), np.float32)
    np.add.at(held, (rows.sample, classes), rows.unbalanced)
    return held / np.maximum(held.sum(1, keepdims=True), 1e-30)


def _scarcity(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Chances for the samples under which every class that was found comes up as often."""
    held = np.vstack(parts)
    chances = (held @ (1 / np.maximum(held.sum(0), 1))).astype(np.float64) + 1e-12
    return chances / chances.sum()


def _warmed(subject: Subject, samples: Samples, count: int) -> Iterator[Feed]:
    """Samples whose state the original has carried for some steps. The user's may all have a state of zeros."""
    model = subject.graph.model
    batches = stream_batches(samples, subject.seed, count)
    steps = rollout(subject.runtime.open(model.proto, model.folder), batches, subject.feedback)
    return (batch.rows_of(feed) for batch, (feed, _) in zip(batches, steps))


def rescaled(subject: Subject, samples: Samples, scalings: Sequence[str]) -> list[Samples]:
    """Some of the same images under each of these scalings."""
    batches, inputs = samples[:RESCALED_SAMPLES].batches(RESCALED_SAMPLES), subject.graph.model.inputs
    return [
        samples.like((each.rows_of(rescalings(each.feed(), inputs).get(name, each.feed())) for each in batches), False)
        for name in scalings
    ]
