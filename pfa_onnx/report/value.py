"""Everything a run found, as plain values. The terminal, JSON and HTML forms all come from this."""

from dataclasses import dataclass, field

from pfa_onnx.recipe import Costs, Recipe

FORMAT = 1


@dataclass(frozen=True)
class LayerReport:
    name: str
    operator: str
    width: int  # filters before
    kept: int
    pfa_count: int | None  # PFA-En's count under --energy, else PFA-KL's; None without a usable spectrum
    move: str  # "whole", "filters", "principal", "filters+principal" or "removed"
    rank: int | None  # principal filters, if factorised
    reason: str | None  # why all its filters stayed
    note: str | None  # how its spectrum was made up, if not from one row a sample
    macs_before: int
    macs_after: int
    spectrum: list[float]
    # Only measured for the HTML page:
    ms_before: float | None = None
    ms_after: float | None = None
    correlation: list[list[float]] | None = field(default=None, repr=False)  # of at most 48 evenly spaced filters


@dataclass(frozen=True)
class Latency:
    before_ms: float
    after_ms: float
    runtime: str  # its name and version, the device and the threads
    shapes: dict[str, list[int]]
    speedup_low: float  # the range of before / after, over the parts of the time spent
    speedup_high: float


@dataclass(frozen=True)
class DropReport:
    points: float
    low: float
    high: float  # the upper bound, which the guard holds within the limit
    limit: float | None
    measure: str  # what the points are
    variance_lost: float  # percent, on the worst head
    samples: int  # held out: no fit saw them
    synthetic: bool  # if so, real accuracy was not measured
    before: float | None  # true scores, with labels or a metric
    after: float | None
    details: dict[str, float]
    estimated: bool = True  # and not counted on labels or by a metric
    worst: str = ""  # the output, and the class or column of it that lost most
    augmented: int = 0  # further samples, made from the held-out ones
    scalings: list[str] = field(default_factory=list)  # the presets under which they were tried too


@dataclass(frozen=True)
class EnergyStep:
    """What PFA-En would give at one τ."""

    energy: float
    costs: Costs
    widths: list[int]  # in the order of Report.layers


@dataclass(frozen=True)
class SizePoint:
    """One of the sizes that a run made."""

    arguments: list[str] | None  # that ask for it, after Report.command
    output: str | None
    costs: Costs
    latency: Latency
    drop: float  # points
    bound: float


@dataclass(frozen=True)
class Report:
    model: str
    output: str | None  # None if nothing was written
    request: str  # as options, such as "--macs 0.5"
    unchanged: str | None  # if nothing was cut: why, and what to try
    warning: str | None  # the samples look wrongly scaled, or too alike; belongs on the first line
    before: Costs
    after: Costs
    target: str
    padded_macs: tuple[int, int] | None  # before and after, for a target that pads channels
    reach: float  # share of the weights, outside embeddings and normalised streams, whose filters can be cut
    fixed: Costs  # the part of `before` that no move can touch
    latency: Latency
    drop: DropReport
    outputs: dict[str, str]  # the kind of each output
    samples: str  # where they came from, how many, their range, and what the original answers on them
    layers: list[LayerReport]
    recipe: Recipe
    energy_steps: list[EnergyStep] = field(repr=False)
    notes: list[str]
    seconds: float
    curve: list[SizePoint] = field(default_factory=list)  # every size of the run, this one too
    command: list[str] | None = None  # without a size or files to write; None if something was a Python object
    format: int = FORMAT
