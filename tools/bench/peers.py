"""Other pruners, on the same samples and scored in the same way as the product."""

from bench import results, scoring, timing, toolbox
from bench.cases import CASES

CNNS = ("resnet20", "resnet56", "resnet18", "mobilenetv2", "resnet50")
PEERS = {
    "Torch-Pruning": ("peer_torch", CNNS),
    "onnxsim": ("peer_onnxsim", (*CNNS, "deit_tiny", "distilbert")),
}
BUDGETS = (0.75, 0.5)


def measure(runs: list[results.Run]) -> None:
    """All of one peer's budgets on one case, which share the peer's set-up."""
    case, (module, _) = CASES[runs[0].case], PEERS[runs[0].tool]
    case.build()
    models = {run: run.fresh_folder() / "model.onnx" for run in runs}
    requests = [part for run, model in models.items() for part in (run.options.removeprefix("--macs "), model)]
    toolbox.call("peer_search.write_best", module, case.name, *requests)
    for run, model in models.items():
        figures = {"settings": model.with_name("settings.txt").read_text(), "speedup": timing.speedup(case, model)}
        results.record(run, figures | scoring.compare(case, model))
