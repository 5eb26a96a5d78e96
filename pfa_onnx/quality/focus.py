"""Where in each picture a detector sees something.

Nearly all positions are background. A fit that treats them alike smooths away the few that the answers rest on.
"""

from collections.abc import Sequence

import numpy as np

from pfa_onnx.graph import Model, expose
from pfa_onnx.quality.detectors import scores
from pfa_onnx.quality.head import Head, as_rows, channels_last, targets
from pfa_onnx.runtime import Runtime
from pfa_onnx.samples import Batch

EVEN_SHARE = 0.2  # of the importance, spread over all positions


class Focus:
    """Runs the original once on each batch that it is asked about."""

    def __init__(self, model: Model, heads: Sequence[Head], runtime: Runtime) -> None:
        self._grids = targets(heads)
        exposed = expose(model, [head.tensor for head in heads])
        self._session = runtime.open(exposed.proto, exposed.folder)
        self._seen: dict[Batch, list[np.ndarray]] = {}

    def importance(self, batch: Batch, shape: tuple[int, ...]) -> np.ndarray | None:
        """For each position of maps of this [samples, height, width]; None if they are not the batch's pictures."""
        if len(shape) != 3 or shape[0] != batch.width:
            return None
        if batch not in self._seen:
            self._seen[batch] = self._confidences(batch)
        confidence = np.max([_resized(each, *shape[1:]) for each in self._seen[batch]], axis=0).ravel()
        return EVEN_SHARE + (1 - EVEN_SHARE) * confidence / (confidence.mean() or 1)

    def _confidences(self, batch: Batch) -> list[np.ndarray]:
        values, found = self._session(batch.feed()), []
        for grid in self._grids:
            best = scores(grid, [as_rows(values[head.tensor], head.axis) for head in grid]).max(1)
            maps = np.nan_to_num(best).reshape(channels_last(values[grid[0].tensor], grid[0].axis).shape[:-1])
            found.append(np.square(maps))
        return found


def _resized(maps: np.ndarray, height: int, width: int) -> np.ndarray:
    rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for new, old in zip((height, width), maps.shape[1:]))
    return maps[:, rows][:, :, columns]
