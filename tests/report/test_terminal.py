from dataclasses import replace

import pytest

from pfa_onnx.recipe import Costs
from pfa_onnx.report import summary, wording
from tests.report.examples import REASONS, example, hostile


def first_line(report):
    return summary(report).splitlines()[0]


def flowing(report):
    return " ".join(summary(report).split())


def test_the_first_line_is_the_outcome():
    report = example()
    assert all(part in first_line(report) for part in ("net.onnx", "50%", "25%", "1.50x faster", "0.75 points lost"))
    assert "0.50 points gained" in first_line(replace(report, drop=replace(report.drop, points=-0.5)))


@pytest.mark.parametrize(
    ("low", "ratio", "high", "shown"),
    [
        (1.648, 1.652, 1.655, "1.65x faster"),
        (1.62, 1.66, 1.68, "1.7x faster"),
        (1.39, 1.65, 2.89, "1.3x to 2.9x faster"),
        (0.665, 0.667, 0.668, "1.50x slower"),
        (0.49, 0.6, 0.7, "1.4x to 2.1x slower"),
        (0.85, 1.1, 1.25, "0.8x to 1.3x as fast"),
        (0.98, 1.01, 1.04, "same speed"),
    ],
)
def test_the_speed_up_has_only_the_digits_that_hold(low, ratio, high, shown):
    latency = replace(example().latency, before_ms=ratio, after_ms=1, speedup_low=low, speedup_high=high)
    assert f": {shown}," in first_line(replace(example(), latency=latency))


def test_a_warning_and_a_no_op_are_on_the_first_line():
    assert first_line(example(warning="try --preprocess unit")).startswith("WARNING: Try --preprocess unit. Pruned")
    both = first_line(example(unchanged="all are pinned.\nTry --macs 0.8", warning="odd range"))
    assert both == "Nothing was cut. All are pinned. Try --macs 0.8. WARNING: Odd range."


def test_synthetic_samples_claim_no_accuracy():
    report = example(drop=replace(example().drop, synthetic=True))
    assert "real accuracy not measured" in first_line(report)
    assert "points" not in first_line(report)
    assert "Drop Not measured" in flowing(report)
    assert "points" not in flowing(report)


def test_an_estimate_says_that_it_is_one():
    drop = replace(example().drop, worst="class 7 of logits", augmented=300)
    assert "an estimated" in first_line(example(drop=drop))
    assert "estimated" not in first_line(example(drop=replace(drop, estimated=False)))
    assert "Most was lost on class 7 of logits" in flowing(example(drop=drop))
    assert "256 held-out samples and 300 blended" in flowing(example(drop=drop))


def test_each_layer_shows_its_width_count_and_move():
    report = example(57)
    rows = {line.split()[0]: line for line in summary(report).splitlines() if line.startswith("/block")}
    for layer in report.layers:
        assert rows[layer.name].split()[2:5] == [str(layer.width), str(layer.pfa_count), str(layer.kept)]
        assert (f"rank {layer.rank}" in rows[layer.name]) == (layer.rank is not None)


def test_figures_say_what_they_were_measured_on():
    report = example(target="tensorrt-int8", padded_macs=(9_000_000, 6_000_000), notes=["Classes are now 7, 1."])
    expected = ["256 held-out", "at most 1.25", "93.00", report.latency.runtime, "1x3x32x32", report.samples]
    expected += ["logits: classes", "10% of the bytes", "Padded MACs 9.00 M 6.00 M 66.7% kept", "tensorrt-int8"]
    expected += [*report.notes, *REASONS]
    assert [part for part in expected if part not in flowing(report)] == []


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        (
            lambda i: f"the model's Add '{'a' * (i % 9)}' pins {i} of them",
            "299 like it: the model's Add ... pins 0-299",
        ),
        (lambda i: f"the Add 'sum' pins {8 + i % 3} of 16", "299 like it: the Add 'sum' pins 8-10 of 16"),
        (lambda i: f"Op{'a' * (i % 10)} has no rule", "120 more layers"),
    ],
)
def test_a_deep_model_stays_short(reason, expected):
    report = example(300)
    report = replace(report, layers=[replace(each, reason=reason(index)) for index, each in enumerate(report.layers)])
    lines = summary(report).splitlines()
    assert len(lines) < 60
    assert max(map(len, lines)) <= 120
    assert lines[-2] == lines[0]
    best = max(report.layers, key=lambda layer: layer.macs_before - layer.macs_after)
    assert any(line.startswith(best.name) for line in lines)
    assert expected in flowing(report)


def test_no_control_character_reaches_the_terminal():
    text = summary(hostile())
    assert text.replace("\n", "").isprintable()
    assert r"\x1b[2J" in text
    assert summary(example()).isascii()


def test_a_model_with_nothing_in_it():
    nothing = Costs(0, 0, 0)
    text = summary(example(0, before=nothing, after=nothing, fixed=nothing, output=None))
    assert "No model was written" in text


def test_rounding_hides_no_change():
    assert [wording.share(part, 10**6) for part in (0, 1, 999_999, 10**6)] == ["0%", "under 0.1%", "over 99.9%", "100%"]
    assert [wording.amount(count) for count in (999, 1000, 99_960, 999_999)] == ["999", "1.00 k", "100 k", "1.00 M"]
