"""Meeting a budget whose real cost is not what the plan expects."""

import math

import pytest

from pfa_onnx.plan import meet

CURVES = {
    "as planned": lambda width: width,
    "flat": lambda width: 50 + width / 2,
    "steep": lambda width: 100 * (width / 100) ** 4,
    "a cliff": lambda width: 100 - (100 - width) / 5 if width > 60 else width * 0.85,
    "steps": lambda width: 100 * (math.ceil(width / 12.5) / 8) ** 2,
}


@pytest.mark.parametrize("budget", [60, 66, 80])
@pytest.mark.parametrize("curve", CURVES.values(), ids=CURVES)
def test_a_cut_that_went_too_far_is_taken_back(curve, budget):
    measured = []

    def plan(aim):
        width = min(100, max(1, math.floor(aim)))
        return {"width": width}, width

    def real(sizes):
        measured.append(sizes["width"])
        return curve(sizes["width"])

    sizes, cost = meet(plan, real, budget, slack=0.06, attempts=9)
    widest = max(width for width in range(1, 101) if curve(width) <= budget)
    assert cost == curve(sizes["width"]) <= budget
    assert cost >= 0.94 * budget or sizes["width"] >= widest - 1
    assert len(measured) == len(set(measured))
