"""Set samples aside, so that the drop is measured on some that no fit saw."""

from dataclasses import replace

import numpy as np

from pfa_onnx.errors import BadInput
from pfa_onnx.limits import FEWEST_SAMPLES
from pfa_onnx.samples.sets import Samples

MOST_HELD_OUT = 256


def shuffled(samples: Samples, seed: int) -> Samples:
    return samples[np.random.default_rng(seed).permutation(len(samples))]


def check_variety(samples: Samples) -> None:
    """Copies add nothing: a model fitted to one sample, and measured on it, would seem to have lost nothing."""
    seen = set()
    for each in samples.hashes():
        seen.add(each)
        if len(seen) >= FEWEST_SAMPLES:
            return
    raise BadInput(
        f"The {len(samples)} samples are copies of only {len(seen)}, and {FEWEST_SAMPLES} different ones are needed. "
        "Check the code that saved them."
    )


def apart_from(samples: Samples, held_out: Samples) -> Samples:
    """Without copies of the held-out samples, as when calibration data are drawn from the validation set."""
    taken = set(held_out.hashes())
    rest = samples[np.flatnonzero([each not in taken for each in samples.hashes()])]
    if len(rest) == len(samples):
        return samples
    overlap = f"{len(samples) - len(rest)} of the {len(samples)} samples of --data are in --eval-data too"
    if len(rest) < FEWEST_SAMPLES:
        raise BadInput(
            f"{overlap}, and the drop must be measured on samples that no fit saw. "
            "Give other samples, or leave out --eval-data to have a quarter of --data held out."
        )
    return replace(rest, notes=[*rest.notes, f"{overlap}, and were left out of the fit."])


def split(samples: Samples, seed: int) -> tuple[Samples, Samples]:
    """(fit, held out), each shuffled. A random quarter is held out, at most 256, and a scene stays on one side.

    Frames of a held-out scene beyond the 256 go to neither side.
    """
    random = np.random.default_rng(seed)
    wanted = min(MOST_HELD_OUT, max(1, len(samples) // 4))
    scenes = np.unique(samples.scenes, return_inverse=True)[1]
    aside = _scenes_to_hold_out(np.bincount(scenes), wanted, random)[scenes]
    if aside.sum() < max(min(wanted, 4), wanted // 8):
        # One scene is nearly everything. Its last frames are the best that is left: a video drifts.
        largest = np.flatnonzero(scenes == np.bincount(scenes).argmax())
        aside[largest[aside.sum() - wanted :]] = True
    fit, held_out = random.permutation(np.flatnonzero(~aside)), random.permutation(np.flatnonzero(aside))
    chosen = np.argsort(_repeat_number(scenes[held_out]), kind="stable")[:MOST_HELD_OUT]
    return samples[fit], samples[held_out[np.sort(chosen)]]


def _scenes_to_hold_out(sizes: np.ndarray, wanted: int, random: np.random.Generator) -> np.ndarray:
    """Scenes at random, until there are enough samples and enough scenes. At least half of the samples stay."""
    aside = np.zeros(len(sizes), bool)
    total, samples, scenes = int(sizes.sum()), 0, 0
    for scene in random.permutation(len(sizes)):
        enough_scenes = scenes >= min(wanted, len(sizes) // 4) or samples >= total // 4
        if samples >= wanted and enough_scenes:
            break
        if samples + sizes[scene] <= (total // 2 if samples < wanted // 2 else total // 3):
            aside[scene] = True
            samples, scenes = samples + sizes[scene], scenes + 1
    return aside


def _repeat_number(values: np.ndarray) -> np.ndarray:
    """For each value, how often it came before."""
    order = np.argsort(values, kind="stable")
    repeats = np.empty(len(values), int)
    repeats[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return repeats
