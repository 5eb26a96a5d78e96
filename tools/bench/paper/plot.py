"""The ablation as a picture. Runs in the toolbox."""

import json
from pathlib import Path
from statistics import mean
from typing import Any

Row = dict[str, Any]

STYLES = {
    ("PFA-En", "correlation"): ("PFA-En", "o-", "#0072b2"),
    ("PFA-KL", "correlation"): ("PFA-KL", "D", "#009e73"),
    ("PFA-En", "random"): ("PFA-En's widths, random filters", "o:", "#0072b2"),
    ("best random", "correlation"): ("best of the random widths", "^-", "#d55e00"),
    ("mean random", "correlation"): ("mean of the random widths", "v--", "#d55e00"),
}


def summarised(rows: list[Row]) -> list[Row]:
    """The rows with the random cuts of each budget replaced by their best and their mean."""
    kept, random = ([row for row in rows if (row["recipe"] == "random") == wanted] for wanted in (False, True))
    for budget in dict.fromkeys(row["budget"] for row in random):
        cuts = [row for row in random if row["budget"] == budget]
        means = {column: mean(row[column] for row in cuts) for column in ("parameters", "MACs", "top-1")}
        best = max(cuts, key=lambda row: row["top-1"])
        kept += [best | {"recipe": "best random"}, best | means | {"recipe": "mean random"}]
    return sorted(kept, key=lambda row: -row.get("budget", 1))


def draw(stored: str, target: str) -> None:
    from matplotlib.figure import Figure  # Only the toolbox has it, and `summarised` is used outside.

    rows = json.loads(Path(stored).read_text())

    def points(chosen: list[Row], recipe: str, filters: str) -> list[list[float]]:
        matching = [row for row in chosen if (row["recipe"], row.get("filters")) == (recipe, filters)]
        return [[row[column] for row in matching] for column in ("parameters", "top-1")]

    figure = Figure(figsize=(6.4, 4), layout="constrained")
    panel = figure.add_subplot(xlabel="parameters kept", ylabel="CIFAR-10 top-1 after fine-tuning")
    panel.axhline(rows[0]["top-1"], color="#777777", linewidth=1, label="original")
    panel.plot(*points(rows, "random", "correlation"), ".", color="#d55e00", alpha=0.3)
    for key, (label, style, colour) in STYLES.items():
        panel.plot(*points(summarised(rows), *key), style, color=colour, label=label)
    panel.spines[["top", "right"]].set_visible(False)
    panel.legend(frameon=False, loc="lower right")
    figure.savefig(target, dpi=110)
