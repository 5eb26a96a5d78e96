"""The sentences and figures that the terminal and the page share. Our own words are ASCII, for any terminal."""

import math
import re
from dataclasses import dataclass
from pathlib import PurePath

from pfa_onnx.recipe import Costs
from pfa_onnx.report.value import DropReport, Latency, LayerReport, Report, SizePoint
from pfa_onnx.text import printable

# Closer than this, two timings on a busy machine cannot be told apart.
SAME_SPEED = 1.03
NAMES_AND_NUMBERS = re.compile(r"(\B'[^']*'|\b\w*\d\w*)")  # \B: an apostrophe inside a word opens no name


@dataclass(frozen=True)
class Remark:
    layer: str
    text: str


@dataclass(frozen=True)
class Group:
    heading: str  # holds for every one of them
    remarks: list[Remark]


@dataclass(frozen=True)
class Figure:
    name: str
    before: str
    after: str
    change: str


def headline(report: Report) -> str:
    """The outcome in one line, led by whatever a reader must not miss."""
    return alert(report) if report.unchanged else f"{alert(report)} {outcome(report)}".lstrip()


def outcome(report: Report) -> str:
    name = model_name(report)
    if report.unchanged:
        return f"{name} is unchanged."
    macs, size = share(report.after.macs, report.before.macs), share(report.after.bytes, report.before.bytes)
    return (
        f"Pruned {name} to {macs} of its MACs and {size} of its size: {_speed(report.latency)}, {_loss(report.drop)}."
    )


def model_name(report: Report) -> str:
    return printable(PurePath(report.model).name)


def alert(report: Report) -> str:
    """What is said even under --quiet; empty when all is well."""
    warning = f"WARNING: {_sentence(report.warning)}" if report.warning else ""
    unchanged = f"Nothing was cut. {_sentence(report.unchanged)}" if report.unchanged else ""
    return prose(f"{unchanged} {warning}")


def destination(report: Report) -> str:
    if report.output is None:
        return "No model was written."
    return f"Wrote {printable(report.output)}" + (", a copy of the original" if report.unchanged else "")


def figures(report: Report) -> list[Figure]:
    latency = report.latency
    macs, *sizes = cost_figures(report.before, report.after)
    padded = [_figure("Padded MACs", *report.padded_macs)] if report.padded_macs else []
    speed = _speed(latency, same_model=bool(report.unchanged))
    time = Figure("Latency", milliseconds(latency.before_ms), milliseconds(latency.after_ms), speed)
    return [macs, *padded, *sizes, time]


def size_table(report: Report) -> list[tuple[str, ...]]:
    """A header, and a row for each size of the run."""
    header = (
        "Size",
        "MACs kept",
        "bytes kept",
        "latency",
        "speed",
        drop_card(report.drop)[0].lower(),
        "at most",
        "file",
    )
    return [header, *(size_row(report, point) for point in report.curve)]


def size_row(report: Report, point: SizePoint) -> tuple[str, ...]:
    before, after = report.before, point.costs
    return (
        printable(" ".join(point.arguments or [report.request])),
        share(after.macs, before.macs),
        share(after.bytes, before.bytes),
        milliseconds(point.latency.after_ms),
        _speed(point.latency, same_model=after == before),
        *("-" if report.drop.synthetic else points(value) for value in (point.drop, point.bound)),
        printable(point.output or "none"),
    )


def cost_figures(before: Costs, after: Costs) -> list[Figure]:
    return [
        _figure("MACs", before.macs, after.macs),
        _figure("Parameters", before.params, after.params),
        _figure("Size", before.bytes, after.bytes, unit="B"),
    ]


def facts(report: Report) -> list[tuple[str, str]]:
    """What each figure was measured on, and how much of the model could move at all."""
    before, fixed = report.before, report.fixed
    shapes = [f"{name} {'x'.join(map(str, shape)) or 'scalar'}" for name, shape in report.latency.shapes.items()]
    untouchable = (
        f"{share(fixed.macs, before.macs)} of the MACs, {share(fixed.params, before.params)} of the parameters and "
        f"{share(fixed.bytes, before.bytes)} of the bytes are beyond any move. "
        f"Filters can be cut in {share(report.reach, 1)} of the layers' weights."
    )
    rows = [
        ("Drop", _drop(report.drop)),
        ("Details", _details(report.drop)),
        ("Timed in", f"{report.latency.runtime}; {_some(shapes)}"),
        ("Samples", report.samples),
        ("Outputs", _some([f"{name}: {kind}" for name, kind in report.outputs.items()])),
        *([("Target", f"{report.target}, which computes whole blocks of channels")] if report.padded_macs else []),
        ("Fixed", untouchable),
        *(("Note", note) for note in report.notes),
    ]
    return [(title, prose(text)) for title, text in rows]


def count_name(report: Report) -> str:
    return "PFA-En" if "--energy" in report.request.split() else "PFA-KL"


def move(layer: LayerReport) -> str:
    principal = f"factorised, rank {layer.rank}"
    words = {"filters": "fewer filters", "principal": principal, "filters+principal": f"fewer filters and {principal}"}
    return words.get(layer.move, layer.move)


def grouped(report: Report, field: str) -> list[Group]:
    """Each layer's `reason`, or `note`, with those that differ only in names and numbers. The commonest come first."""
    alike: dict[tuple[str, ...], list[Remark]] = {}
    for layer in report.layers:
        if text := prose(getattr(layer, field) or ""):
            alike.setdefault(tuple(NAMES_AND_NUMBERS.split(text)[::2]), []).append(Remark(printable(layer.name), text))
    return [Group(_heading(remarks), remarks) for remarks in sorted(alike.values(), key=len, reverse=True)]


def _heading(remarks: list[Remark]) -> str:
    """What they all say, with a range where numbers differ and dots where names do."""
    heading = ""
    for parts in zip(*(NAMES_AND_NUMBERS.split(remark.text) for remark in remarks)):
        if len(set(parts)) == 1:
            heading += parts[0]
        elif all(map(str.isdecimal, parts)):
            heading += f"{min(parts, key=float)}-{max(parts, key=float)}"
        else:
            heading += "..."
    return heading


def prose(text: str) -> str:
    """One safe line. Sentences quote tensor names and metadata, so they are trusted no more than those."""
    return printable(text.replace("\n", " ")).strip()


def amount(count: float, unit: str = "") -> str:
    for prefix, size in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= 0.9995 * size:
            return f"{_three_digits(count / size)} {prefix}{unit}"
    return f"{count:.0f} {unit}".strip()


def share(part: float, whole: float) -> str:
    """A percentage that says 0% and 100% only when they are exact."""
    percent = 100 * part / whole if whole else 100
    if 0 < percent < 0.1 or 99.9 < percent < 100:
        return "under 0.1%" if percent < 1 else "over 99.9%"
    return f"{percent:.1f}%".replace(".0%", "%")


def points(value: float) -> str:
    return f"{value:z.2f}"


def milliseconds(time: float) -> str:
    return f"{_three_digits(time)} ms"


def measure(drop: DropReport) -> str:
    """What the points are, and what they were measured on."""
    further = f" and {drop.augmented:,} blended or perturbed copies of them" if drop.augmented else ""
    scalings = f", also scaled as --preprocess {' and '.join(drop.scalings)}" if drop.scalings else ""
    return prose(f"{drop.measure}; on {drop_samples(drop)}{further}{scalings}")


def drop_card(drop: DropReport) -> tuple[str, str]:
    """Its title and its figure."""
    if drop.synthetic:
        return "Drop", "not measured"
    return "Estimated drop" if drop.estimated else "Drop", f"{points(drop.points)} points"


def drop_samples(drop: DropReport) -> str:
    return counted(drop.samples, "synthetic sample" if drop.synthetic else "held-out sample")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _figure(name: str, before: int, after: int, unit: str = "") -> Figure:
    return Figure(name, amount(before, unit), amount(after, unit), f"{share(after, before)} kept")


def _loss(drop: DropReport) -> str:
    if drop.synthetic:
        return "real accuracy not measured"
    change = f"{points(abs(drop.points))} points {'gained' if round(drop.points, 2) < 0 else 'lost'}"
    return f"an estimated {change}" if drop.estimated else change


def _drop(drop: DropReport) -> str:
    if drop.synthetic:
        return "Not measured, as there were no real samples. The details below are of made-up inputs."
    bound = f", and at most {points(drop.high)} allowing for the choice of samples" if drop.high > drop.points else ""
    limit = "" if drop.limit is None else f" (the limit is {drop.limit:g})"
    sentences = [f"{_loss(drop)}{bound}{limit}", f"Measure: {measure(drop)}"]
    if drop.worst and drop.points > 0:
        sentences.append(f"Most was lost on {drop.worst}")
    if drop.before is not None and drop.after is not None:
        sentences.append(f"Score {drop.before:.2f} before, {drop.after:.2f} after")
    return " ".join(map(_sentence, sentences))


def _details(drop: DropReport) -> str:
    parts = []
    for key, value in {"percent_of_variance_lost": drop.variance_lost, **drop.details}.items():
        name = key.removeprefix("percent_of_")
        number = f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"
        parts.append(f"{name.replace('_', ' ')} {number}{'' if name == key else '%'}")
    return ", ".join(parts)


def _speed(latency: Latency, same_model: bool = False) -> str:
    """Only the digits that the timing holds, or its range if not even the first decimal does."""
    if same_model or not (latency.before_ms > 0 and latency.after_ms > 0):
        return "same speed"
    ratio, low, high, word = latency.before_ms / latency.after_ms, latency.speedup_low, latency.speedup_high, "faster"
    if high < 1:
        ratio, low, high, word = 1 / ratio, 1 / high, 1 / low, "slower"
    if high - low > 0.1:
        return f"{math.floor(10 * low) / 10}x to {math.ceil(10 * high) / 10}x {word if low >= 1 else 'as fast'}"
    digits = 2 if high - low <= 0.01 else 1
    return "same speed" if round(ratio, digits) < SAME_SPEED else f"{ratio:.{digits}f}x {word}"


def _three_digits(value: float) -> str:
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def _sentence(text: str) -> str:
    text = text.strip()
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "?", "!")) else ".")


def _some(items: list[str], most: int = 6) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")
