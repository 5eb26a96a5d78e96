from dataclasses import replace

import numpy as np
import onnx
import pytest

from pfa_onnx.graph import load
from pfa_onnx.quality import Invalid, verify
from tests.quality.models import changed, dense, noisy, normal, suppressing_detector
from tests.support import RUNTIME, parse, random_feed, run

CONVS = parse(
    "g (float[N, 3, 8, 8] x) => (float[N, C, 8, 8] y) { a = Conv(x, first) b = Relu(a) y = Conv(b, second) }",
    {"first": (16, 3, 1, 1), "second": (16, 16, 1, 1)},
)


def check(original, pruned) -> None:
    verify(original, pruned, [random_feed(original, size) for size in (2, 3)], RUNTIME)


def test_a_matched_cut_passes():
    check(CONVS, changed(CONVS, first=lambda weight: weight[:13], second=lambda weight: weight[:, :13]))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"first": lambda weight: weight[:13]}, "does not run|checker"),
        ({"second": lambda weight: weight[:13]}, "shape"),
        ({"second": lambda weight: weight * np.inf}, "NaN"),
    ],
)
def test_broken_models_fail(changes, message):
    with pytest.raises(Invalid, match=message):
        check(CONVS, changed(CONVS, **changes))


def test_a_reshape_that_fits_one_batch_size_fails():
    original, fixed = (dense("y = Reshape(z, shape)", shape=np.array([size, 10])) for size in (-1, 2))
    with pytest.raises(Invalid, match="does not run"):
        check(original, fixed)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda proto: proto.metadata_props.add(key="names", value="cat"),
        lambda proto: setattr(proto, "ir_version", 9),
        lambda proto: setattr(proto.opset_import[0], "version", 18),
        lambda proto: setattr(proto.graph.input[0].type.tensor_type.shape.dim[0], "dim_param", "batch"),
    ],
)
def test_the_interface_must_stay(spoil):
    pruned = changed(CONVS)
    spoil(pruned.proto)
    with pytest.raises(Invalid, match="changed"):
        check(CONVS, pruned)


def test_the_originals_own_faults_are_forgiven():
    misdeclared = dense("y = Log(z)", "float[N, 11] y")
    check(misdeclared, changed(misdeclared, w=noisy(0.1)))


def test_a_length_that_depends_on_the_data_may_change():
    original, feed = suppressing_detector(), {"x": normal(2, 6, 8, 8, seed=3)}
    pruned = changed(original, class_b=lambda bias: bias + 1)
    assert run(original, feed)["y"].shape != run(pruned, feed)["y"].shape
    verify(original, pruned, [feed], RUNTIME)


def test_a_model_with_external_data_is_checked_by_path(tmp_path):
    onnx.save(changed(CONVS).proto, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    original = load(tmp_path / "model.onnx")
    check(original, replace(original, path=None))
