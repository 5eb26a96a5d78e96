"""Say what the samples look like and what the original answers on them."""

from collections.abc import Sequence

import numpy as np

from pfa_onnx.graph import Feed
from pfa_onnx.quality.detectors import scores
from pfa_onnx.quality.head import Head
from pfa_onnx.quality.neighbours import embedding_details
from pfa_onnx.quality.rows import Rows

DETECTED = 0.25


def ranges_in_words(feeds: Sequence[Feed]) -> list[str]:
    """Of the inputs that hold measurements; the range of token numbers says nothing."""
    names = [
        name for name, array in feeds[0].items() if array.size and (array.dtype.kind == "f" or array.dtype == "u1")
    ]
    ends = {name: [end for feed in feeds for end in (feed[name].min(), feed[name].max())] for name in names}
    return [f"{name} from {min(found):.3g} to {max(found):.3g}" for name, found in ends.items()]


def details(
    targets: Sequence[Sequence[Head]], originals: Sequence[Rows], values: Sequence[np.ndarray], real: np.ndarray
) -> dict[str, float]:
    """Plain counts beside the drop, on the `real` samples: of the first head of classes, and the first embedding."""
    found: dict[str, float] = {}
    for (head, *_), rows, new in zip(targets, originals, values):
        rows, new = rows.only(real[rows.sample]), new[real[rows.sample]]
        if head.kind == "classes" and len(new):
            answers = rows.answers(rows.values)
            changed, seen = np.mean(answers != rows.answers(new)), len(np.unique(answers)) / rows.class_count
            found.setdefault("percent_of_answers_changed", 100 * float(changed))
            found.setdefault("percent_of_classes_never_seen", 100 * (1 - seen))
        elif head.kind == "embedding" and len(new):
            found = embedding_details(rows.by_head(rows.values)[0], rows.by_head(new)[0]) | found
    return found


def answers_in_words(targets: Sequence[Sequence[Head]], originals: Sequence[Rows], samples: int) -> str:
    head, rows = targets[0][0], originals[0]
    if head.kind == "classes":
        counts = np.bincount(rows.answers(rows.values))
        return (
            f"the original answers {np.count_nonzero(counts)} of {rows.class_count} classes, "
            f"most often class {counts.argmax()} ({counts.max() / counts.sum():.0%}), "
            f"with a mean confidence of {rows.mean_confidence:.0%}"
        )
    if head.kind == "detections":
        found = [
            grid.sample[scores(heads, grid.by_head(grid.values)).max(1) > DETECTED]
            for heads, grid in zip(targets, originals)
            if heads[0].kind == "detections"
        ]
        return f"the original detects something in {len(np.unique(np.concatenate(found)))} of {samples} samples"
    return f"the original's {head.output} runs from {rows.values.min():.3g} to {rows.values.max():.3g}"
