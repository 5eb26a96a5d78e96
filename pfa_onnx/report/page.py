"""The report as one HTML page that needs no network. Its template, style and script are in assets/."""

import base64
import gzip
import shlex
from typing import Any

from pfa_onnx.report import wording
from pfa_onnx.report.json_form import plain
from pfa_onnx.report.value import EnergyStep, Latency, LayerReport, Report, SizePoint
from pfa_onnx.text import printable

# A plot is a few hundred pixels wide, and a language model's spectra would be most of the page.
MOST_SPECTRUM_POINTS = 256
NO_COMMAND = "There is no command, as this run was given Python objects in place of files."
NEEDS_DATA = "--energy needs real samples. Run again with --data, and this page will give the command."


def to_html(report: Report) -> str:
    # Imported here, so that only runs that write a page pay for them.
    from jinja2 import Environment, PackageLoader, StrictUndefined
    from plotly.offline import get_plotlyjs

    templates = Environment(
        loader=PackageLoader("pfa_onnx.report", "assets"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    templates.filters["printable"] = printable
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    data = {
        "countName": wording.count_name(report),
        "layers": [_layer(layer) for layer in report.layers],
        "steps": [_step(report, step) for step in report.energy_steps],
        "curve": _curve(report),
        "detailed": 1 + _own_point(report),
        "dropName": None if report.drop.synthetic else wording.drop_card(report.drop)[0].lower(),
    }
    # Packed, plotly.js takes 2 MB of the page in place of 5.
    packed_plotly = base64.b64encode(gzip.compress(get_plotlyjs().encode(), compresslevel=6, mtime=0)).decode()
    page = templates.get_template("page.html")
    return page.render(report=report, wording=wording, data=plain(data), packed_plotly=packed_plotly)


def _curve(report: Report) -> list[dict[str, Any]]:
    """The original, then each size."""
    time = report.latency.before_ms
    original = SizePoint(["original"], report.model, report.before, Latency(time, time, "", {}, 1, 1), 0, 0)
    return [
        _point(report, original) | {"excuse": "This is the model that you gave. Pick a size to get its command."},
        *(_point(report, point) | _offer(report, point.arguments) for point in report.curve),
    ]


def _own_point(report: Report) -> int:
    """Which of the curve's sizes the rest of the report is about; -1 if it has no curve."""
    own = (report.after, report.latency)
    return next((index for index, point in enumerate(report.curve) if (point.costs, point.latency) == own), -1)


def _point(report: Report, point: SizePoint) -> dict[str, Any]:
    latency, costs, whole = point.latency, plain(point.costs), plain(report.before)
    return {
        "cells": wording.size_row(report, point),
        "kept": {key: costs[key] / whole[key] if whole[key] else 1 for key in whole},
        "drop": point.drop,
        "bound": point.bound,
        "speedup": latency.before_ms / latency.after_ms if latency.after_ms else 1,
        "low": latency.speedup_low,
        "high": latency.speedup_high,
    }


def _step(report: Report, step: EnergyStep) -> dict[str, Any]:
    figures, energy = wording.cost_figures(report.before, step.costs), f"{step.energy:g}"
    return {
        "energy": energy,
        "widths": step.widths,
        "costs": " · ".join(f"{each.name} {each.after} ({each.change})" for each in figures),
        **({"excuse": NEEDS_DATA} if report.drop.synthetic else _offer(report, ["--energy", energy])),
    }


def _offer(report: Report, arguments: list[str] | None) -> dict[str, str]:
    """A whole command, or why there is none."""
    if report.command is None or arguments is None:
        return {"excuse": NO_COMMAND}
    return {"command": " ".join(map(_quoted, [*report.command, *arguments]))}


def _quoted(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    # Pasted raw, a control character would drive the terminal. A shell reads $'\x1b' back as the same bytes.
    return "$'" + "".join(f"\\x{byte:02x}" for byte in word.encode(errors="surrogateescape")) + "'"


def _layer(layer: LayerReport) -> dict[str, Any]:
    count = len(layer.spectrum)
    shown = min(count, MOST_SPECTRUM_POINTS)
    positions = [index * (count - 1) // max(shown - 1, 1) for index in range(shown)]
    return {
        "name": printable(layer.name),
        "width": layer.width,
        "kept": layer.kept,
        "count": layer.pfa_count,
        "rank": layer.rank,
        "move": wording.move(layer),
        "remarks": [wording.prose(text) for text in (layer.reason, layer.note) if text],
        "macs": [layer.macs_before, layer.macs_after],
        "ms": [layer.ms_before, layer.ms_after],
        "positions": [position + 1 for position in positions],
        "spectrum": [float(f"{layer.spectrum[position]:.3g}") for position in positions],
        # Whole percents of one triangle: the matrix is symmetric, and a colour shows no more digits.
        "correlation": [
            [round(100 * (value or 0)) for value in plain(row[: index + 1])]
            for index, row in enumerate(layer.correlation or [])
        ],
    }
