"""Lists of detections, in the forms that exporters write and in any order."""

import numpy as np
import pytest

from pfa_onnx.errors import BadInput
from tests.quality.models import batches_of, changed, dense, heads_of, noisy, normal, reference
from tests.support import parse

X = normal(24, 30, 8)
SORTED = """
    place = MatMul(x, place_w)  centre = Sigmoid(place)  low = Sub(centre, half)  high = Add(centre, half)
    corners = Concat<axis=2>(low, high)
    class_logits = MatMul(x, class_w)  chances = Sigmoid(class_logits)
    best = ReduceMax<axes=[2], keepdims=0>(chances)  kinds = ArgMax<axis=2, keepdims=0>(chances)
    top, order = TopK<axis=1>(best, k)  rows = Squeeze(order, zero)
    top_corners = Gather<axis=1>(corners, rows)  top_kinds = Gather<axis=1>(kinds, rows)
    column = Unsqueeze(top, two)  whole = Cast<to=1>(top_kinds)  kind_column = Unsqueeze(whole, two)
"""
FORMS = {
    "three outputs": (
        "boxes = Squeeze(top_corners, zero) scores = Squeeze(top, zero) labels = Squeeze(top_kinds, zero)",
        "float[K, 4] boxes, int64[K] labels, float[K] scores",
    ),
    "rows of six": ("y = Concat<axis=2>(top_corners, column, kind_column)", "float[1, 10, 6] y"),
    "the label and score first": ("y = Concat<axis=2>(kind_column, column, top_corners)", "float[1, 10, 6] y"),
    "queries": (
        "size = Sub(high, low) all = Concat<axis=2>(centre, size) "
        "pred_boxes = Gather<axis=1>(all, rows) logits = Gather<axis=1>(class_logits, rows)",
        "float[1, 10, 3] logits, float[1, 10, 4] pred_boxes",
    ),
}


@pytest.fixture(params=FORMS)
def model(request):
    tail, outputs = FORMS[request.param]
    weights = {"place_w": normal(8, 2) / 2, "class_w": normal(8, 3, seed=1) / 2, "half": np.float32(0.05)}
    numbers = {"k": np.array([10]), "zero": np.array([0]), "two": np.array([2])}
    return parse(f"g (float[1, 30, 8] x) => ({outputs}) {{ {SORTED} {tail} }}", weights | numbers)


def test_a_change_of_order_costs_next_to_nothing(model):
    measured = reference(model, X)
    assert {head.kind for head in measured.heads} == {"detections"}
    assert measured.drop(model).points == 0
    assert measured.drop(changed(model, class_w=noisy(0.005))).points < 1


def test_moved_boxes_and_swapped_classes_are_lost(model):
    measured = reference(model, X)
    assert 60 < measured.drop(changed(model, place_w=np.negative)).points <= 100
    assert 40 < measured.drop(changed(model, class_w=lambda weight: np.roll(weight, 1, axis=1))).points <= 100
    assert measured.drop(changed(model, place_w=lambda weight: weight * np.nan)).points == np.inf


def test_detections_are_refused_where_there_are_none():
    with pytest.raises(BadInput, match="y=detections cannot be obeyed"):
        heads_of(dense(), batches_of(dense(), normal(32, 24)), {"y": "detections"})
