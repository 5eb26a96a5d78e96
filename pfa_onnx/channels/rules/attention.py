"""Products of two activations, as in attention: the axis that is summed over stays whole, and heads can go."""

from collections.abc import Sequence

import numpy as np
from onnx import NodeProto

from pfa_onnx.channels.cut import Cut
from pfa_onnx.channels.flow import Flow, Mark, has_input
from pfa_onnx.channels.labels import Labels, lying_along, stretch, varying
from pfa_onnx.channels.rules.registry import EVERY_INPUT, register
from pfa_onnx.graph import attribute

WHOLE_HEADS = "needs each head whole"


def multiply_activations(flow: Flow, node: NodeProto) -> None:
    ranks = [flow.rank(name) for name in node.input]
    rows, columns = ("m" if ranks[0] > 1 else ""), ("n" if ranks[1] > 1 else "")
    terms = []
    for side, matrix in zip("AB", [f"{rows}k", f"k{columns}"]):  # a FusedMatMul may transpose either operand
        stored = matrix[::-1] if attribute(node, f"trans{side}") else matrix
        terms.append(f"{stored[0]}...{stored[1:]}" if attribute(node, f"transBatch{side}") else f"...{stored}")
    _contract(flow, node, terms, f"...{rows}{columns}")


@register("Einsum", inputs=EVERY_INPUT)
def einsum(flow: Flow, node: NodeProto) -> None:
    terms, arrow, result = attribute(node, "equation").replace(" ", "").partition("->")
    letters = [term.replace("...", "") for term in terms.split(",")]
    if arrow and all(len(set(term)) == len(term) for term in letters):
        _contract(flow, node, terms.split(","), result)
    else:
        for name in node.input:
            flow.pin(node, flow.labels.get(name), "takes a diagonal, or does not name its output's axes")


def _contract(flow: Flow, node: NodeProto, terms: Sequence[str], result: str) -> None:
    """Label an Einstein sum. An operand's axes that the result lacks are summed over."""
    result_axes = _spell(result, flow.rank(node.output[0]))
    labelled: list[np.ndarray] = []
    unlabelled = {}
    for index, (name, term) in enumerate(zip(node.input, terms)):
        own = _spell(term, flow.rank(name))
        summed = [axis for axis, letter in enumerate(own) if letter not in result_axes]
        places = {result_axes.index(letter): axis for axis, letter in enumerate(own) if letter in result_axes}
        labels = flow.tie(node, flow.labels.get(name), summed, "sums over them in a product with no weight matrix")
        if labels is not None:
            lengths = [labels.shape[places[axis]] if axis in places else 1 for axis in range(len(result_axes))]
            labels = labels.transpose([places[axis] for axis in sorted(places)] + summed).reshape(lengths)
            if not labelled or set(varying(labels)) & set(varying(labelled[0])):
                labelled.append(labels)
                continue
            # A union would fuse both operands into one unit. With one value head for all, the query heads can still go.
            flow.pin(node, labels, "multiplies each of them with every head or channel of its other input")
        unlabelled[index] = places
    if not labelled:
        return
    merged = flow.union(labelled)
    flow.give(node, merged)
    for index, places in unlabelled.items():
        flow.line_up(node, index, merged, places)
    if len(labelled) > 1 or any(axis < len(result_axes) - 2 for axis in varying(merged)):
        flow.mark(Mark.HEADS, merged)


def _spell(term: str, rank: int) -> list[str]:
    """One name for each axis. Those under an ellipsis are counted from the right, as they broadcast."""
    head, _, tail = term.partition("...")
    return [*head, *map(str, range(rank - len(head) - len(tail), 0, -1)), *tail]


@register("Attention", inputs=(0, 1, 2))
def attention(flow: Flow, node: NodeProto) -> None:
    _attend(flow, node, ["q_num_heads", "kv_num_heads", "kv_num_heads"], scores_bias=3, past=4)


@register("com.microsoft.MultiHeadAttention", inputs=(0, 1, 2))
def multi_head_attention(flow: Flow, node: NodeProto) -> None:
    heads = _attend(flow, node, ["num_heads"] * 3, scores_bias=5, past=6)
    if heads is not None and has_input(node, 3):  # the biases of queries, keys and values, side by side
        widths = [flow.shape(name)[-1] for name in (node.input[0], node.input[0], node.output[0])]
        flow.line_up(node, 3, np.concatenate([stretch(heads, 0, width) for width in widths]), {0: 0})


def _attend(flow: Flow, node: NodeProto, counts: list[str], scores_bias: int, past: int) -> Labels | None:
    """`counts` names the attribute that has each input's number of heads. Returns the heads, if they can go."""
    heads = [_heads(flow, node, index, attribute(node, count)) for index, count in enumerate(counts)]
    found = [labels for labels in heads if labels is not None]
    has_cache = has_input(node, past) or any(node.output[1:])
    if has_cache or len(found) < len(heads):
        why = "shares its heads with a cache or a further output" if has_cache else "has an input whose heads cannot go"
        for labels in found:
            flow.pin(node, labels, why)
        return None
    merged = flow.union(found)  # consecutive query heads share a key/value head
    flow.mark(Mark.HEADS, merged)
    flow.line_up(node, scores_bias, lying_along(merged, 1, 4))
    _give_heads(flow, node, merged, dict(zip(counts, found)))
    return merged


@register("RotaryEmbedding", "com.microsoft.RotaryEmbedding")
def rotary_embedding(flow: Flow, node: NodeProto) -> None:
    # onnxruntime's may leave the number of heads to follow from its table, which covers half of one.
    count = attribute(node, "num_heads") or flow.shape(node.input[0])[-1] // (2 * flow.shape(node.input[2])[-1])
    if (heads := _heads(flow, node, 0, count)) is not None:
        _give_heads(flow, node, heads, {"num_heads": heads})


def _heads(flow: Flow, node: NodeProto, index: int, count: int) -> Labels | None:
    """A label for each head of an input that is [batch, heads, tokens, size] or [batch, tokens, heads × size]."""
    if not has_input(node, index):
        return None
    if flow.rank(node.input[index]) == 3:
        return flow.tie_runs(node, flow.channels(node, 2, index), count, WHOLE_HEADS)
    return flow.channels(node, 1, index, WHOLE_HEADS)


def _give_heads(flow: Flow, node: NodeProto, heads: Labels, counts: dict[str, Labels]) -> None:
    rank = flow.rank(node.output[0])
    flow.give(node, lying_along(heads, 2 if rank == 3 else 1, rank))

    def fix(cut: Cut) -> None:
        for count, labels in counts.items():
            if attribute(node, count):
                cut.edit.set_attribute(node, count, int(np.sum(cut.stay(labels))))

    flow.on_cut(node.output[0], fix)
