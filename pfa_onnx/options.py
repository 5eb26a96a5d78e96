"""What a user may ask for. The command line and the Python API share these names, defaults and checks."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from dataclasses import dataclass, field
from numbers import Integral, Real
from os import PathLike
from typing import Any

from pfa_onnx.errors import BadInput
from pfa_onnx.recipe import Recipe

FilePath = str | PathLike[str]

SIZES = ("kl", "energy", "macs", "params", "size", "speedup", "recipe")
LISTABLE = ("energy", "macs", "params", "size", "speedup", "max_drop")
MOST_SIZES = 20
# What an analysis fixes for all of its cuts, and what decides the moves beside their scope.
OF_THE_SAMPLES = {"eval_data", "labels", "metric", "outputs", "preprocess", "shapes", "classes", "seed"}
OF_THE_SAMPLES |= {"device", "threads", "memory", "progress"}
OF_THE_MOVES = ("method", "target", "select", "repair", "round_to")
CHOICES = {
    "method": ("auto", "paper"),
    "select": ("readers", "l1max", "l1min", "absmax", "absmin", "random"),
    "target": ("onnxruntime", "tensorrt-fp16", "tensorrt-int8", "tflite"),
    "device": ("auto", "cpu", "cuda"),
}
TYPES: dict[str, tuple[Any, str]] = {  # only the Python API can get these wrong
    **dict.fromkeys(("kl", "repair", "factorize", "specialize", "dry_run"), (bool, "True or False")),
    **dict.fromkeys(("energy", "macs", "params", "speedup"), (Real, "a number")),
    **dict.fromkeys(("round_to", "finetune", "threads", "seed"), (Integral, "a whole number")),
    **dict.fromkeys(("outputs", "shapes"), (Mapping, "a dict by name")),
    **dict.fromkeys(("output", "save_samples"), (str | PathLike, "a path")),
    "reports": (list | tuple, "a list of paths"),
    "keep": (Sequence, "a pattern or a list of them"),
    "classes": (Collection, "a list of class numbers"),
    "recipe": (Recipe | str | PathLike, "a Recipe or a path"),
}
DEFAULT_MAX_DROP = 1.0
BYTE_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}


@dataclass(frozen=True, kw_only=True)
class Options:
    # How small: at most one of these.
    kl: bool = False
    energy: float | None = None
    macs: float | None = None
    params: float | None = None
    size: int | str | None = None
    speedup: float | None = None
    recipe: Recipe | FilePath | None = None
    # What may be lost, and how that is measured.
    max_drop: float | str | None = None
    eval_data: Any = None
    labels: Any = None
    metric: Callable[[str], float] | str | None = None
    outputs: Mapping[str, str] = field(default_factory=dict)
    # The samples.
    preprocess: Callable[[Any], Any] | str | None = None
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    save_samples: FilePath | None = None
    # How to cut.
    method: str = "auto"
    target: str = "onnxruntime"
    select: str | None = None
    repair: bool = True
    factorize: bool = True
    round_to: int | None = None
    keep: Sequence[str] | str = ()
    finetune: int = 0
    classes: Sequence[int] | None = None
    specialize: bool = False
    # What to write.
    output: FilePath | None = None
    reports: Sequence[FilePath] = ()
    dry_run: bool = False
    # How to run.
    device: str = "auto"
    threads: int | None = None
    memory: int | str = "2GB"
    seed: int = 0
    progress: bool = False

    def __post_init__(self) -> None:
        for name, (kinds, words) in TYPES.items():
            value = getattr(self, name)
            if not isinstance(value, kinds) and value is not getattr(Options, name, ...):
                raise BadInput(f"{name} takes {words}, not {value!r:.60}.")
        if isinstance(self.classes, Set | Mapping):
            raise BadInput("classes takes a list, as their order becomes that of the outputs.")
        if len(self._sizes) > 1:
            raise BadInput(f"{' and '.join(map(flag, self._sizes))} each choose the size. Give only one.")
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) is not None and value not in choices:
                raise BadInput(f"{flag(name)} cannot be {value!r}. Choose from {', '.join(choices)}.")
        for name, example in (("energy", 0.95), ("macs", 0.5), ("params", 0.5)):
            if (value := getattr(self, name)) is not None and not 0 < value <= 1:
                raise BadInput(
                    f"{flag(name)} is the fraction to keep, above 0 and at most 1, not {value:g}. "
                    f"Try {flag(name)} {example}."
                )
        for name, least in (("speedup", 1), ("round_to", 1), ("threads", 1), ("finetune", 0), ("seed", 0)):
            if (value := getattr(self, name)) is not None and not least <= value < math.inf:
                raise BadInput(f"{flag(name)} must be at least {least}, not {value:g}.")
        if self.paper and self.asked in (None, "speedup"):
            raise BadInput("--method paper needs a size: --kl, --energy, --macs, --params, --size or --recipe.")
        _ = self.size_bytes, self.memory_bytes, self.drop_limit  # each checks its text

    @property
    def _sizes(self) -> list[str]:
        return [name for name in SIZES if getattr(self, name) is not None and getattr(self, name) is not False]

    @property
    def asked(self) -> str | None:
        """The option that chooses the size, or None for the smallest model within the drop limit."""
        return next(iter(self._sizes), None)

    @property
    def request(self) -> str:
        """What chooses the size, as options."""
        if self.asked is None:
            return f"--max-drop {self.drop_limit:g}"
        value = "" if self.asked in ("kl", "recipe") else f" {getattr(self, self.asked)}"
        return f"{flag(self.asked)}{value}{' --method paper' * self.paper}"

    @property
    def size_arguments(self) -> list[str] | None:
        """What chooses the size and its limit, as words of a command. None for a Recipe that is in no file."""
        limit = [] if self.max_drop is None else ["--max-drop", _plain(self.max_drop)]
        if self.asked in (None, "kl"):
            return ["--kl"] * self.kl + limit
        value = getattr(self, self.asked)
        return None if isinstance(value, Recipe) else [flag(self.asked), _plain(value), *limit]

    @property
    def size_name(self) -> str:
        """For the files of one size among several, such as macs-0.5."""
        return "-".join(word.removeprefix("--").replace(" ", "") for word in self.size_arguments or ())

    @property
    def paper(self) -> bool:
        return self.method == "paper"

    @property
    def specializes(self) -> bool:
        """Whether the model need only serve inputs like the samples."""
        return self.specialize or self.classes is not None or self.paper

    @property
    def size_bytes(self) -> int | None:
        return None if self.size is None else _bytes("size", self.size)

    @property
    def memory_bytes(self) -> int:
        return _bytes("memory", self.memory)

    @property
    def drop_limit(self) -> float | None:
        """Points that may be lost. Where the tool chooses the size, there is a limit unless it is turned off."""
        if self.max_drop is None:
            return DEFAULT_MAX_DROP if self.asked in (None, "kl") and not self.paper else None
        if self.max_drop == "off":
            if self.asked is None:
                raise BadInput("With --max-drop off, nothing chooses the size. Add one, such as --kl or --macs 0.5.")
            return None
        try:
            points = float(str(self.max_drop))
        except ValueError:
            points = math.nan
        if not 0 <= points < 100:
            raise BadInput(f"--max-drop is points from 0 to below 100, or off, not {self.max_drop}. Try --max-drop 1.")
        return points


def each_size(given: dict[str, Any]) -> list[dict[str, Any]]:
    """The keywords once for each size in their list."""
    listed = [name for name in LISTABLE if isinstance(given.get(name), list | tuple)]
    if not listed:
        return [given]
    if len(listed) > 1:
        raise BadInput(f"{' and '.join(map(flag, listed))} each have a list. Give a list to only one of them.")
    sizes = given[name := listed[0]]
    if not 1 <= len(set(map(_plain, sizes))) == len(sizes) <= MOST_SIZES:
        raise BadInput(f"{flag(name)} takes 1 to {MOST_SIZES} sizes, each of them once.")
    return [given | {name: size} for size in sizes]


def _plain(value: object) -> str:
    return str(value).removesuffix(".0") if isinstance(value, Real) else str(value)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _bytes(name: str, value: int | str) -> int:
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*([kmg]i?)?b?", str(value).strip().lower())
    if not match or (count := int(float(match[1]) * BYTE_UNITS[match[2] or ""])) < 1:
        raise BadInput(f"{flag(name)} is a number of bytes, not {value!r}. Write it like 500KB, 10MB or 2GB.")
    return count
