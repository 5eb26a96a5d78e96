import numpy as np
import pytest

from pfa_onnx.errors import BadInput
from pfa_onnx.quality import output_kinds
from tests.quality.models import batches_of, changed, clusters, dense, detector, heads_of, noisy, normal, reference
from tests.support import parse

X, _ = clusters(64)
CLASSES = ", ".join(map(str, range(10)))
TAILS = {
    "softmax": ("y = Softmax(z)", "float[N, 10] y"),
    "two softmaxes": ("p = Softmax(z) y = Softmax(p)", "float[N, 10] y"),
    "log softmax": ("y = LogSoftmax(z)", "float[N, 10] y"),
    "label": ("y = ArgMax<axis=1, keepdims=0>(z)", "int64[N] y"),
    "1x1 map": ("axes = Constant<value_ints=[2, 3]>() logits = Unsqueeze(z, axes)", "float[N, 10, 1, 1] logits"),
    "label and ZipMap": (
        f"p = Softmax(z) label = ArgMax<axis=1>(p) y = ai.onnx.ml.ZipMap<classlabels_int64s=[{CLASSES}]>(p)",
        "int64[N, 1] label, seq(map(int64, float)) y",
    ),
    "softmax spelled out": (
        "e = Exp(z) axes = Constant<value_ints=[1]>() total = ReduceSum(e, axes) y = Div(e, total)",
        "float[N, 10] y",
    ),
}


@pytest.mark.parametrize("tail", TAILS)
def test_what_follows_the_logits_changes_neither_error_nor_drop(tail):
    weight = normal(10, 24) / 4
    drops = []
    for model in (dense("logits = Identity(z)", "float[N, 10] logits", w=weight), dense(*TAILS[tail], w=weight)):
        measured = reference(model, X)
        assert [head.kind for head in measured.heads] == ["classes"]
        drops.append(measured.drop(changed(model, w=noisy(0.3))))
    assert drops[1].points == pytest.approx(drops[0].points, rel=1e-4)
    assert drops[1].error == pytest.approx(drops[0].error, rel=1e-4)


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        (dense(outputs="float[N, 2] y", width=2), "classes or values"),
        (dense("y = Sigmoid(z)", "float[N, 1] y", 1), "classes"),
        (dense(outputs="float[N, 1] y", width=1), "values"),
        (dense("y = Sigmoid(z)", "float[N, 4] y", 4, w=normal(4, 24) / 10), "values"),
        (dense(outputs="float[N, 4] y", width=4, b=np.full(4, 300, np.float32)), "values"),
        (dense("landmarks = Identity(z)", "float[N, 10] landmarks"), "values"),
        (dense(outputs="float[N, 128] y", width=128, w=normal(128, 24, seed=7)), "embedding or values"),
        (dense("y = LpNormalization(z)", "float[N, 100] y", 100), "embedding"),
    ],
)
def test_kinds_are_inferred(model, kind):
    assert " or ".join(head.kind for head in heads_of(model, batches_of(model, X))) == kind


def test_kinds_can_be_overridden():
    model = dense("y = Identity(z) other = Relu(z)", "float[N, 10] y, float[N, 10] other")
    heads = heads_of(model, batches_of(model, X), {"y": "values", "other": "ignore"})
    assert output_kinds(["y", "other"], heads) == {"y": "values", "other": "ignore"}


@pytest.mark.parametrize(
    ("kinds", "message"),
    [({"z": "values"}, "Choose from y"), ({"y": "boxes"}, "Choose from classes"), ({"y": "ignore"}, "No output")],
)
def test_bad_overrides_are_refused(kinds, message):
    with pytest.raises(BadInput, match=message):
        heads_of(dense(), batches_of(dense(), X), kinds)


def test_a_detectors_heads_are_its_last_layers():
    heads = heads_of(detector(), batches_of(detector(), normal(16, 6, 8, 8)))
    assert {head.tensor: head.role for head in heads} == {"box_map": "boxes", "class_map": "sigmoid"}


def test_large_values_do_not_hide_small_ones_in_a_concat():
    model = parse(
        "g (float[N, 24] x) => (float[N, 2] y) { a = MatMul(x, big) b = MatMul(x, small) y = Concat<axis=1>(a, b) }",
        {"big": 1000 * normal(24, 1), "small": normal(24, 1, seed=1)},
    )
    assert reference(model, X).drop(changed(model, small=np.zeros_like)).points > 90
