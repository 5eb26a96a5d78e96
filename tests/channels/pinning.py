"""Blocks in which no rule may fire: removing a channel would change the others."""

import numpy as np
from onnx import helper

from tests.channels.net import Map, Net


def model_output(net: Net, x: Map) -> Map:
    net.outputs[net.op("Neg", x)] = 4
    return x


def added_to_input(net: Net, x: Map) -> Map:
    return net.same("Add", x, net.op("Tile", net.slice("x", 1, 0, 1), [1, x.channels, 1, 1]))


def no_rule(net: Net, x: Map) -> Map:
    return net.same("LRN", x, size=3, alpha=0.5)


def foreign_operator(net: Net, x: Map) -> Map:
    return net.same("Trilu", x, domain="com.microsoft")


def channel_softmax(net: Net, x: Map) -> Map:
    return net.same("Softmax", x, axis=1)


def channel_mean(net: Net, x: Map) -> Map:
    return net.same("Mul", x, net.op("Sigmoid", net.listed("ReduceMax", x, axes=[1])))


def channel_sums(net: Net, x: Map) -> Map:
    return net.same("Tanh", net.same("CumSum", x, 1))


def channel_pool(net: Net, x: Map) -> Map:
    pooled = net.op("AveragePool", net.transpose(x, 0, 2, 1, 3), kernel_shape=[3, 1], pads=[1, 0, 1, 0])
    return Map(net.transpose(pooled, 0, 2, 1, 3), x.channels)


def channel_resize(net: Net, x: Map) -> Map:
    return Map(net.op("Resize", x, "", [1.0, 2.0, 1.0, 1.0]), 2 * x.channels)


def channel_reflection(net: Net, x: Map) -> Map:
    return Map(net.listed("Pad", x, options={"mode": "edge"}, pads=[0, 1, 0, 0] * 2), x.channels + 2)


def pool_indices(net: Net, x: Map) -> Map:
    values, indices = net.ops("MaxPool", x, count=2, kernel_shape=[1, 1])
    return Map(net.op("Add", values, net.op("Sin", net.op("Cast", indices, to=1))), x.channels)


def picked_by_data(net: Net, x: Map) -> Map:
    """The indices are the same in every run, but nothing in the graph says so."""
    zero = net.op("Cast", net.op("Floor", net.op("Sigmoid", net.slice(net.reshape("x", -1), 0, 0, 1))), to=7)
    return net.same("Gather", x, net.op("Add", zero, np.arange(x.channels)), axis=1)


def reinterpreted(net: Net, x: Map) -> Map:
    """A Reshape where a Transpose was meant."""
    mixed = net.reshape(x, 0, net.size(x, 2), net.size(x, 3), x.channels)
    return Map(net.transpose(mixed, 0, 3, 1, 2), x.channels)


def computed_weight(net: Net, x: Map) -> Map:
    scale = net.op("Sigmoid", net.listed("ReduceMean", "x", axes=[0, 1, 2, 3]))
    return Map(net.op("Conv", x, net.op("Mul", scale, net.weight(8, x.channels, 1, 1, fan_in=x.channels))), 8)


def read_by_a_loop(net: Net, x: Map) -> Map:
    count, going, still, item = (net.name(hint) for hint in ("count", "going", "still", "item"))
    nodes = [helper.make_node("Identity", [going], [still]), helper.make_node("Tanh", [x.name], [item])]
    info = helper.make_tensor_value_info
    body = helper.make_graph(
        nodes, "body", [info(count, 7, []), info(going, 9, [])], [info(still, 9, []), info(item, 1, None)]
    )
    return Map(net.op("Gather", net.op("Loop", 2, True, body=body), 1), x.channels)
