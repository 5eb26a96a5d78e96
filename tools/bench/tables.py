"""Results as Markdown tables, with each target beside its figure."""

from bench.results import Result
from bench.suites import Rows, Suite
from bench.targets import Stored, Target

MISSED = "✗"
# The heading and the format of each field that can be a column.
COLUMNS = {
    "case": ("case", "{}"),
    "tool": ("tool", "{}"),
    "options": ("request", "`{}`"),
    "settings": ("settings", "{}"),
    "macs": ("MACs kept", "{:.3f}"),
    "params": ("parameters kept", "{:.3f}"),
    "bytes": ("bytes kept", "{:.2f}"),
    "reach": ("weights in reach", "{:.0%}"),
    "original": ("original", "{:.2f}"),
    "score": ("pruned", "{:.2f}"),
    "drop": ("drop", "{:.2f}"),
    "estimate": ("estimate", "{:.2f}"),
    "bound": ("bound", "{:.2f}"),
    "neighbours": ("top-10 kept", "{:.0f}%"),
    "speedup": ("speed-up", "{:.2f}×"),
    "passes": ("passes", "{:.1f}"),
    "pass_seconds": ("one pass, s", "{:.1f}"),
    "seconds": ("seconds", "{:.1f}"),
    "api_seconds": ("in `prune`, s", "{:.1f}"),
    "model_gb": ("model, GB", "{:.2f}"),
    "peak_gb": ("peak, GB", "{:.2f}"),
    "faults": ("faults", "{}"),
    "failure": ("failure", "{}"),
}


def table(suite: Suite, rows: Rows, stored: Stored) -> str:
    """The rows that have been measured. A column with nothing in it is left out."""
    measured = [(stored[run] | _failure(stored[run]), targets) for run, targets in rows.items() if run in stored]
    fields = ["case", *suite.columns.split(), "failure"]
    columns = {field: [_cell(field, *row, stored) for row in measured] for field in fields}
    shown = [[COLUMNS[field][0], "---", *cells] for field, cells in columns.items() if any(cells)]
    lines = [f"| {' | '.join(cells)} |" for cells in zip(*shown)]
    notes = [_marked(*total) for total in suite.totals([result for result, _ in measured])] if measured else []
    if len(measured) < len(rows):
        notes.append(f"{len(rows) - len(measured)} of {len(rows)} rows have not been run")
    return "\n\n".join(filter(None, [f"### {suite.title}", "\n".join(lines), *(f"{note}." for note in notes)])) + "\n"


def _failure(result: Result) -> Result:
    if not result.get("exit"):
        return {}
    last_line = result["message"].rpartition("\n")[2]
    return {"failure": _marked(f"exit {result['exit']}: {last_line}", False)}


def _cell(field: str, result: Result, targets: list[Target], stored: Stored) -> str:
    value = result.get(field)
    text = "" if value in (None, "") else COLUMNS[field][1].format(value)
    text = " ".join(text.replace("|", "/").split())
    for target in targets:
        if target.field == field and field in result:
            text += f" ({target.text})" if target.text else ""
            try:
                text = _marked(text, target.holds(result, stored))
            except KeyError:
                text += " ?"
    return text


def _marked(text: str, holds: bool) -> str:
    return text if holds else f"**{f'{text} {MISSED}'.strip()}**"
