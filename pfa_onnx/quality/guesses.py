"""What a model adds to a trivial guess. A denoiser's output is 99% its input, and the other 1% is all of its work."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from pfa_onnx.graph import Feed, Model, expose
from pfa_onnx.quality.head import Head, channels_last
from pfa_onnx.runtime import Runtime
from pfa_onnx.samples import Batch

FEWEST_SAMPLES, MOST_SAMPLES, ENOUGH_ROWS = 8, 256, 4096
ROWS_PER_BATCH = 1024
MOST_GUESSES = 4096  # of one input: its last values
MOSTLY = 0.75  # the share of a column's variance that a guess must explain
ROUNDING = 1e-8  # of the variance: a column that copies the input has no less left


def against_guesses(model: Model, heads: Sequence[Head], batches: Sequence[Batch], runtime: Runtime) -> list[Head]:
    """The heads, each of values knowing what it adds to the one input value that best predicts it."""
    values = [head for head in heads if head.kind == "values" and head.use is None]
    if not values:
        return list(heads)
    exposed = expose(model, [head.tensor for head in values])
    session = runtime.open(exposed.proto, exposed.folder)
    seen: dict[Head, list[tuple[np.ndarray, np.ndarray]]] = {head: [] for head in values}
    samples = 0
    for batch in batches:
        feed = batch.feed()
        found = session(feed)
        for head in values:
            seen[head].append(_rows_and_guesses(head, found, feed, batch.width))
        samples += batch.count
        rows = min(sum(len(part) for part, _ in parts) for parts in seen.values())
        if samples >= MOST_SAMPLES or (samples >= FEWEST_SAMPLES and rows >= ENOUGH_ROWS):
            break
    return [replace(head, added=_added(seen[head])) if head in seen else head for head in heads]


def _rows_and_guesses(
    head: Head, found: Mapping[str, np.ndarray], feed: Feed, samples: int
) -> tuple[np.ndarray, np.ndarray]:
    output = channels_last(found[head.tensor], head.axis)
    positions = output.shape[:-1]
    chosen = np.sort(np.random.default_rng(0).permutation(prod(positions))[:ROWS_PER_BATCH])
    where = np.unravel_index(chosen, positions) if len(chosen) else (chosen,) * len(positions)
    inputs = [each for each in feed.values() if each.dtype.kind in "fu" and each.size]
    guesses = [guess for each in inputs for guess in _guesses(each.astype(np.float32), head, positions, where, samples)]
    return output[where].astype(np.float64), np.hstack([np.zeros((len(chosen), 0)), *guesses])


def _guesses(
    given: np.ndarray, head: Head, positions: tuple[int, ...], where: tuple[np.ndarray, ...], samples: int
) -> Iterator[np.ndarray]:
    """[rows, guesses]: the input at the same place, resized if need be, and the values of the sample as a whole."""
    maps = channels_last(given, head.axis)
    if maps.shape[:-1] == positions:
        yield maps[where][:, -MOST_GUESSES:]
    elif maps.ndim - 1 == len(positions) > 1 and len(maps) == positions[0] and maps.shape[-1] <= 4:
        from scipy.ndimage import map_coordinates  # slow to import, and few models resize

        places = [(index + 0.5) * old / new - 0.5 for index, old, new in zip(where, maps.shape, positions)]
        yield np.stack([map_coordinates(each, places, mode="nearest") for each in np.moveaxis(maps, -1, 0)], axis=1)
    if samples in positions and samples in given.shape and (given.ndim <= 3 or prod(positions) == samples):
        by_sample = np.moveaxis(given, given.shape.index(samples), 0)
        if by_sample.ndim == 3:  # the last step of a series, along whichever axis it runs
            yield np.hstack([by_sample[:, -1], by_sample[:, :, -1]])[where[positions.index(samples)], -MOST_GUESSES:]
        yield by_sample.reshape(samples, -1)[where[positions.index(samples)], -MOST_GUESSES:]


def _added(parts: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[float, ...]:
    alike = [part for part in parts if [each.shape[1] for each in part] == [each.shape[1] for each in parts[0]]]
    rows, guesses = map(np.concatenate, zip(*alike))
    usable = np.isfinite(rows).all(1) & np.isfinite(guesses).all(1)
    if usable.sum() < FEWEST_SAMPLES or not guesses.size or rows.shape[1] > MOST_GUESSES:
        return ()
    explained = np.square(_standardised(rows[usable]).T @ _standardised(guesses[usable])).max(1)
    by_chance = 1 - (100 * guesses.shape[1]) ** (-2 / (usable.sum() - 2))  # the best of that many unrelated guesses
    mostly = explained > max(MOSTLY, by_chance)
    return tuple(np.where(mostly, np.maximum(1 - explained, ROUNDING), 1).tolist()) if mostly.any() else ()


def _standardised(columns: np.ndarray) -> np.ndarray:
    centred = columns - columns.mean(0)
    return centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-300)
