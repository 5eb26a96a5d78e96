"""Made-up reports of any depth."""

from dataclasses import replace

import numpy as np

from pfa_onnx.recipe import Costs, Recipe
from pfa_onnx.report import DropReport, EnergyStep, Latency, LayerReport, Report, SizePoint
from pfa_onnx.text import printable

HOSTILE = '</script><img src=x onerror="document.title=0"><a href="x">\x1b[2J\r\x9b\u202e\udc80 $$&amp;{{7*7}}%{y}'
REASONS = ["its channels reach the output 'logits'", "the operator Einsum has no rule"]


def layer(index, width):
    """Every third layer is whole, and every sixth factorised."""
    random = np.random.default_rng(index)
    spectrum = np.arange(1, width + 1) ** -random.uniform(0.5, 2)
    move = ("filters", "whole", "filters+principal", "filters", "whole", "filters")[index % 6]
    kept = width if move == "whole" else int(random.integers(width // 4, width))
    return LayerReport(
        name=f"/block{index}/conv/Conv_output_0",
        operator="Conv",
        width=width,
        kept=kept,
        pfa_count=kept * 3 // 4,
        move=move,
        rank=kept // 2 if "principal" in move else None,
        reason=REASONS[index % 2] if move == "whole" else None,
        note=None,
        macs_before=10_000 * width,
        macs_after=10_000 * kept,
        spectrum=(spectrum / spectrum.sum()).tolist(),
        ms_before=width / 1000,
        ms_after=kept / 900,
        correlation=np.corrcoef(random.normal(size=(min(width, 48), 12))).tolist(),
    )


def example(depth=6, narrowest=16, **changes):
    layers = [layer(index, narrowest << (4 * index // depth)) for index in range(depth)]
    steps = [
        EnergyStep(
            energy,
            Costs(int(energy**4 * 8e6), int(energy**4 * 4e5), int(energy**4 * 16e5)),
            [round(energy**2 * each.width) for each in layers],
        )
        for energy in (0.5, 0.8, 0.9, 0.95, 1.0)
    ]
    report = Report(
        model="models/net.onnx",
        output="models/net.pruned.onnx",
        request="--macs 0.5",
        unchanged=None,
        warning=None,
        before=Costs(8_000_000, 400_000, 1_600_000),
        after=Costs(4_000_000, 100_000, 400_000),
        target="onnxruntime",
        padded_macs=None,
        reach=0.9,
        fixed=Costs(80_000, 40_000, 160_000),
        latency=Latency(3.0, 2.0, "onnxruntime 1.32 on the CPU, 2 threads", {"image": [1, 3, 32, 32]}, 1.498, 1.503),
        drop=DropReport(0.75, 0.25, 1.25, None, "top-1 accuracy", 2.5, 256, False, 93.0, 92.25, {"cosine": 0.99}),
        outputs={"logits": "classes"},
        samples="1,024 samples from calibration.npz, from -2.1 to 2.6",
        layers=layers,
        recipe=Recipe(
            {f"{each.name}:0": each.kept for each in layers}, {each.name: each.rank for each in layers if each.rank}
        ),
        energy_steps=steps,
        notes=[],
        seconds=4.2,
    )
    smaller = (
        Costs(2_000_000, 40_000, 160_000),
        replace(report.latency, after_ms=1.0, speedup_low=2.9, speedup_high=3.2),
    )
    curve = [
        SizePoint(["--macs", "0.5"], report.output, report.after, report.latency, 0.75, 1.25),
        SizePoint(["--macs", "0.25"], None, *smaller, 4.0, 5.5),
    ]
    return replace(report, **{"curve": curve, "command": ["pfa-onnx", report.model, "--data", "my data.npz"]} | changes)


def hostile():
    """A report with HOSTILE wherever a user's files can put text."""
    report = example()
    latency = replace(report.latency, shapes={HOSTILE: [1]})
    text = dict.fromkeys(("model", "output", "request", "warning", "samples"), HOSTILE)
    return replace(
        report,
        **text,
        layers=[replace(each, name=HOSTILE, operator=HOSTILE, reason=HOSTILE, note=HOSTILE) for each in report.layers],
        latency=latency,
        drop=replace(report.drop, measure=HOSTILE, details={HOSTILE: 1.0}),
        outputs={HOSTILE: "values"},
        recipe=Recipe({HOSTILE: 3}),
        notes=[HOSTILE],
        curve=[replace(report.curve[0], arguments=["--recipe", HOSTILE], output=HOSTILE, latency=latency)],
        command=["pfa-onnx", HOSTILE, printable(HOSTILE)],
    )
