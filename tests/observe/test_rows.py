import numpy as np

from pfa_onnx.observe.rows import real_rows
from tests.quality.models import batches_of, clusters, dense


def test_rows_are_drawn_in_proportion_to_their_importance():
    batch = batches_of(dense(), clusters(32)[0])[0]
    rows = real_rows(batch, 1600, 400, [0], np.repeat([3.0, 1.0, 0.0, 0.0], 400))
    assert np.bincount(rows // 400, minlength=4).tolist() == [300, 100, 0, 0]


def test_a_layer_without_rows_gives_none():
    batch = batches_of(dense(), clusters(32)[0])[0]
    assert real_rows(batch, 0, 8, [0], np.zeros(0)).size == 0
