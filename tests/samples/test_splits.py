"""The held-out samples: a fair quarter, and no near-duplicate of a sample that the fit sees."""

import numpy as np
import pytest

from pfa_onnx.samples import Input, apart_from, read_samples, split
from tests.quality.models import sentences
from tests.samples.helpers import TOKENS, noise, padded_sentences, pictures, spec


def read(data):
    return read_samples(data, [spec("x", "batch", *data.shape[1:])], {})


def frames(scenes, each, shift):
    """Noisy, shaken frames in random order, and the scene of each."""
    random = np.random.default_rng(0)
    stills, shown = pictures(scenes, 48 + shift), random.permutation(np.arange(scenes * each) % scenes)
    corners = random.integers(shift + 1, size=(len(shown), 2))
    video = np.stack([stills[scene, :, y : y + 48, x : x + 48] for scene, (y, x) in zip(shown, corners)])
    return video + 0.02 * noise(*video.shape), shown


@pytest.mark.parametrize(("count", "held"), [(16, 4), (200, 50), (3000, 256)])
def test_a_seeded_quarter_of_at_most_256_is_held_out(count, held):
    samples = read(noise(count, 20))
    fit, held_out = split(samples, 1)
    assert len(held_out) == held
    assert sorted([*fit.rows, *held_out.rows]) == list(range(count))
    assert held_out.rows.tolist() == split(samples, 1)[1].rows.tolist() != split(samples, 2)[1].rows.tolist()


def test_a_set_sorted_by_class_is_mixed_on_both_sides():
    classes = np.arange(800) // 200
    for side in split(read(noise(4, 32, seed=1)[classes] + 0.5 * noise(800, 32)), 0):
        assert np.bincount(classes[side.rows[:100]], minlength=4).min() > 12


@pytest.mark.parametrize(("scenes", "each", "shift"), [(2, 20, 3), (8, 32, 3), (50, 4, 1), (8, 200, 2)])
def test_frames_of_a_scene_stay_on_one_side(scenes, each, shift):
    video, shown = frames(scenes, each, shift)
    samples = read(video)
    fit, held_out = split(samples, 0)
    assert samples.distinct == scenes
    assert not set(shown[fit.rows]) & set(shown[held_out.rows])
    assert len(fit) >= len(video) / 2 and min(256, len(video) // 4) <= len(held_out) <= 256
    assert bool(samples.warning) == (scenes < 16)


def test_a_large_set_is_searched_in_parts_and_few_repeats_are_missed():
    video, shown = frames(300, 5, 1)
    samples = read(video)
    fit, held_out = split(samples, 0)
    assert 300 <= samples.distinct < 310
    assert np.isin(shown[held_out.rows], shown[fit.rows]).mean() < 0.05


@pytest.mark.parametrize("others", [0, 2])
def test_one_scene_still_leaves_two_sides(others):
    fit, held_out = split(read(np.concatenate([pictures(others + 1)[1:], pictures(1).repeat(64 - others, 0)])), 0)
    assert (len(fit), len(held_out)) == (48, 16)


@pytest.mark.parametrize("features", [4, 500])
def test_repeated_measurements_are_found(features):
    assert read(np.tile(noise(30, features), (4, 1))).distinct == 30


def test_look_alikes_are_not_repeats():
    alike = pictures(1, seed=1) + 0.5 * pictures(300)
    lines = np.pad(pictures(300)[:, :, :16], ((0, 0), (0, 0), (0, 0), (0, 100)), constant_values=-1)
    assert read(alike).distinct > 290
    assert read(lines).distinct > 290


def test_padding_does_not_make_sentences_alike():
    ids, mask = padded_sentences(200, length=256)
    feed = {"input_ids": np.tile(ids, (2, 1)), "attention_mask": np.tile(mask, (2, 1))}
    assert read_samples(feed, TOKENS[:2], {}).distinct == 200


def test_a_sentence_is_the_same_however_far_it_is_padded():
    inputs = [Input(name, np.dtype(np.int64), ("N", "T")) for name in ("input_ids", "attention_mask")]
    feed = sentences(48)
    longer = {name: np.pad(array[:20], ((0, 0), (0, 5))) for name, array in feed.items()}
    rest = apart_from(read_samples(feed, inputs, {}), read_samples(longer, inputs, {}))
    assert rest.rows.tolist() == list(range(20, 48))
