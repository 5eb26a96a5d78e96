"""The docs' plots, from the stored results. Runs in the toolbox."""

from math import ceil

from matplotlib.figure import Figure

from bench import peers, results
from bench.cases import CASES
from bench.suites import SUITES

COLOURS = dict(zip([results.PRODUCT, *peers.PEERS], ("#0072b2", "#d55e00", "#777777")))
MOST_COLUMNS = 4


def accuracy(target: str) -> None:
    """One panel for each case that a peer has been run on."""
    requests = [f"--macs {budget}" for budget in peers.BUDGETS]
    points = [result for run, result in results.latest().items() if run.options in requests and "score" in result]
    compared = {point["case"] for point in points if point["tool"] in peers.PEERS}
    cases = [case for case in CASES if case in compared]
    if not cases:
        raise SystemExit("There is nothing to draw yet: run `tools/benchmark run budgets peers` first.")
    columns = min(len(cases), MOST_COLUMNS)
    rows = ceil(len(cases) / columns)
    figure = Figure(figsize=(2.8 * columns, 2.6 * rows + 0.4), layout="constrained")
    lines = {}
    for position, case in enumerate(cases, 1):
        panel = figure.add_subplot(rows, columns, position)
        for tool, colour in COLOURS.items():
            if own := [point for point in points if (point["case"], point["tool"]) == (case, tool)]:
                curve = sorted([(1, own[0]["original"]), *((point["macs"], point["score"]) for point in own)])
                (lines[tool],) = panel.plot(*zip(*curve), "o-", color=colour, markersize=4)
        panel.set(title=case, xlabel="MACs kept", ylabel=CASES[case].task.metric, xlim=(1.03, 0.45))
        panel.set_xticks([1, *peers.BUDGETS])
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    figure.legend(lines.values(), lines.keys(), loc="outside upper center", ncols=len(lines), frameon=False)
    figure.savefig(target, dpi=110)


def guard(target: str) -> None:
    """The bound that was guarded against the true loss, for every run in which the tool chose the size."""
    stored, figure = results.latest(), Figure(figsize=(5.2, 4), layout="constrained")
    panel = figure.add_subplot()
    labels = {"tasks": "ten small tasks, five seeds", "coverage": "the demo, on poor samples", "guard": "real models"}
    for (suite, label), colour, marker in zip(labels.items(), COLOURS.values(), "osD"):
        found = [stored[run] for run in SUITES[suite].rows() if "drop" in stored.get(run, {})]
        bounds, drops = ([result[field] for result in found] for field in ("bound", "drop"))
        panel.scatter(bounds, drops, 22, colour, marker, alpha=0.8, label=label)
    panel.axline((0, 0), slope=1, color="black", linewidth=0.8, label="safe below this line")
    panel.set(xlabel="the bound that was guarded, in points", ylabel="points really lost", xlim=(-0.03, 1.03))
    panel.spines[["top", "right"]].set_visible(False)
    panel.grid(alpha=0.25)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(target, dpi=110)
