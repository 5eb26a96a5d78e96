"""Blocks of convolutional networks. Each takes a map of any width and gives one of the same height and width."""

import numpy as np
from onnx import helper

from tests.channels.net import END, Map, Net


def activation(net: Net, x: Map) -> Map:
    return net.same(net.pick("Relu", "Tanh", "Sigmoid", "LeakyRelu", "Elu", "Softplus", "Abs", "Dropout"), x)


def layer(net: Net, x: Map) -> Map:
    return activation(net, net.conv(x, net.pick(8, 12, 16), net.pick(1, 3)))


def silu(net: Net, x: Map) -> Map:
    return net.same("Mul", x, net.same("Sigmoid", x))


def channel_constants(net: Net, x: Map) -> Map:
    x = net.same("BatchNormalization", x, *(net.positive(x.channels) for _ in range(4)))
    x = net.same("PRelu", x, net.positive(x.channels, 1, 1) / 4)
    return net.same("Sub", net.same("Mul", x, net.positive(1, x.channels, 1, 1)), 0.25)


def shared_constant(net: Net, x: Map) -> Map:
    scale = net.constant(net.positive(x.channels, 1, 1))
    return net.same("Mul", activation(net, net.conv(net.same("Mul", x, scale), x.channels)), scale)


def residual(net: Net, x: Map) -> Map:
    return net.same(net.pick("Add", "Sum", "Sub"), x, net.conv(net.pick(x, *net.maps), x.channels))


def padded_shortcut(net: Net, x: Map) -> Map:
    """The CIFAR ResNets widen their stream with zeros."""
    before, after = net.pick((4, 4), (0, 4), (3, 0))
    padded = net.listed("Pad", net.slice(x, 2, 0), pads=[0, before, 0, 0, 0, after, 0, 0])
    return net.same("Add", net.conv(x, x.channels + before + after), padded)


def spatial_padding(net: Net, x: Map) -> Map:
    padded = net.listed("Pad", x, options={"mode": net.pick("reflect", "edge")}, pads=[0, 0, 1, 1] * 2)
    return Map(net.op(net.pick("MaxPool", "AveragePool"), padded, kernel_shape=[3, 3]), x.channels)


def constant_channels(net: Net, x: Map) -> Map:
    """A constant that is joined to pooled channels, and then meets a second writer."""
    pooled = net.listed("ReduceMean", x, axes=[0, 2, 3])
    joined = Map(net.op("Concat", pooled, net.positive(1, 4, 1, 1), axis=1), x.channels + 4)
    return net.same("Add", net.conv(x, joined.channels), joined)


def depthwise(net: Net, x: Map) -> Map:
    return net.conv(x, x.channels, 3, groups=x.channels)


def depthwise_multiplier(net: Net, x: Map) -> Map:
    return net.conv(x, 2 * x.channels, 3, groups=x.channels)


def grouped(net: Net, x: Map) -> Map:
    return net.conv(net.multiple(x, 4), 16, 3, groups=net.pick(2, 4))


def grouped_over_concat(net: Net, x: Map) -> Map:
    """Two writers feed one group each, and must stay equally wide."""
    return net.conv(net.concat(x, net.conv(net.pick(*net.maps), x.channels)), 8, 3, groups=2)


def one_channel(net: Net, x: Map) -> Map:
    """A spatial gate. Its second Conv has one channel in and out, and is not depthwise."""
    return net.same("Mul", x, net.same("Sigmoid", net.conv(net.conv(x, 1), 1, 3)))


def transposed(net: Net, x: Map, groups: int = 1, channels: int = 12) -> Map:
    weight = net.weight(x.channels, channels // groups, 2, 2, fan_in=x.channels // groups)
    larger = net.op("ConvTranspose", x, weight, net.weight(channels, fan_in=16), strides=[2, 2], group=groups)
    return Map(net.op("MaxPool", larger, kernel_shape=[2, 2], strides=[2, 2]), channels)


def transposed_grouped(net: Net, x: Map) -> Map:
    return transposed(net, net.multiple(x, 2), groups=2)


def transposed_depthwise(net: Net, x: Map) -> Map:
    return transposed(net, x, groups=x.channels, channels=x.channels)


def squeeze_excite(net: Net, x: Map) -> Map:
    gate = net.conv(activation(net, net.conv(net.same("GlobalAveragePool", x), 4)), x.channels)
    return net.same("Mul", x, net.same("Sigmoid", gate))


def squeeze_excite_dense(net: Net, x: Map) -> Map:
    """As PyTorch spells it: `b, c, _, _ = x.shape`, `view(b, c, 1, 1)` and `expand_as(x)`."""
    pooled = net.listed("ReduceMean", x, options={"keepdims": 0}, axes=[2, 3])
    gate = net.same("Sigmoid", net.dense(activation(net, net.dense(Map(pooled, x.channels), 4)), x.channels))
    gate = net.reshape(gate, net.size(x, 0), net.size(x, 1), 1, 1)
    return net.same("Mul", x, net.op("Expand", gate, net.op("Shape", x)))


def dense_concats(net: Net, x: Map) -> Map:
    for _ in range(3):
        x = net.concat(x, net.conv(activation(net, channel_constants(net, x)), 4))
    return x


def concat_twice(net: Net, x: Map) -> Map:
    return net.concat(x, net.pick(*net.maps), x)


def concat_with_input(net: Net, x: Map) -> Map:
    return net.concat(Map("x", 3), x)


def two_readers(net: Net, x: Map) -> Map:
    return net.same("Add", net.conv(x, 8), net.conv(x, 8, 3))


def halves(net: Net, x: Map) -> tuple[Map, Map]:
    x = net.multiple(x, 2)
    half = x.channels // 2
    style = net.pick("sizes", "equal", "slices", *(["chunk"] if net.opset >= 10 else []))
    if style == "sizes":
        parts = net.listed("Split", x, 2, {"axis": 1}, split=[half, half])
    elif style == "equal":
        parts = net.ops("Split", x, count=2, axis=1, **({"num_outputs": 2} if net.opset >= 18 else {}))
    elif style == "slices":
        parts = [net.slice(x, 1, 0, -half), net.slice(x, 1, half)]
    else:
        middle = net.op("Div", net.op("Add", net.size(x, 1), [1]), [2])
        parts = [net.op("Slice", x, [0], middle, [1]), net.op("Slice", x, middle, net.op("Mul", middle, [2]), [1])]
    return Map(parts[0], half), Map(parts[1], half)


def split_then_concat(net: Net, x: Map) -> Map:
    """YOLOv8's C2f."""
    kept, worked = halves(net, x)
    return net.concat(kept, worked, net.same("Add", worked, net.conv(silu(net, net.conv(worked, 4)), worked.channels)))


def halves_rejoined(net: Net, x: Map) -> Map:
    """Both halves have the same writer and reader, yet neither may be emptied."""
    first, second = halves(net, x)
    return net.concat(net.same("Tanh", second), first)


def gated_halves(net: Net, x: Map) -> Map:
    value, gate = halves(net, x)
    return net.same("Mul", net.same("Tanh", value), net.same("Sigmoid", gate))


def interleaved_gate(net: Net, x: Map) -> Map:
    x = net.multiple(x, 2)
    even, odd = (Map(net.op("Slice", x, [start], [END], [1], [2]), x.channels // 2) for start in (0, 1))
    return net.same("Mul", even, net.same("Sigmoid", odd))


def flipped(net: Net, x: Map) -> Map:
    return net.same("Slice", x, [-1], [-END], [1], [-1])


def shuffle(net: Net, x: Map) -> Map:
    x = net.multiple(x, 2)
    sizes = [net.size(x, 2), net.size(x, 3)]
    apart = net.reshape(x, 0, 2, net.pick(x.channels // 2, -1, net.op("Div", net.size(x, 1), [2])), *sizes)
    return Map(net.reshape(net.transpose(apart, 0, 2, 1, 3, 4), 0, net.pick(x.channels, -1), *sizes), x.channels)


def shuffle_through_batch(net: Net, x: Map) -> Map:
    """FastestDet's: pairs of channels are folded into the batch, and Gather takes them apart."""
    x = net.multiple(x, 2)
    half, height, width = x.channels // 2, net.size(x, 2), net.size(x, 3)
    pairs = net.reshape(x, net.op("Mul", net.size(x, 0), [half]), 2, -1)
    stacked = net.reshape(net.transpose(pairs, 1, 0, 2), 2, -1, half, height, width)
    return net.concat(*(Map(net.op("Gather", stacked, index), half) for index in (0, 1)))


def gather_shuffle(net: Net, x: Map) -> Map:
    return net.same("Gather", x, net.rng.permutation(x.channels) - net.pick(0, x.channels), axis=1)


def tiled(net: Net, x: Map) -> Map:
    return Map(net.op("Tile", x, [1, 2, 1, 1]), 2 * x.channels)


def pixel_shuffle(net: Net, x: Map) -> Map:
    x = net.multiple(x, 4)
    mode = {"mode": net.pick("CRD", "DCR")} if net.opset >= 11 else {}
    return net.conv(Map(net.op("DepthToSpace", x, blocksize=2, **mode), x.channels // 4), 8, 3, strides=[2, 2])


def pixel_shuffle_spelled(net: Net, x: Map) -> Map:
    x = net.multiple(x, 4)
    sizes = [net.size(x, 2), net.size(x, 3)]
    blocks = net.transpose(net.reshape(x, -1, x.channels // 4, 2, 2, *sizes), 0, 1, 4, 2, 5, 3)
    larger = net.reshape(blocks, -1, x.channels // 4, *(net.op("Mul", size, [2]) for size in sizes))
    return net.conv(Map(larger, x.channels // 4), 8, 3, strides=[2, 2])


def space_to_depth(net: Net, x: Map, **mode: str) -> Map:
    doubled = net.op("Resize" if net.opset >= 10 else "Upsample", x, *_roi(net), [1.0, 1.0, 2.0, 2.0])
    return Map(net.op("SpaceToDepth", doubled, blocksize=2, **mode), 4 * x.channels)


def space_to_depth_by_channel(net: Net, x: Map) -> Map:
    return space_to_depth(net, x, mode="CRD")


def resize_to_sizes(net: Net, x: Map) -> Map:
    small = net.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    sizes = net.op("Concat", net.slice(net.op("Shape", small), 0, 0, 2), net.slice(net.op("Shape", x), 0, 2), axis=0)
    return Map(net.op("Resize", small, *_roi(net), np.zeros(0) if net.opset < 13 else "", sizes), x.channels)


def _roi(net: Net) -> list:
    return [] if net.opset < 11 else [np.zeros(0) if net.opset < 13 else ""]


def grid_sample(net: Net, x: Map) -> Map:
    return net.same("GridSample", x, net.transpose(net.same("Tanh", net.conv(x, 2)), 0, 2, 3, 1))


def flatten(net: Net, x: Map, perm: tuple[int, ...] = (0, 1, 2, 3)) -> Map:
    """A spatial Flatten before a Gemm, whose result is added to a map."""
    corner = net.transpose(net.slice(net.slice(x, 2, 0, 2), 3, 0, 2), *perm)
    rows = net.pick(lambda: net.op("Flatten", corner), lambda: net.reshape(corner, -1, 4 * x.channels))()
    scores = net.op("Gemm", rows, net.weight(8, 4 * x.channels, fan_in=4 * x.channels), np.zeros(8), transB=1)
    return net.same("Add", net.conv(Map("x", 3), 8), net.listed("Unsqueeze", scores, axes=[2, 3]))


def flatten_channels_last(net: Net, x: Map) -> Map:
    return flatten(net, x, (0, 2, 3, 1))


def channels_last(net: Net, x: Map) -> Map:
    """As from TensorFlow: everything but the Convs works on [batch, height, width, channels]."""
    last = net.op("Add", net.transpose(x, 0, 2, 3, 1), net.positive(x.channels))
    pooled = net.listed("Squeeze", net.listed("ReduceMax", last, axes=[1, 2]), axes=[1, 2])
    gate = net.reshape(net.same("Sigmoid", net.dense(Map(pooled, x.channels), x.channels)), -1, 1, 1, x.channels)
    joined = net.op("Concat", net.op("Mul", last, gate), last, axis=3)
    return Map(net.transpose(joined, 0, 3, 1, 2), 2 * x.channels)


def instance_norm(net: Net, x: Map) -> Map:
    return net.same("InstanceNormalization", x, net.positive(x.channels), net.positive(x.channels), epsilon=0.01)


def group_norm(net: Net, x: Map) -> Map:
    x = net.multiple(x, 4)
    scale, bias = net.positive(x.channels), net.positive(x.channels)
    return net.same("GroupNormalization", x, scale, bias, num_groups=x.channels // 4, epsilon=0.01)


def group_norm_spelled(net: Net, x: Map) -> Map:
    x = net.multiple(x, 4)
    groups = instance_norm(net, Map(net.reshape(x, 0, x.channels // 4, -1), x.channels // 4))
    return net.same(
        "Mul", Map(net.op("Reshape", groups, net.op("Shape", x)), x.channels), net.positive(x.channels, 1, 1)
    )


def scaled_by_width(net: Net, x: Map) -> Map:
    """A 1/√d that is computed from the very size that is cut."""
    return net.same("Div", x, net.op("Sqrt", net.op("Cast", net.size(x, 1), to=1)))


def zeros_like(net: Net, x: Map) -> Map:
    return net.same("Max", x, net.op("ConstantOfShape", net.op("Shape", x)))


def spatial_softmax(net: Net, x: Map) -> Map:
    return net.same("Add", x, net.same("Softmax", x, axis=2))


def in_function(net: Net, x: Map) -> Map:
    body = [helper.make_node("Conv", ["x", "w"], ["h"]), helper.make_node("Tanh", ["h"], ["y"])]
    name, opsets = net.name("Block"), [helper.make_opsetid("", net.opset)]
    net.functions.append(helper.make_function("local", name, ["x", "w"], ["y"], body, opsets))
    return Map(net.op(name, x, net.weight(8, x.channels, 1, 1, fan_in=x.channels), domain="local"), 8)


def in_branch(net: Net, x: Map) -> Map:
    """The layer `inner` can be cut. The channels that cross the If's border cannot."""
    x, branches = net.conv(x, 4), {}
    for branch in ("then_branch", "else_branch"):
        start = len(net.nodes)
        result = net.conv(activation(net, net.conv(x, 64, 3, name="inner")), 8)
        branches[branch] = helper.make_graph(
            net.nodes[start:], branch, [], [helper.make_tensor_value_info(result.name, 1, None)]
        )
        del net.nodes[start:]
    return Map(net.op("If", net.op("Greater", net.size(x, 0), [0]), **branches), 8)


def quantize_dequantize(net: Net, x: Map) -> Map:
    """Activations with a scale for each channel, and a weight with one for each filter."""
    net.quantized = True
    grid = [net.constant(net.positive(x.channels) / 32), net.constant(np.zeros(x.channels, np.int8))]
    rounded = net.op("DequantizeLinear", net.op("QuantizeLinear", x, *grid), *grid)
    scales = net.positive(8) / 100 / np.sqrt(x.channels)
    weight = net.op("DequantizeLinear", _levels(net, 8, x.channels, 1, 1), scales, np.zeros(8, np.int8), axis=0)
    return Map(net.op("Conv", rounded, weight), 8)


def integer_operators(net: Net, x: Map) -> Map:
    """What onnxruntime's dynamic quantiser writes."""
    net.quantized = True
    levels, scale, zero = net.ops("DynamicQuantizeLinear", net.transpose(x, 0, 2, 3, 1), count=3)
    product = net.op("MatMulInteger", levels, _levels(net, x.channels, 8), zero, np.zeros(8, np.int8))
    scales = net.op("Mul", scale, net.positive(8) / 100 / np.sqrt(x.channels))
    return Map(net.transpose(net.op("Mul", net.op("Cast", product, to=1), scales), 0, 3, 1, 2), 8)


def _levels(net: Net, *shape: int) -> np.ndarray:
    return net.rng.integers(-63, 64, shape).astype(np.int8)
