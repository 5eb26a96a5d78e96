"""Oracle two on every pattern: planted twin units are removed, and the outputs stay as they were."""

import pytest

from tests.channels.net import Net
from tests.channels.oracles import assert_twins_are_removed, find
from tests.patterns import CUTTABLE, Pattern, build, plant_twins


@pytest.mark.parametrize("pattern", CUTTABLE, ids=lambda pattern: pattern.name)
def test_the_target_loses_its_twins(pattern: Pattern) -> None:
    net = Net(0, max(pattern.since, 17), dynamic=False, uniform=True)
    found = find(build([pattern], net, 16), [net.feed()])
    planted = plant_twins(found, [group for group in found.channels.groups if pattern.target in group.writes])
    report = assert_twins_are_removed(planted, [net.feed() for _ in range(64)], net.feed())
    target = next(layer for layer in report.layers if layer.name == pattern.target)
    assert target.kept < target.width
