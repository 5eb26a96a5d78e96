"""Blocks of the operators that onnxruntime's optimisers write."""

import numpy as np

from tests.channels.net import Map, Net
from tests.channels.sequential import HEAD_SIZE, HEADS, INNER, STREAM, _attend, _query_key_value, on_tokens

ORT = {"domain": "com.microsoft"}


def _product(net: Net, x: Map, channels: int, name: str = "") -> Map:
    return Map(net.op("MatMul", x, net.weight(x.channels, channels, fan_in=x.channels), name=name), channels)


def fused_conv(net: Net, x: Map) -> Map:
    """Depthwise with a ReLU6, then one that adds a shortcut."""
    clipped = {"activation": "Clip", "activation_params": [0.0, 6.0], "group": x.channels, "pads": [1] * 4}
    y = net.op("FusedConv", x, net.weight(x.channels, 1, 3, 3, fan_in=9), **clipped, **ORT)
    weight, bias = net.weight(x.channels, x.channels, 1, 1, fan_in=x.channels), net.positive(x.channels)
    return Map(net.op("FusedConv", y, weight, bias, x, activation="Relu", **ORT), x.channels)


def quick_gelu(net: Net, x: Map) -> Map:
    return net.same("QuickGelu", x, **ORT)


@on_tokens
def fused_feed_forward(net: Net, x: Map) -> Map:
    up = net.op("FusedMatMul", x, net.weight(64, x.channels, fan_in=x.channels), transB=1, alpha=0.7, name="up", **ORT)
    down = _product(net, Map(net.op(net.pick("BiasGelu", "FastGelu"), up, net.positive(64), **ORT), 64), x.channels)
    vectors = [net.positive(x.channels) for _ in range(3)]
    return net.same("SkipLayerNormalization", down, x, *vectors, epsilon=0.01, **ORT)


@on_tokens
def fused_scores(net: Net, x: Map) -> Map:
    query, key, value = _query_key_value(net, x)
    tokens_first = net.transpose(query, 2, 0, 1, 3)
    return _attend(net, net.op("FusedMatMul", tokens_first, key, transBatchA=1, transB=1, alpha=0.5, **ORT), value)


@on_tokens
def fused_attention(net: Net, x: Map) -> Map:
    """With values twice as wide as the keys. Its layer is named after the node."""
    weights = net.weight(x.channels, 4 * INNER, fan_in=x.channels), net.positive(4 * INNER)
    mixed = net.op("Attention", x, *weights, num_heads=HEADS, qkv_hidden_sizes=[INNER, INNER, 2 * INNER], **ORT)
    net.nodes[-1].name = mixed
    return net.dense(Map(mixed, 2 * INNER), STREAM)


@on_tokens
def multi_head_attention(net: Net, x: Map) -> Map:
    query, key, value = (_product(net, x, INNER, name) for name in ("query", "", ""))
    angles = np.linspace(0, 9, 1024 * HEAD_SIZE // 2).reshape(1024, -1)
    query, key = (net.op("RotaryEmbedding", h, [0], np.cos(angles), np.sin(angles), **ORT) for h in (query, key))
    mixed = net.op("MultiHeadAttention", query, key, value, net.positive(3 * INNER), num_heads=HEADS, **ORT)
    return net.dense(Map(mixed, INNER), STREAM)
