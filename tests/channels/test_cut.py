"""Oracle one on every pattern: the cut model equals the original with the removed units' reads zeroed."""

import numpy as np
import pytest

from tests.channels.convolutional import space_to_depth_by_channel
from tests.channels.net import Net
from tests.channels.oracles import Found, assert_cut_equals_zeroing, find, random_units
from tests.patterns import CUTTABLE, NEWEST_OPSET, PINNED, Pattern, build

each_spelling = pytest.mark.parametrize("is_old", [True, False], ids=["oldest-dynamic", "newest-fixed"])


def checked(pattern: Pattern, is_old: bool) -> Found:
    net = Net(int(is_old), pattern.since if is_old else NEWEST_OPSET, dynamic=is_old, uniform=False)
    found = find(build([pattern], net, 16), [net.feed()])
    one_each = {group.key: np.array([group.size // 2]) for group in found.channels.groups}
    for choice in [random_units(found.channels, net.rng), *([] if is_old else [one_each])]:
        assert_cut_equals_zeroing(found, choice, [net.feed(1, 5)] if is_old else [])
    return found


@each_spelling
@pytest.mark.parametrize("pattern", CUTTABLE, ids=lambda pattern: pattern.name)
def test_every_filter_of_the_target_can_be_cut(pattern: Pattern, is_old: bool) -> None:
    found = checked(pattern, is_old)
    assert pattern.target in found.layers
    assert found.channels.whole.get(pattern.target) is None


def test_space_to_depth_follows_its_mode() -> None:
    assert "stem" not in checked(Pattern(space_to_depth_by_channel, 28), is_old=True).channels.whole


@each_spelling
@pytest.mark.parametrize("pattern", PINNED, ids=lambda pattern: pattern.name)
def test_the_target_stays_whole_with_a_reason(pattern: Pattern, is_old: bool) -> None:
    channels = checked(pattern, is_old).channels
    assert not any(pattern.target in group.writes for group in channels.groups)
    assert pattern.pinned in channels.whole[pattern.target]
