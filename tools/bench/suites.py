"""The benchmark's tables: which runs each holds, and their targets."""

from collections.abc import Callable
from math import inf
from statistics import median
from typing import NamedTuple

from bench import owners, peers, product, zoo
from bench.results import Result, Run
from bench.targets import (
    HONEST,
    SOUND,
    TWICE_THE_MODEL,
    Target,
    at_least,
    at_most,
    half_the_drop_of,
    no_more_memory_than,
    no_slower_than,
    same_as,
    under,
    within,
)

Rows = dict[Run, list[Target]]


class Total(NamedTuple):
    """A claim about a whole table."""

    text: str
    holds: bool


class Suite(NamedTuple):
    title: str
    columns: str
    rows: Callable[[], Rows]
    totals: Callable[[list[Result]], list[Total]] = lambda results: []


# The most points that may be lost at 0.75 and at 0.5 of the MACs.
BUDGET_DROPS = {
    "resnet20": (1, 3),
    "resnet56": (0.5, 1),
    "resnet18": (1, 8),
    "resnet50": (0.5, 4),
    "mobilenetv2": (8, 40),
    "deit_tiny": (6, 30),
    "distilbert": (0.5, 1),
    "minilm": (1, 4),
    "ppocr4_rec": (2, 10),
    "fastestdet": (4, 15),
}
MEMORY = under("peak_gb", 4)
RESNET56_KL = Run("resnet56", "--kl")


def _kl() -> Rows:
    guarded = [at_most("drop", 1.5), HONEST]
    return {
        Run("demo", "--kl"): [under("macs", 1), at_most("drop", 1), HONEST],
        RESNET56_KL: [at_most("macs", 0.87), at_most("drop", 1), HONEST],
        Run("resnet56_softmax", "--kl"): [same_as("macs", RESNET56_KL, 0), same_as("drop", RESNET56_KL, 0.1)],
        Run("resnet50", "--kl"): [at_most("macs", 0.87), *guarded],
        **{
            Run(case, "--kl"): guarded
            for case in ("resnet18", "mobilenetv2", "deit_tiny", "distilbert", "minilm", "ppocr4_rec", "fastestdet")
        },
        Run("yolov8n", "--kl"): [at_least("score", 95)],
    }


def _no_data() -> Rows:
    return {
        Run("demo", "--kl", data=False): [under("macs", 1), at_most("drop", 2)],
        Run("resnet56", "--kl", data=False): [at_most("macs", 0.96), at_most("drop", 1.5)],
        Run("resnet18", "--kl", data=False): [at_most("drop", 2)],
        Run("mobilenetv2", "--kl", data=False): [at_most("drop", 2)],
    }


def _budgets() -> Rows:
    always = [at_least("speedup", 1), HONEST, within(30, 10), MEMORY]
    return {
        Run(case, f"--macs {macs}"): [at_most("macs", macs), at_most("drop", drop), *always]
        for case, drops in BUDGET_DROPS.items()
        for macs, drop in zip(peers.BUDGETS, drops)
    }


def _median_speedup(results: list[Result]) -> list[Total]:
    halved = [result["speedup"] for result in results if result["options"] == "--macs 0.5" and "speedup" in result]
    if not halved:
        return []
    middle = median(halved)
    return [Total(f"Median speed-up of {len(halved)} at half the MACs: {middle:.2f} (≥ 1.5)", middle >= 1.5)]


def _guard() -> Rows:
    most_macs = {"demo": 0.45, "resnet56": 0.55, "resnet18": 0.85, "distilbert": 0.5, "minilm": 0.75, "reranker": 0.75}
    return {
        **{Run(case, ""): [at_most("macs", macs), at_most("drop", 1.5)] for case, macs in most_macs.items()},
        Run("fastestdet", ""): [at_most("drop", 1.5)],
        Run("yolov8n", ""): [at_least("score", 97)],
    }


def _coverage() -> Rows:
    requests = {"demo_five": "", "demo_nine": "", "demo_16": "", "demo_64": "--labels CASE/calibration_labels.npy"}
    return {Run(case, options): [at_most("drop", 2)] for case, options in requests.items()}


def _tasks() -> Rows:
    return {Run(case, ""): [at_most("drop", 2)] for case in owners.CASES}


def _over_the_seeds(results: list[Result]) -> list[Total]:
    drops: dict[str, list[float]] = {}
    for result in results:
        drops.setdefault(result["case"].split("/")[1], []).append(result.get("drop", inf))
    task, cut = max(drops, key=lambda task: median(drops[task])), sum(r.get("bytes", 1) < 0.8 for r in results)
    return [
        Total(f"The highest median drop, of {task}: {median(drops[task]):.1f} (≤ 1)", median(drops[task]) <= 1),
        Total(f"{cut} of {len(results)} runs keep under 0.8 of the bytes (≥ two thirds)", 3 * cut >= 2 * len(results)),
    ]


def _speedup() -> Rows:
    cases = ("resnet56", "resnet18", "mobilenetv2", "distilbert")
    return {Run(case, "--speedup 1.5"): [at_least("speedup", 1.4), HONEST] for case in cases}


def _speed() -> Rows:
    rows: Rows = {}
    for case in ("resnet56", "resnet50"):
        rows[Run(case, "--kl --method paper")] = [within(1.5, 5), MEMORY]
        rows[Run(case, "--kl")] = [within(10, 5), MEMORY]
        rows[Run(f"{case}_tenfold", "--kl")] = [no_more_memory_than(Run(case, "--kl"))]
    return rows


def _features() -> Rows:
    requests = (
        "",
        "--kl",
        "--energy 0.95",
        "--speedup 1.5",
        "--macs 0.5",
        "--macs 0.5 --method paper",
        "--macs 0.5 --report r.html --save-samples calib.npz",
        "--macs 0.5 --eval-data CASE/evaluation.npz --labels CASE/labels.npy",
        "--macs 0.5 --finetune 50",
    )
    return {Run(case, options): [] for options in requests for case in ("demo", "demo_tenfold")}


def _photos() -> Rows:
    arrays = Run("resnet18_whole", "--macs 0.75")
    folder = f"{arrays.options} --data SHARED/data/imagenet/calibration --preprocess imagenet --report r.html"
    return {arrays: [], Run("resnet18", folder): [at_most("drop", 2), no_slower_than(arrays, 1.3)]}


def _help_time(results: list[Result]) -> list[Total]:
    runs = [product.command_line("--help") for _ in range(3)]
    seconds = min(run["seconds"] for run in runs)
    return [Total(f"`--help` takes {seconds:.2f} s (≤ 0.3)", seconds <= 0.3 and not any(run["exit"] for run in runs))]


def _duplicates() -> Rows:
    cases = ("resnet20_frames", "resnet56_frames")
    return {Run(case, options): [HONEST] for case in cases for options in ("--kl", "--macs 0.75", "--macs 0.5")}


def _zoo() -> Rows:
    return {Run(f"zoo/{name}", "--params 0.85 --no-factorize"): [SOUND] for name in zoo.manifest()}


def _uncut(results: list[Result]) -> list[Total]:
    uncut = sum(result.get("params", 1) >= 1 for result in results)
    return [Total(f"{uncut} of {len(results)} files stay uncut (≤ 3)", uncut <= 3)]


def _scale() -> Rows:
    smaller = at_most("params", 0.85)
    return {
        Run("smollm2", "--params 0.85"): [smaller],
        Run("whisper", "--params 0.85"): [smaller],
        Run("large_mlp", "--params 0.85"): [smaller, TWICE_THE_MODEL],
    }


def _finetune() -> Rows:
    memory = under("peak_gb", 6)
    rows = {
        Run("resnet56_two", "--classes 1,7 --params 0.2"): [at_most("params", 0.2), at_most("drop", 1)],
        Run("resnet56", "--macs 0.33 --finetune 1000"): [at_most("macs", 0.33), at_most("drop", 2), memory],
        Run("resnet18", "--macs 0.5 --finetune 500"): [at_most("macs", 0.5), at_most("drop", 6), memory],
    }
    for case in ("mobilenetv2", "deit_tiny"):
        untrained = Run(case, "--macs 0.5")
        rows[untrained] = []
        rows[Run(case, "--macs 0.5 --finetune 500")] = [at_most("macs", 0.5), half_the_drop_of(untrained), memory]
    return rows


def _peers() -> Rows:
    return {
        Run(case, f"--macs {macs}", tool=tool): [at_most("macs", macs)]
        for case in BUDGET_DROPS
        for tool, (_, cases) in peers.PEERS.items()
        if case in cases
        for macs in peers.BUDGETS
    }


QUALITY = "options macs params original score drop estimate bound neighbours speedup passes seconds peak_gb"
SUITES = {
    "kl": Suite("The guarded PFA-KL recipe", QUALITY, _kl),
    "nodata": Suite("With no samples", "options macs original score drop seconds", _no_data),
    "budgets": Suite("Three quarters and half of the MACs", QUALITY, _budgets, _median_speedup),
    "guard": Suite("The smallest model within one point", QUALITY, _guard),
    "coverage": Suite("The same, on samples that cover the task badly", "macs drop estimate bound", _coverage),
    "tasks": Suite("Ten small tasks, scored by their owners", "bytes drop estimate bound", _tasks, _over_the_seeds),
    "speedup": Suite("Budgets in measured latency", QUALITY, _speedup),
    "speed": Suite("The tool's own time and memory", "options seconds pass_seconds passes peak_gb", _speed, _help_time),
    "features": Suite("The time of each feature", "options seconds api_seconds peak_gb", _features),
    "photos": Suite("A folder of photos against an .npz", "options drop estimate seconds", _photos),
    "duplicates": Suite("The estimate on near-duplicate frames", "options macs drop estimate", _duplicates),
    "zoo": Suite("Files from other exporters, on random samples", "settings params reach faults seconds", _zoo, _uncut),
    "scale": Suite("Large models", "options params original score speedup seconds model_gb peak_gb", _scale),
    "finetune": Suite("Fine-tuning, and a narrower task", QUALITY, _finetune),
    "peers": Suite("Other pruners", "tool options macs original score drop speedup settings", _peers),
}
