"""Blocks of transformers and recurrent networks. They take the positions of a map as their tokens."""

from collections.abc import Callable
from functools import wraps

import numpy as np

from tests.channels.net import WIDTH, Map, Net

HEADS, HEAD_SIZE = 8, 4
INNER = HEADS * HEAD_SIZE
STREAM = 16
BUCKETS = 7


def on_tokens(block: Callable[..., Map]) -> Callable[..., Map]:
    @wraps(block)
    def on_map(net: Net, x: Map, **options) -> Map:
        y = block(net, Map(net.transpose(net.reshape(x, 0, x.channels, -1), 0, 2, 1), x.channels), **options)
        return Map(net.reshape(net.transpose(y, 0, 2, 1), 0, y.channels, net.size(x, 2), net.size(x, 3)), y.channels)

    return on_map


def layer_norm(net: Net, x: Map) -> Map:
    if net.opset >= 17 and net.pick(True, False):
        return net.same("LayerNormalization", x, net.positive(x.channels), net.positive(x.channels), epsilon=0.01)
    last = 3 if x.name.startswith("heads") else 2
    centred = net.same("Sub", x, net.listed("ReduceMean", x, axes=[last]))
    variance = net.listed("ReduceMean", net.op("Mul", centred, centred), axes=[last])
    normalised = net.same("Div", centred, net.op("Sqrt", net.op("Add", variance, 0.01)))
    return net.same("Mul", normalised, net.positive(x.channels))


normalised_stream = on_tokens(layer_norm)


def gelu(net: Net, x: Map) -> Map:
    if net.opset >= 20:
        return net.same("Gelu", x)
    return net.same("Mul", net.same("Mul", x, net.op("Add", net.op("Erf", net.op("Div", x, 2**0.5)), 1.0)), 0.5)


@on_tokens
def feed_forward(net: Net, x: Map) -> Map:
    return net.same("Add", x, net.dense(gelu(net, net.dense(layer_norm(net, x), 64, "up")), x.channels))


@on_tokens
def gated_feed_forward(net: Net, x: Map) -> Map:
    gate = net.dense(x, 64, "up")
    return net.dense(net.same("Mul", net.same("Mul", gate, net.same("Sigmoid", gate)), net.dense(x, 64)), STREAM)


@on_tokens
def class_token(net: Net, x: Map) -> Map:
    token = net.op("Expand", net.positive(1, 1, x.channels), net.sizes(net.size(x, 0), 1, 1))
    joined = net.op("Concat", token, x, axis=1)
    return net.same("Add", Map(net.slice(joined, 1, 1), x.channels), net.slice(joined, 1, 0, 1))


@on_tokens
def weight_on_the_left(net: Net, x: Map) -> Map:
    product = net.op("MatMul", net.weight(8, x.channels, fan_in=x.channels), net.transpose(x, 0, 2, 1))
    return Map(net.transpose(product, 0, 2, 1), 8)


def _recurrent(net: Net, x: Map, operator: str, gates: int) -> Map:
    weights = net.weight(2, 4 * gates, x.channels, fan_in=x.channels), net.weight(2, 4 * gates, 4, fan_in=16)
    states = net.op(operator, net.transpose(x, 1, 0, 2), *weights, hidden_size=4, direction="bidirectional")
    return Map(net.reshape(net.transpose(states, 2, 0, 1, 3), 0, 0, 8), 8)


@on_tokens
def lstm(net: Net, x: Map) -> Map:
    return _recurrent(net, x, "LSTM", 4)


@on_tokens
def gru(net: Net, x: Map) -> Map:
    return _recurrent(net, x, "GRU", 3)


def _heads(net: Net, x: Map, count: int = HEADS, name: str = "") -> str:
    """Project `x` to [batch, heads, tokens, head size]."""
    leading = net.pick([0, 0], [net.size(x, 0), net.size(x, 1)])
    apart = net.reshape(
        net.dense(x, count * HEAD_SIZE, name), *leading, *net.pick([count, -1], [-1, HEAD_SIZE], [count, HEAD_SIZE])
    )
    return net.op("Transpose", apart, perm=[0, 2, 1, 3], name="heads")


def _scores(net: Net, query: str, key: str) -> str:
    return net.op("Div", net.op("MatMul", query, net.transpose(key, 0, 1, 3, 2)), HEAD_SIZE**0.5)


def _attend(net: Net, scores: str, value: str) -> Map:
    return _merge(net, net.op("MatMul", net.op("Softmax", scores, axis=3), value))


def _merge(net: Net, heads: str) -> Map:
    return net.dense(Map(net.reshape(net.transpose(heads, 0, 2, 1, 3), 0, 0, net.pick(INNER, -1)), INNER), STREAM)


def _query_key_value(net: Net, x: Map, shared: int = HEADS) -> list[str]:
    return [_heads(net, x, name="query"), _heads(net, x, shared), _heads(net, x, shared)]


def _token_values(net: Net) -> str:
    """[batch, 1, 1, tokens], from the model's input: what masks and rotary tables are made from here."""
    return net.reshape(net.slice("x", 1, 0, 1), 0, 1, 1, -1)


@on_tokens
def attention(net: Net, x: Map) -> Map:
    query, key, value = _query_key_value(net, x)
    biased = net.op("Mul", net.op("Add", _scores(net, query, key), _token_values(net)), net.positive(HEADS, 1, 1))
    return _attend(net, biased, value)


def _relative_bias(net: Net, x: Map) -> str:
    """[1, heads, tokens, tokens], looked up by the distance between two tokens."""
    places = net.op("Range", 0, net.op("Gather", net.op("Shape", x), 1), 1)
    distances = net.op("Mod", net.op("Sub", net.reshape(places, -1, 1), places), BUCKETS)
    bias = net.op("Gather", net.positive(BUCKETS, HEADS), distances)
    return net.listed("Unsqueeze", net.transpose(bias, 2, 0, 1), axes=[0])


def _biased_attention(net: Net, x: Map, bias: str) -> Map:
    query, key, value = _query_key_value(net, x)
    return _attend(net, net.op("Add", _scores(net, query, key), bias), value)


@on_tokens
def position_bias(net: Net, x: Map) -> Map:
    return _biased_attention(net, x, _relative_bias(net, x))


@on_tokens
def shared_position_bias(net: Net, x: Map) -> Map:
    """T5's: one bias, with the mask added, serves every layer."""
    bias = net.op("Add", _relative_bias(net, x), _token_values(net))
    return _biased_attention(net, _biased_attention(net, x, bias), bias)


@on_tokens
def window_bias(net: Net, x: Map) -> Map:
    """Swin's: windows of fixed size, so the lookup is a constant."""
    distances = np.subtract.outer(np.arange(WIDTH), np.arange(WIDTH)).ravel() + WIDTH - 1
    bias = net.reshape(net.op("Gather", net.positive(BUCKETS, HEADS), distances), WIDTH, WIDTH, HEADS)
    bias = net.op("Mul", 2.0, net.op("Sigmoid", net.transpose(bias, 2, 0, 1)))
    y = _biased_attention(net, Map(net.reshape(x, -1, WIDTH, x.channels), x.channels), bias)
    return Map(net.reshape(y, net.size(x, 0), -1, STREAM), STREAM)


@on_tokens
def expanded_mask(net: Net, x: Map) -> Map:
    """DistilBERT's `mask.expand_as(scores)`."""
    query, key, value = _query_key_value(net, x)
    scores = _scores(net, query, key)
    mask = net.op("Expand", net.op("Less", _token_values(net), -1.0), net.op("Shape", scores))
    return _attend(net, net.op("Where", mask, -1e4, scores), value)


@on_tokens
def fused_qkv(net: Net, x: Map) -> Map:
    fused = net.transpose(net.reshape(net.dense(x, 3 * INNER, "query"), 0, 0, 3, HEADS, HEAD_SIZE), 2, 0, 3, 1, 4)
    if net.pick(True, False):
        query, key, value = (net.op("Gather", fused, index) for index in range(3))
    else:
        query, key, value = (
            net.listed("Squeeze", part, axes=[0]) for part in net.listed("Split", fused, 3, split=[1] * 3)
        )
    return _attend(net, _scores(net, query, key), value)


@on_tokens
def split_qkv(net: Net, x: Map) -> Map:
    """GPT-2's, with the scale computed from the head size."""
    parts = net.listed("Split", net.dense(x, 3 * INNER, "query"), 3, {"axis": 2}, split=[INNER] * 3)
    size = net.op("Div", net.size(parts[0], 2), [HEADS])
    query, key, value = (net.transpose(net.reshape(part, 0, 0, HEADS, size), 0, 2, 1, 3) for part in parts)
    return _attend(net, net.op("Div", _scores(net, query, key), net.op("Cast", size, to=1)), value)


@on_tokens
def heads_in_the_batch(net: Net, x: Map) -> Map:
    """torch.nn.MultiheadAttention's [batch × heads, tokens, head size], and its mask."""
    batch, tokens = net.size(x, 0), net.size(x, 1)
    stacked, first = net.op("Mul", batch, [HEADS]), Map(net.transpose(x, 1, 0, 2), x.channels)
    query, key, value = (
        net.transpose(net.reshape(net.dense(first, INNER, name), tokens, stacked, HEAD_SIZE), 1, 0, 2)
        for name in ("query", "", "")
    )
    mask = net.reshape(net.op("Expand", _token_values(net), [1, HEADS, 1, 1]), stacked, 1, tokens)
    scores = net.op("Add", mask, net.op("MatMul", query, net.transpose(key, 0, 2, 1)))
    mixed = net.transpose(net.op("MatMul", net.op("Softmax", scores, axis=2), value), 1, 0, 2)
    rows = net.dense(Map(net.reshape(mixed, net.op("Mul", tokens, batch), INNER), INNER), STREAM)
    return Map(net.transpose(net.reshape(rows, tokens, batch, STREAM), 1, 0, 2), STREAM)


def _rotate(net: Net, heads: str) -> str:
    angles = net.op("Mul", net.transpose(_token_values(net), 0, 1, 3, 2), np.linspace(0.1, 1, HEAD_SIZE))
    half = HEAD_SIZE // 2
    turned = net.op("Concat", net.op("Neg", net.slice(heads, 3, half)), net.slice(heads, 3, 0, half), axis=3)
    return net.op("Add", net.op("Mul", heads, net.op("Cos", angles)), net.op("Mul", turned, net.op("Sin", angles)))


def _repeat(net: Net, heads: str) -> str:
    batch, count, tokens, size = (net.size(heads, axis) for axis in range(4))
    repeated = net.op("Expand", net.listed("Unsqueeze", heads, axes=[2]), net.sizes(batch, count, 2, tokens, size))
    return net.reshape(repeated, batch, net.op("Mul", count, [2]), tokens, size)


@on_tokens
def grouped_query_rotary(net: Net, x: Map) -> Map:
    query, key, value = _query_key_value(net, x, HEADS // 2)
    query, key = (_rotate(net, layer_norm(net, Map(heads, HEAD_SIZE)).name) for heads in (query, key))
    return _attend(net, _scores(net, query, _repeat(net, key)), _repeat(net, value))


@on_tokens
def multi_query(net: Net, x: Map) -> Map:
    """One key and value head, broadcast to every query head."""
    query, key, value = _query_key_value(net, x, 1)
    return _attend(net, _scores(net, query, key), value)


@on_tokens
def single_head(net: Net, x: Map) -> Map:
    """The query and key stay whole, and the value's channels can go."""
    scores = net.op("MatMul", net.dense(x, 4), net.transpose(net.dense(x, 4), 0, 2, 1))
    return net.dense(Map(net.op("MatMul", net.op("Softmax", scores, axis=2), net.dense(x, 64, "value")), 64), STREAM)


@on_tokens
def einsum_attention(net: Net, x: Map) -> Map:
    query, key, value = _query_key_value(net, x)
    weights = net.op("Softmax", net.op("Einsum", query, key, equation="...qd,...kd->...qk"), axis=3)
    mixed = net.op("Einsum", value, weights, equation="bhkd,bhqk->bqhd")
    return net.dense(Map(net.reshape(mixed, 0, 0, INNER), INNER), STREAM)


@on_tokens
def attention_operator(net: Net, x: Map) -> Map:
    query, key, value = _query_key_value(net, x, HEADS // 2)
    angles = net.op("Mul", net.reshape(_token_values(net), 0, -1, 1), np.linspace(0.1, 1, HEAD_SIZE // 2))
    query, key = (net.op("RotaryEmbedding", h, net.op("Cos", angles), net.op("Sin", angles)) for h in (query, key))
    square = net.op("Mul", _token_values(net), net.transpose(_token_values(net), 0, 1, 3, 2))
    return _merge(net, net.op("Attention", query, key, value, net.op("Mul", square, net.positive(HEADS, 1, 1))))


@on_tokens
def attention_operator_flat(net: Net, x: Map) -> Map:
    inputs = net.dense(x, INNER, "query"), net.dense(x, INNER // 2), net.dense(x, INNER)
    mixed = net.op("Attention", *inputs, q_num_heads=HEADS, kv_num_heads=HEADS // 2, is_causal=1)
    return net.dense(Map(mixed, 2 * INNER), STREAM)


@on_tokens
def key_value_cache(net: Net, x: Map) -> Map:
    """The heads stay, and the feed-forward layer after them is still cut."""
    query, *new = _query_key_value(net, x)
    caches = [net.name("past") for _ in new]
    net.inputs |= {name: [net.inputs["x"][0], HEADS, 3, HEAD_SIZE] for name in caches}
    key, value = (net.op("Concat", cache, heads, axis=2) for cache, heads in zip(caches, new))
    return net.dense(gelu(net, net.dense(_attend(net, _scores(net, query, key), value), 256, "up")), STREAM)
