"""Prunes real models through the product's command line, and scores the files with code of its own.

  tools/benchmark build [CASE ... | zoo]     build models and samples, and print each original's score
  tools/benchmark run SUITE ... [CASE ...]   measure the suites, or only their rows for these cases
  tools/benchmark run CASE ... -- OPTIONS    measure one request, such as: run resnet56 -- --macs 0.5
  tools/benchmark show [SUITE ...]           print the latest stored results
  tools/benchmark paper [NAME ...] [--toy]   repeat the paper's experiments: vgg16, ablation, adaptation, int8
  tools/benchmark plot [NAME ...]            draw docs/NAME.png from them: accuracy, guard
  tools/benchmark layers                     time single layers, and fit the planner's rules for time
  tools/benchmark steps                      time a training step from the ONNX file against one written in torch

A zoo file is the case zoo/NAME, and a small task is task/NAME/SEED.
A pass is the time that the original takes over the calibration set.
Everything is kept under $XDG_CACHE_HOME/pfa-onnx. The data folder is ../shared, or else $PFA_SHARED.
"""

import argparse
import sys

from bench import layer_times, owners, results, scoring, toolbox, zoo
from bench.cases import CASES, REAL, TRAINED
from bench.measure import measure
from bench.peers import PEERS
from bench.places import REPO
from bench.results import Run
from bench.suites import QUALITY, SUITES, Rows, Suite
from bench.tables import table

PLOTS = ("accuracy", "guard")


def main(arguments: list[str]) -> None:
    if arguments[:1] == ["paper"]:
        from bench.paper import experiments  # Only these need torch.

        return experiments.main(arguments[1:])
    split = arguments.index("--") if "--" in arguments else len(arguments)
    parser = argparse.ArgumentParser(
        "tools/benchmark",
        description=__doc__,
        epilog=f"suites: {' '.join(SUITES)}\ncases: {' '.join(CASES)}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=["build", "run", "show", "plot", "layers", "steps"])
    parser.add_argument("names", nargs="*", metavar="NAME", help="suites and cases")
    parser.add_argument("--no-data", action="store_true", help="with -- OPTIONS: give the product no samples")
    parser.add_argument("--peer", choices=PEERS, help="only this peer's rows")
    chosen = parser.parse_intermixed_args(arguments[:split])
    suites = [SUITES[name] for name in chosen.names if name in SUITES]
    cases = [name for name in chosen.names if name not in (*SUITES, *PLOTS)]
    for case in cases:
        if case not in (*CASES, *owners.CASES) and not (
            case.startswith("zoo/") and case.removeprefix("zoo/") in zoo.manifest()
        ):
            parser.error(f"{case} is neither a suite nor a case; --help lists them")

    if chosen.command == "build":
        build(chosen.names or [*REAL, "zoo"])
    elif chosen.command == "layers":
        layer_times.main()
    elif chosen.command == "steps":
        for name in TRAINED:
            CASES[name].build()
        toolbox.call("step_cost.main")
    elif chosen.command == "plot":
        for name in chosen.names or PLOTS:
            toolbox.call(f"plot.{name}", REPO / "docs" / f"{name}.png")
    else:
        if split < len(arguments):
            runs: Rows = {Run(case, " ".join(arguments[split + 1 :]), not chosen.no_data): [] for case in cases}
            suites = [Suite("One request", f"{QUALITY} reach faults", lambda: runs)]
        elif chosen.command == "run" and not chosen.names:
            parser.error("name the suites or cases to run; --help lists them")
        report(suites or list(SUITES.values()), cases, chosen.peer, measuring=chosen.command == "run")


def build(names: list[str]) -> None:
    for name in names:
        if name in CASES:
            case = CASES[name]
            case.build()
            print(f"{case.folder}: {case.task.metric} {scoring.original_score(case):.2f}", flush=True)
        else:
            for file in zoo.manifest():
                if name in ("zoo", f"zoo/{file}"):
                    print(zoo.fetch(file), flush=True)


def report(suites: list[Suite], cases: list[str], peer: str | None, measuring: bool) -> None:
    def wanted(run: Run) -> bool:
        return (not cases or run.case in cases) and peer in (None, run.tool)

    done: set[Run] = set()
    for suite in suites:
        if rows := {run: targets for run, targets in suite.rows().items() if wanted(run)}:
            if measuring:
                measure([run for run in rows if run not in done])
                done |= rows.keys()
            print(table(suite, rows, results.latest()), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
