"""Finds a peer's best settings for a budget, on calibration samples that the peer never saw. Runs in the toolbox."""

import importlib
import shutil
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from bench.cases import CASES
from bench.dataset import take
from bench.inference import batches, open_session

HELD_OUT = 128
# The peers run the model anew for every setting, so they fit on the first of the calibration samples only.
FITTED = 128
TOLERANCE = 0.01
MOST_SPARSITY = 0.95


class Cut(NamedTuple):
    """A pruned model that has been counted. Writing it, with any refit, is the costly part."""

    macs: float
    write: Callable[[Path], None]


Pruner = Callable[[float], Cut]


def write_best(peer: str, name: str, *budgets_and_targets: str) -> None:
    """For each budget, writes the best model to its target, and the settings that made it to settings.txt beside it."""
    case = CASES[name]
    samples = case.samples("calibration")
    held_out = take(samples, slice(-HELD_OUT, None))
    pruners = importlib.import_module(f"bench.{peer}").pruners(case, take(samples, slice(FITTED)))

    def logits(model: Path) -> np.ndarray:
        session = open_session(model)
        return np.concatenate([session.run(None, feed)[0] for feed in batches(held_out, case.batch)])

    beliefs = softmax(logits(case.model), axis=1)
    for budget, target in zip(map(float, budgets_and_targets[::2]), map(Path, budgets_and_targets[1::2])):
        with TemporaryDirectory() as scratch:
            ranks = {}
            for settings, pruner in pruners.items():
                cut = _meet(pruner, budget)
                cut.write(Path(scratch, settings))
                expected = beliefs[np.arange(HELD_OUT), logits(Path(scratch, settings)).argmax(1)].mean()
                # Meeting the budget comes first, then how much the original believes in the cut model's answers.
                ranks[settings] = (-max(cut.macs - budget, 0), expected)
                print(f"{name} {budget} {settings}: MACs {cut.macs:.3f}, held out {expected:.3f}", flush=True)
            best = max(ranks, key=ranks.__getitem__)
            shutil.copyfile(Path(scratch, best), target)
            target.with_name("settings.txt").write_text(best)


def _meet(pruner: Pruner, budget: float) -> Cut:
    """The mildest cut within the budget, by false position, or the deepest if none is."""
    best = pruner(MOST_SPARSITY)
    (mild, mild_macs), deep = (0.0, 1.0), MOST_SPARSITY
    for _ in range(7):
        if best.macs > budget - TOLERANCE:
            break
        # MACs go roughly with the square of the width, so their root is nearly linear in the sparsity.
        above, aim, below = np.sqrt([mild_macs, budget - TOLERANCE / 2, best.macs])
        # Widths are whole numbers: without a least step, the search stalls on a plateau just over the budget.
        sparsity = float(mild + (deep - mild) * np.clip((above - aim) / (above - below), 0.1, 0.9))
        cut = pruner(sparsity)
        if cut.macs <= budget:
            best, deep = cut, sparsity
        else:
            mild, mild_macs = sparsity, cut.macs
    return best
