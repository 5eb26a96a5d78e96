"""The paper's four experiments. Each yields the rows of its table."""

import argparse
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from onnxruntime.quantization import QuantType, quantize_static
from scipy.optimize import brentq

from bench import costs, toolbox
from bench.inference import batches
from bench.paper import cifar, networks
from bench.paper.plot import summarised
from bench.paper.trials import Row, Trials, widths
from bench.places import REPO
from pfa_onnx.recipe import Recipe

ABLATION_SIZES = (0.4, 0.2, 0.1)
RANDOM_CUTS = 10  # of each size
TASKS = (cifar.CARS_AND_HORSES, (0, 1, 3, 7, 8), cifar.EVERY_CLASS)


@dataclass(frozen=True)
class Setting:
    folder: Path
    toy: bool  # far too few images and steps: it only shows that the experiment runs

    def trials(self, network: networks.Network, images: int, classes: Sequence[int] = cifar.EVERY_CLASS) -> Trials:
        sizes = (400, 100) if self.toy else (images, 10_000)
        return Trials(networks.trained(networks.SMALL_CNN if self.toy else network), self.folder, *sizes, classes)

    def steps(self, count: int) -> int:
        return 2 if self.toy else count


def vgg16(setting: Setting) -> Iterator[Row]:
    on_gpu = torch.cuda.is_available()
    trials = setting.trials(networks.VGG16 if on_gpu else networks.VGG16_HALF, 50_000 if on_gpu else 10_000)
    steps = setting.steps(20_000 if on_gpu else 400)
    yield {"recipe": "original", **trials.score(trials.original)}
    for name, recipe in {"PFA-KL": trials.recipe(kl=True), "PFA-En": trials.recipe(params=1 / 8)}.items():
        yield {"recipe": name, **trials.score(trials.tuned(name, recipe, steps))}
    yield {"recipe": "default", **trials.score(trials.prune("default", params=1 / 8, finetune=steps))}


def ablation(setting: Setting) -> Iterator[Row]:
    trials, random = setting.trials(networks.SMALL_CNN, 3456), np.random.default_rng(0)

    def row(name: str, recipe: Recipe, filters: str = "correlation", **columns: float) -> Row:
        model = trials.tuned("trial", recipe, setting.steps(100), "random" if filters == "random" else "l1max")
        return {"recipe": name, "filters": filters, **columns, **trials.score(model)}

    yield {"recipe": "original", **trials.score(trials.original)}
    yield row("PFA-KL", trials.recipe(kl=True))
    for size in ABLATION_SIZES[: 1 if setting.toy else None]:
        recipe = trials.recipe(params=size)
        yield row("PFA-En", recipe, budget=size)
        yield row("PFA-En", recipe, "random", budget=size)
        for _ in range(2 if setting.toy else RANDOM_CUTS):
            yield row("random", Recipe(dict(zip(recipe.units, _random_widths(size, random), strict=True))), budget=size)


def _random_widths(size: float, random: np.random.Generator) -> list[int]:
    """A random share of each layer of the small CNN, all scaled alike to keep `size` of its parameters."""
    whole = np.concatenate(networks.SMALL_CNN.stages)
    shares = random.uniform(0.1, 1, len(whole))

    def scaled(factor: float) -> np.ndarray:
        return np.clip(factor * shares * whole, 1, whole)

    def parameters(filters: np.ndarray) -> float:
        return sum((9 * reads + 1) * writes for reads, writes in pairwise([3, *filters])) + 10 * (filters[-1] + 1)

    factor = brentq(lambda factor: parameters(scaled(factor)) - size * parameters(whole), 0, 10)
    return scaled(factor).round().astype(int).tolist()


def adaptation(setting: Setting) -> Iterator[Row]:
    for classes in TASKS:
        trials = setting.trials(networks.VGG16_HALF, 1024, classes)
        task = {"classes": len(classes), "original top-1": trials.score(trials.original)["top-1"]}
        models = {
            "PFA-KL": trials.tuned(f"PFA-KL {len(classes)}", trials.recipe(kl=True), steps=0),
            "no size": trials.prune(f"no size {len(classes)}", factorize=False, specialize=True),
        }
        for name, model in models.items():
            yield {**task, "recipe": name, **trials.score(model), "widths": " ".join(map(str, widths(model).values()))}


def int8(setting: Setting) -> Iterator[Row]:
    trials = setting.trials(networks.VGG16_HALF, 2048)
    pruned = trials.prune("pruned", params=1 / 8)
    for name, model in {"original": trials.original, "pruned": pruned}.items():
        quantised = setting.folder / f"{name} int8.onnx"
        reader = SimpleNamespace(get_next=partial(next, batches({"image": trials.training[0][:256]}, 32), None))
        quantize_static(model, quantised, reader, per_channel=True, reduce_range=True, activation_type=QuantType.QUInt8)
        for kind, file in {"float32": model, "int8": quantised}.items():
            yield {"model": name, "type": kind, "MB": costs.size(file) / 1e6, "top-1": trials.score(file)["top-1"]}


EXPERIMENTS: dict[str, Callable[[Setting], Iterator[Row]]] = {
    experiment.__name__: experiment for experiment in (vgg16, ablation, adaptation, int8)
}


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("tools/benchmark paper", description="Repeats the PFA paper's experiments.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(EXPERIMENTS)} (default: all)")
    parser.add_argument("--toy", action="store_true", help="a few images and steps, only to see that it runs")
    chosen = parser.parse_args(arguments)
    if unknown := [name for name in chosen.names if name not in EXPERIMENTS]:
        parser.error(f"{unknown[0]} is not one of {', '.join(EXPERIMENTS)}")
    for name in chosen.names or EXPERIMENTS:
        _run(name, chosen.toy)


def _run(name: str, toy: bool) -> None:
    """Prints the experiment's table, and keeps its rows beside the models."""
    setting = Setting(cifar.FOLDER / (f"{name}_toy" if toy else name), toy)
    setting.folder.mkdir(parents=True, exist_ok=True)
    rows, stored = [], setting.folder / "rows.json"
    for row in EXPERIMENTS[name](setting):
        rows.append(row)
        stored.write_text(json.dumps(rows))
    if name == "ablation":
        toolbox.call("paper.plot.draw", stored, (setting.folder if toy else REPO / "docs") / "ablation.png")
        rows = summarised(rows)
    print(f"### {name}\n\n{_table(rows)}\n", flush=True)


def _table(rows: Sequence[Row]) -> str:
    def cell(column: str, value: object) -> str:
        return f"{value:.{2 if 'top-1' in column else 3}f}" if isinstance(value, float) else str(value)

    columns = list(max(rows, key=len))
    lines = [columns, ["---"] * len(columns), *([cell(name, row.get(name, "")) for name in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
