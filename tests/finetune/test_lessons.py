"""The images that training sees."""

from itertools import islice

import numpy as np
import pytest

from pfa_onnx.finetune.augment import bearable_shift, shifted
from pfa_onnx.finetune.lessons import endless
from pfa_onnx.samples import read_samples
from tests.support import parse


@pytest.mark.parametrize("channel_axis", [0, 2])
def test_shifts_move_each_image_whole_and_never_flip_it(channel_axis):
    ramps = np.stack([*np.indices((16, 24)), np.full((16, 24), 5)]).astype(np.uint8)
    images = np.moveaxis(np.repeat(ramps[None], 20, axis=0), 1, 1 + channel_axis)

    moved = np.moveaxis(shifted(images, channel_axis, 1 / 8, np.random.default_rng(0)), 1 + channel_axis, 1)

    offsets = (moved.astype(int) - ramps)[..., 2:-2, 2:-2].reshape(20, 3, -1)
    assert (offsets == offsets[..., :1]).all()
    assert np.abs(offsets).max() == 2 and not offsets[:, 2].any()
    assert len(np.unique(offsets[..., 0], axis=0)) > 5


def samples_of(images):
    shape = ", ".join(map(str, ("N", *images.shape[1:])))
    return read_samples(images, parse(f"g (float[{shape}] x) => (float[{shape}] y) {{ y = Relu(x) }}", {}).inputs, {})


def laps(classify, channel_axis=0):
    """For 12 passes over 32 images that brighten to the right: which of them were shown mirrored."""
    images = np.zeros((32, 3, 16, 16), np.float32)
    images[:, 0], images[:, 1] = np.arange(32)[:, None, None], np.arange(16)
    images = np.moveaxis(images, 1, 1 + channel_axis)
    samples = samples_of(images)

    def read(feed):
        each = np.moveaxis(feed["x"], 1 + channel_axis, 1)
        return each[:, 0, 0, 0].astype(int), each[:, 1, 0, 0] > each[:, 1, 0, -1]

    lessons = islice(endless(samples, 32, 0, lambda feed: classify(*read(feed))), 12)
    return [set(numbers[backwards]) for numbers, backwards in (read(lesson.feed) for (lesson,) in lessons)]


@pytest.mark.parametrize("channel_axis", [0, 2])
def test_only_images_that_keep_their_class_are_mirrored(channel_axis):
    first, *later = laps(lambda numbers, backwards: ((numbers % 2) * backwards)[:, None], channel_axis)
    assert not first
    assert set.union(*later) == set(range(0, 32, 2))
    assert not set.intersection(*later)


def test_answers_by_position_are_never_mirrored():
    assert not any(laps(lambda numbers, backwards: np.zeros((5 * len(numbers), 1), int)))


@pytest.mark.parametrize(("pixels_per_class", "expected"), [(64, 1 / 8), (6, 1 / 32), (1, 0)])
def test_shifts_stay_small_enough_for_a_class_that_is_a_position(pixels_per_class, expected):
    random, images = np.random.default_rng(0), np.zeros((200, 1, 64, 64), np.float32)
    images[np.arange(200), 0, 32, random.integers(12, 48, 200)] = 1
    batches = samples_of(images).batches(50)

    def classify(feed):
        return feed["x"].max(axis=2).argmax(axis=2) // pixels_per_class

    assert bearable_shift(batches, 0, classify, random) == expected
