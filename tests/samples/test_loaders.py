"""A torch DataLoader gives the samples of its data set, however they are collated."""

import ml_dtypes
import numpy as np
import pytest

from pfa_onnx.errors import BadInput
from pfa_onnx.samples import read_samples
from tests.samples.helpers import IMAGE, TOKENS, fed, noise, spec

torch = pytest.importorskip("torch")
DataLoader, TensorDataset = torch.utils.data.DataLoader, torch.utils.data.TensorDataset

X = noise(25, 3, 8, 10)
Y = np.arange(25) % 5
IDS = np.random.default_rng(0).integers(2, 99, (25, 6))


@pytest.mark.parametrize("size", [None, 1, 3, 8])
@pytest.mark.parametrize("wrap", [lambda loader: loader, lambda loader: (batch for batch in loader)])
def test_targets_shaped_like_the_input_are_not_samples(size, wrap):
    triplets = TensorDataset(*(torch.tensor(X + offset) for offset in range(3)))
    data = DataLoader(triplets, size) if size else triplets
    np.testing.assert_array_equal(fed(read_samples(wrap(data), IMAGE, {})), X)


def test_a_loader_that_makes_no_batches():
    loader = DataLoader(TensorDataset(*(torch.tensor(X + offset) for offset in range(3))), batch_size=None)
    np.testing.assert_array_equal(fed(read_samples(loader, IMAGE, {})), X)
    with pytest.raises(BadInput, match="a batch, or an input and its targets"):
        read_samples((item for item in loader), IMAGE, {})


@pytest.mark.parametrize("size", [2, 3])
def test_a_small_listed_batch_is_all_samples(size):
    np.testing.assert_array_equal(fed(read_samples(DataLoader(torch.tensor(X), size, collate_fn=list), IMAGE, {})), X)


def listed(samples):
    return {key: [torch.tensor(sample[key]) for sample in samples] for key in samples[0]}


TOKEN_DICTS = [{"input_ids": ids, "attention_mask": [1] * 6, "label": y} for ids, y in zip(IDS.tolist(), Y.tolist())]
TOKEN_LOADERS = {
    "dicts": lambda size: DataLoader(TOKEN_DICTS, size),
    "dicts, passed on": lambda size: (batch for batch in DataLoader(TOKEN_DICTS, size)),
    "tuples": lambda size: DataLoader([tuple(sample.values()) for sample in TOKEN_DICTS], size),
    "inputs grouped": lambda size: DataLoader([((ids, np.ones(6, int)), y) for ids, y in zip(IDS, Y)], size),
    "its own collation": lambda size: DataLoader(TOKEN_DICTS, size, collate_fn=listed),
}


@pytest.mark.parametrize("size", [1, 4, 6, 8])  # 6 makes a batch square
@pytest.mark.parametrize("name", TOKEN_LOADERS)
def test_lists_of_tokens_keep_their_order(name, size):
    samples = read_samples(TOKEN_LOADERS[name](size), TOKENS[:2], {}, labels="labels")
    np.testing.assert_array_equal(fed(samples, "input_ids"), IDS)
    np.testing.assert_array_equal(samples.labels, Y)


@pytest.mark.parametrize(
    "rows", [IDS.tolist(), list(zip(IDS.tolist(), Y.tolist())), list(zip(IDS.tolist(), (IDS + 1).tolist()))]
)
def test_a_data_set_of_plain_lists(rows):
    np.testing.assert_array_equal(fed(read_samples(DataLoader(rows, 6), TOKENS[:1], {}), "input_ids"), IDS)


@pytest.mark.parametrize("collate", [list, lambda pairs: tuple(zip(*((x, {"boxes": []}) for x in pairs)))])
def test_batches_that_list_their_images(collate):
    loader = DataLoader(torch.tensor(X), 23, collate_fn=collate)
    np.testing.assert_array_equal(fed(read_samples(loader, IMAGE, {})), X)


@pytest.mark.parametrize("wrap", [lambda loader: loader, lambda loader: [batch.numpy() for batch in loader]])
def test_a_short_last_batch_for_a_tabular_model_with_a_fixed_batch(wrap):
    rows = noise(83, 6)
    samples = read_samples(wrap(DataLoader(torch.tensor(rows), 4)), [spec("x", 4, 6)], {})
    np.testing.assert_array_equal(fed(samples, "x"), rows)


SCRIPT = """
import torch

class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 20

    def __getitem__(self, index):
        return torch.full((2,), index)

def load_data():
    yield from torch.utils.data.DataLoader(Rows(), 8, num_workers=1)
"""


def test_a_scripts_own_data_set_in_a_worker(tmp_path):
    (tmp_path / "my-loader.py").write_text(SCRIPT)
    samples = read_samples(tmp_path / "my-loader.py", [spec("x", "batch", 2)], {})
    assert fed(samples, "x").tolist() == [[index] * 2 for index in range(20)]


def test_bfloat16():
    halves, rounded = torch.tensor(X).bfloat16(), X.astype(ml_dtypes.bfloat16)
    for data in (halves, DataLoader(halves, 4), rounded, list(rounded)):
        np.testing.assert_array_equal(fed(read_samples(data, IMAGE, {})), rounded.astype(np.float32))
