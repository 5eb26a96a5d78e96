"""Narrowing a classifier to some of its classes."""

import numpy as np
import onnx
import pytest
from scipy.special import softmax

from pfa_onnx.classes import keep_classes, of_classes
from pfa_onnx.errors import BadInput
from pfa_onnx.graph import Model, find_layers
from pfa_onnx.quality import find_heads
from pfa_onnx.samples import read_samples
from tests.support import RUNTIME, parse, random_feed, run, traced

WEIGHTS = {
    "conv": (6, 3, 1, 1),
    "rows": (6, 12),
    "columns": (12, 6),
    "half": (12, 3),
    "bias": (6,),
    "target": np.array([-1, 6]),
    "six": np.array([6]),
    "last": np.array(5),
}
ENDINGS = {
    "gemm": "logits = Gemm<transB=1>(f, rows, bias)",
    "matmul and add": "m = MatMul(f, columns) logits = Add(m, bias)",
    "conv and pool": "c = Conv(x, conv, bias) r = Relu(c) p = GlobalAveragePool(r) logits = Flatten(p)",
    "literal reshape": "c = Conv(x, conv) p = GlobalAveragePool(c) logits = Reshape(p, target)",
    "computed reshape": "c = Conv(x, conv) p = GlobalAveragePool(c) n = Shape<end=1>(p) s = Concat<axis=0>(n, six)"
    " logits = Reshape(p, s)",
}


def classifier(ending=ENDINGS["gemm"], outputs="float[N, 6] logits"):
    model = parse(f"g (float[N, 3, 2, 2] x) => ({outputs}) {{ f = Flatten(x) {ending} }}", WEIGHTS)
    return Model(onnx.shape_inference.infer_shapes(model.proto))


def narrowed(model, classes, kinds=None):
    graph = traced(model)
    layers = find_layers(graph)
    return keep_classes(graph, layers, find_heads(graph, layers, graph.probing_feeds, RUNTIME, kinds or {}), classes)


@pytest.mark.parametrize("ending", ENDINGS.values(), ids=ENDINGS)
@pytest.mark.parametrize("classes", [[4, 1], [5, 4, 3, 2, 1, 0], [3]])
def test_the_output_holds_those_classes_in_that_order(ending, classes):
    model = classifier(ending)
    before, feed = model.proto.SerializeToString(), random_feed(model, 6)

    result = narrowed(model, classes)

    np.testing.assert_allclose(run(result, feed)["logits"], run(model, feed)["logits"][:, classes], atol=1e-5)
    onnx.checker.check_model(result.proto, full_check=True)
    batch, width = result.proto.graph.output[0].type.tensor_type.shape.dim
    assert (batch.dim_param, width.dim_value) == ("N", len(classes))
    assert model.proto.SerializeToString() == before


def test_probabilities_and_labels_are_among_the_kept_classes():
    ending = f"{ENDINGS['gemm']} p = Softmax(logits) label = ArgMax<axis=1, keepdims=0>(p)"
    model = classifier(ending, "float[N, 6] p, int64[N] label")
    feed = random_feed(model, 9)
    logits = run(classifier(), feed)["logits"][:, [5, 0, 2]]

    result = run(narrowed(model, [5, 0, 2]), feed)

    np.testing.assert_allclose(result["p"], softmax(logits, axis=1), atol=1e-5)
    np.testing.assert_array_equal(result["label"], logits.argmax(1))
    with pytest.raises(BadInput, match="at least two"):
        narrowed(model, [5])


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        ([1, 6], "names 6.*0 to 5"),
        ([-1, 2], "names -1"),
        (["cat"], "'cat'"),
        ([True, False], "names True"),
        ([1, 2, 1], "1 more than once"),
        ([], "two"),
    ],
)
def test_bad_classes_are_refused(classes, message):
    with pytest.raises(BadInput, match=message):
        narrowed(classifier(), classes)


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("m = MatMul(f, half) logits = Concat<axis=1>(m, m)", "not the filters of one layer"),
        ("m = MatMul(f, columns) logits = LpNormalization(m)", "depend on the other classes"),
        ("m = MatMul(f, columns) logits = PRelu(m, bias)", "needs all its classes"),
    ],
)
def test_a_model_whose_classes_cannot_be_cut_is_refused(ending, message):
    with pytest.raises(BadInput, match=message):
        narrowed(classifier(ending), [0, 1], {"logits": "classes"})


def test_a_model_without_classes_is_refused():
    with pytest.raises(BadInput, match="needs a classifier"):
        narrowed(classifier(), [0, 1], {"logits": "values"})


def test_labelled_samples_are_chosen_and_renumbered():
    model = classifier()
    images, labels = random_feed(model, 60)["x"], np.arange(60) % 6
    samples = read_samples(images, model.inputs, {}, labels=labels)

    (batch,) = of_classes(samples, [4, 1]).batches(60)

    chosen = np.isin(labels, [4, 1])
    np.testing.assert_array_equal(batch.feed()["x"], images[chosen])
    np.testing.assert_array_equal(np.array([4, 1])[batch.labels], labels[chosen])
    with pytest.raises(BadInput, match="Fewer than 16"):
        of_classes(samples[:40], [4, 1])
    with pytest.raises(BadInput, match="one class"):
        of_classes(samples, [4])
