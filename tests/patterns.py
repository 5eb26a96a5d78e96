"""Every pattern that the channel rules are held to, and a way to plant twin units in any model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pfa_onnx.channels import Group
from pfa_onnx.graph import Edit, Model, read_weights, write_weights
from tests.channels import convolutional as cnn
from tests.channels import optimized, pinning, sequential
from tests.channels.net import Map, Net
from tests.channels.oracles import Found

NEWEST_OPSET = 27  # onnxruntime has no QuantizeLinear for 28


@dataclass(frozen=True, repr=False)
class Pattern:
    block: Callable[[Net, Map], Map]
    since: int = 7  # the first opset that can spell it
    target: str = "stem"  # the layer that it is about; the stem feeds the block
    pinned: str = ""  # words from the reason why the target must stay whole

    @property
    def name(self) -> str:
        return self.block.__name__

    def __repr__(self) -> str:
        return self.name


CUTTABLE = [
    Pattern(cnn.activation),
    Pattern(cnn.layer),
    Pattern(cnn.silu),
    Pattern(cnn.channel_constants),
    Pattern(cnn.shared_constant),
    Pattern(cnn.residual),
    Pattern(cnn.padded_shortcut),
    Pattern(cnn.spatial_padding),
    Pattern(cnn.constant_channels),
    Pattern(cnn.depthwise),
    Pattern(cnn.depthwise_multiplier),
    Pattern(cnn.grouped),
    Pattern(cnn.grouped_over_concat),
    Pattern(cnn.one_channel),
    Pattern(cnn.transposed),
    Pattern(cnn.transposed_grouped),
    Pattern(cnn.transposed_depthwise),
    Pattern(cnn.squeeze_excite),
    Pattern(cnn.squeeze_excite_dense, 8),
    Pattern(cnn.dense_concats),
    Pattern(cnn.concat_twice),
    Pattern(cnn.concat_with_input),
    Pattern(cnn.two_readers),
    Pattern(cnn.split_then_concat),
    Pattern(cnn.halves_rejoined),
    Pattern(cnn.gated_halves),
    Pattern(cnn.interleaved_gate, 10),
    Pattern(cnn.flipped, 10),
    Pattern(cnn.shuffle),
    Pattern(cnn.shuffle_through_batch),
    Pattern(cnn.gather_shuffle, 11),
    Pattern(cnn.tiled),
    Pattern(cnn.pixel_shuffle),
    Pattern(cnn.pixel_shuffle_spelled),
    Pattern(cnn.space_to_depth, 9),
    Pattern(cnn.resize_to_sizes, 11),
    Pattern(cnn.grid_sample, 16),
    Pattern(cnn.flatten),
    Pattern(cnn.flatten_channels_last),
    Pattern(cnn.channels_last),
    Pattern(cnn.instance_norm),
    Pattern(cnn.group_norm, 21),
    Pattern(cnn.group_norm_spelled),
    Pattern(cnn.scaled_by_width),
    Pattern(cnn.zeros_like, 9),
    Pattern(cnn.spatial_softmax),
    Pattern(cnn.in_function, 11),
    Pattern(cnn.in_branch, 11, "inner"),
    Pattern(cnn.quantize_dequantize, 13),
    Pattern(cnn.integer_operators, 11),
    Pattern(sequential.feed_forward, 9, "up"),
    Pattern(sequential.gated_feed_forward, 7, "up"),
    Pattern(sequential.class_token, 8),
    Pattern(sequential.weight_on_the_left),
    Pattern(sequential.lstm),
    Pattern(sequential.gru),
    Pattern(sequential.attention, 7, "query"),
    Pattern(sequential.position_bias, 11, "query"),
    Pattern(sequential.shared_position_bias, 11, "query"),
    Pattern(sequential.window_bias, 7, "query"),
    Pattern(sequential.expanded_mask, 9, "query"),
    Pattern(sequential.fused_qkv, 7, "query"),
    Pattern(sequential.split_qkv, 7, "query"),
    Pattern(sequential.heads_in_the_batch, 8, "query"),
    Pattern(sequential.grouped_query_rotary, 8, "query"),
    Pattern(sequential.multi_query, 7, "query"),
    Pattern(sequential.single_head, 7, "value"),
    Pattern(sequential.einsum_attention, 12, "query"),
    Pattern(sequential.attention_operator, 23, "query"),
    Pattern(sequential.attention_operator_flat, 23, "query"),
    Pattern(sequential.key_value_cache, 9, "up"),
    Pattern(optimized.fused_conv),
    Pattern(optimized.quick_gelu, 13),
    Pattern(optimized.fused_feed_forward, 7, "up"),
    Pattern(optimized.fused_scores, 7, "query"),
    Pattern(optimized.fused_attention, 7, "attention/product"),
    Pattern(optimized.multi_head_attention, 7, "query"),
]
PINNED = [
    Pattern(pinning.model_output, pinned="Neg 'neg' puts them in the model's output"),
    Pattern(pinning.added_to_input, pinned="Add 'add' combines them with the tensor 'tile'"),
    Pattern(pinning.no_rule, pinned="LRN 'lrn' is an operator for which there is no rule"),
    Pattern(pinning.foreign_operator, 13, pinned="Trilu 'trilu' is an operator of com.microsoft"),
    Pattern(pinning.channel_softmax, pinned="Softmax 'softmax' normalises"),
    Pattern(pinning.channel_mean, pinned="ReduceMax 'reducemax' reduces"),
    Pattern(pinning.channel_sums, 11, pinned="CumSum 'cumsum' sums"),
    Pattern(pinning.channel_pool, pinned="AveragePool 'averagepool' pools"),
    Pattern(pinning.channel_resize, 13, pinned="Resize 'resize' interpolates"),
    Pattern(pinning.channel_reflection, pinned="Pad 'pad' pads them with copies"),
    Pattern(pinning.pool_indices, 8, pinned="MaxPool 'maxpool' also returns indices"),
    Pattern(pinning.picked_by_data, pinned="Gather 'gather' picks among them"),
    Pattern(pinning.reinterpreted, pinned="them"),
    Pattern(pinning.computed_weight, pinned="Conv 'conv' has a weight"),
    Pattern(pinning.read_by_a_loop, 11, pinned="Loop 'loop'"),
    Pattern(sequential.normalised_stream, pinned="across them"),
    Pattern(sequential.key_value_cache, 9, "query", pinned="the model's input 'past'"),
]


def build(patterns: Sequence[Pattern], net: Net, width: int) -> Model:
    """A Conv called "stem" with `width` filters, then each block in turn, then a Conv that writes the output."""
    x = net.same("Relu", net.conv(Map("x", 3), width, 3, name="stem"))
    for pattern in patterns:
        net.maps.append(x)
        x = pattern.block(net, x)
        if x.channels > 8 * width:
            x = net.conv(x, width)
    net.outputs[net.conv(x, 4, name="y").name] = 4
    return net.finish()


def originals(group: Group) -> np.ndarray:
    """For each unit, the one that it becomes a twin of. The first half stay themselves."""
    return np.arange(group.size) % -(-group.size // 2)


def plant_twins(found: Found, groups: Sequence[Group]) -> Model:
    """Copy filters so that half the units of these groups repeat the others. The net must be `uniform`."""
    edit = Edit(found.graph)
    for name, layer in found.layers.items():
        sources = np.arange(layer.out_channels)
        for group in groups:
            if name in group.writes:
                sources[group.writes[name]] = group.writes[name][originals(group)]
        if (sources != np.arange(layer.out_channels)).any():
            weights = read_weights(found.graph, layer)
            write_weights(edit, layer, replace(weights, weight=weights.weight[sources], bias=weights.bias[sources]))
    return edit.finish()
