"""What a cut of heads does to a relative position bias, beyond what the oracles check."""

import numpy as np
import pytest

from pfa_onnx.graph import charges
from tests.channels import sequential
from tests.channels.net import Net
from tests.channels.oracles import cut, find
from tests.patterns import Pattern, build


@pytest.mark.parametrize("block", [sequential.position_bias, sequential.window_bias])
def test_the_table_loses_its_heads(block):
    net = Net(0, 17, dynamic=False, uniform=False)
    found = find(build([Pattern(block)], net, 16), [net.feed()])
    (heads,) = (group for group in found.channels.groups if group.heads)
    smaller = cut(found, {heads.key: np.array([1, 4, 6])})
    stored = [tensor for tensor in smaller.proto.graph.initializer if tensor.data_type == 1]
    assert [tensor.dims for tensor in stored if tensor.dims[:1] == [sequential.BUCKETS]] == [[sequential.BUCKETS, 3]]
    counted = sum(charge.params for charge in charges(find(smaller, [net.feed()]).graph, 2))
    assert counted == pytest.approx(sum(np.prod(tensor.dims) for tensor in stored), abs=1)  # a scalar factor


def test_layers_that_share_a_bias_choose_their_own_heads():
    net = Net(0, 17, dynamic=True, uniform=False)
    found = find(build([Pattern(sequential.shared_position_bias)], net, 16), [net.feed()])
    assert [group.size for group in found.channels.groups if group.heads] == [sequential.HEADS] * 2
