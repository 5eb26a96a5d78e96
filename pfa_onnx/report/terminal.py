"""The summary printed after a run: the outcome, the layers, the totals, and what stayed whole."""

import math
import textwrap
from collections.abc import Sequence

from pfa_onnx.report import wording
from pfa_onnx.report.value import LayerReport, Report
from pfa_onnx.text import printable

COLUMNS = 110
NAME_COLUMNS = 44
BAR_COLUMNS = 10
# Up to this many layers are all listed. Of a deeper model, only those that saved most.
ALL_LAYERS = 60
TOP_LAYERS = 24
MOST_GROUPS = 6
SCREEN_LINES = 40
SEE_REPORT = "--report R.html or R.json lists them all"


def summary(report: Report) -> str:
    """Plain text with no control characters but its line ends."""
    figures = [(each.name, each.before, each.after, each.change) for each in wording.figures(report)]
    sections = [
        [wording.headline(report)],
        _layers(report),
        _table([("", "before", "after", ""), *figures], "<>><"),
        [line for title, text in wording.facts(report) for line in _wrapped(text, f"{title:<10}")],
        _groups("All filters kept", wording.grouped(report, "reason")),
        _groups("Spectra", wording.grouped(report, "note")),
    ]
    closing = [f"{wording.destination(report)} ({report.seconds:.1f} s)"]
    if sum(map(len, sections)) > SCREEN_LINES:  # the first line has scrolled away
        closing.insert(0, wording.headline(report))
    return "\n\n".join("\n".join(lines) for lines in [*sections, closing] if lines)


def summary_of_sizes(reports: Sequence[Report]) -> str:
    """A row for each size of one run, and what they share. Of one size, its whole summary."""
    first = reports[0]
    if len(reports) == 1:
        return summary(first)
    facts = [("Measure", wording.measure(first.drop))]
    facts += [fact for fact in wording.facts(first) if fact[0] in ("Timed in", "Samples", "Outputs")]
    facts += dict.fromkeys(("Note", wording.prose(note)) for report in reports for note in report.notes)
    sections = [
        list(dict.fromkeys(filter(None, map(wording.alert, reports)))),
        _table(wording.size_table(first), "<>>><>><"),
        [line for title, text in facts for line in _wrapped(text, f"{title:<10}")],
        [f"{len(reports)} sizes ({first.seconds:.1f} s)"],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _layers(report: Report) -> list[str]:
    layers = shown = report.layers
    if len(layers) > ALL_LAYERS:
        by_saving = sorted(layers, key=lambda each: (each.macs_after - each.macs_before, -each.macs_before))
        top = {id(layer) for layer in by_saving[:TOP_LAYERS]}
        shown = [layer for layer in layers if id(layer) in top]
    header = ("Layer", "", "width", wording.count_name(report), "kept", "MACs kept", "")
    lines = _table([header, *map(_row, shown)], "<<>>><<") if layers else []
    if len(shown) < len(layers):
        cut = sum(layer.move != "whole" for layer in layers)
        which = "that saved most MACs" if cut else "largest"
        lines.append(f"Of {len(layers):,} layers ({cut:,} cut), the {len(shown)} {which}; {SEE_REPORT}.")
    return lines


def _row(layer: LayerReport) -> tuple[str, ...]:
    kept = layer.macs_after / layer.macs_before if layer.macs_before else 1
    bar = ("#" * min(BAR_COLUMNS, math.ceil(BAR_COLUMNS * kept))).ljust(BAR_COLUMNS, ".")
    return (
        _shortened(printable(layer.name)),
        printable(layer.operator),
        str(layer.width or "-"),  # 0 where no sample reaches the layer
        "-" if layer.pfa_count is None else str(layer.pfa_count),
        str(layer.kept) if layer.width else "-",
        f"{bar} {kept:4.0%}",
        "" if layer.move == "whole" else wording.move(layer),
    )


def _groups(title: str, groups: list[wording.Group]) -> list[str]:
    if not groups:
        return []
    counts = [len(group.remarks) for group in groups]
    lines = [f"{title} ({wording.counted(sum(counts), 'layer')})"]
    for group in groups[:MOST_GROUPS]:
        first, *others = group.remarks
        alike = f" and {len(others):,} like it" if others else ""
        lines += _wrapped(f"{_shortened(first.layer)}{alike}: {group.heading}", "  - ")
    if rest := sum(counts[MOST_GROUPS:]):
        lines.append(f"  - {wording.counted(rest, 'more layer')}; {SEE_REPORT}")
    return lines


def _table(rows: Sequence[Sequence[str]], alignments: str) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return [
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, alignments, widths)).rstrip()
        for row in rows
    ]


def _wrapped(text: str, lead: str) -> list[str]:
    # Paths and options stay in one piece, so that they can be copied.
    return textwrap.wrap(
        text,
        COLUMNS,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _shortened(name: str) -> str:
    """Exporters number their layers at either end of a name, or in the middle: keep some of both ends."""
    start = NAME_COLUMNS // 2
    return name if len(name) <= NAME_COLUMNS else f"{name[:start]}..{name[start + 2 - NAME_COLUMNS :]}"
