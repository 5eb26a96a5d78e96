"""The report as one HTML page that needs no network. Its template, style and script are in assets/."""

import base64
import gzip
from typing import Any

from pfa_onnx.report import wording
from pfa_onnx.report.json_form import plain
from pfa_onnx.report.value import EnergyStep, LayerReport, Report
from pfa_onnx.text import printable

# A plot is a few hundred pixels wide, and a language model's spectra would be most of the page.
MOST_SPECTRUM_POINTS = 256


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
        "steps": [
            {"energy": step.energy, "widths": step.widths, "costs": _costs(report, step)}
            for step in report.energy_steps
        ],
    }
    # Packed, plotly.js takes 2 MB of the page in place of 5.
    packed_plotly = base64.b64encode(gzip.compress(get_plotlyjs().encode(), compresslevel=6, mtime=0)).decode()
    page = templates.get_template("page.html")
    return page.render(report=report, wording=wording, data=plain(data), packed_plotly=packed_plotly)


def _costs(report: Report, step: EnergyStep) -> str:
    figures = wording.cost_figures(report.before, step.costs)
    return " · ".join(f"{each.name} {each.after} ({each.change})" for each in figures)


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
