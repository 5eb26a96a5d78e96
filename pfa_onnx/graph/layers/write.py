"""Put new weights into a layer as the file spells it, and cut its constants."""

import numpy as np

from pfa_onnx.graph.edit import Edit
from pfa_onnx.graph.layers.layer import Layer, Operand, Weights
from pfa_onnx.graph.layers.layout import BIAS_INDEX, along, to_stored, weight_axes
from pfa_onnx.graph.layers.read import gain_and_bias, recurrent_bias
from pfa_onnx.graph.layers.tail import constants_of, fold, gain_operands
from pfa_onnx.graph.macs import RECURRENT
from pfa_onnx.graph.nodes import attribute, operand
from pfa_onnx.graph.quantization import Grid

FAINTEST_GAIN = 1e-4  # of the layer's largest; dividing new weights by less could overflow half precision


def write_weights(edit: Edit, layer: Layer, weights: Weights) -> None:
    """Make the layer compute `weights`. It keeps its nodes and its number format; without `has_bias`, its bias too."""
    _restore_faint_gains(edit, layer)
    gain, _ = gain_and_bias(edit.graph, layer, edit.node(layer.node), edit.value)
    weight = weights.weight
    if np.any(gain != 1):
        weight = weight / along(np.where(gain == 0, 1, gain).astype(np.float32), 0, weight.ndim)
    stored = to_stored(layer.node, layer.weight_index, weight)
    if layer.weight_scale is None:
        edit.set_operand(layer.node, layer.weight_index, stored)
    else:
        _write_integers(edit, layer, layer.weight_scale, stored)
    if layer.bias_operand is not None:
        _write_bias(edit, layer, layer.bias_operand, weights.bias)


def _restore_faint_gains(edit: Edit, layer: Layer) -> None:
    """A channel that training scaled to nothing could not take new weights, so it gets an ordinary scale back."""
    for slot in gain_operands(edit.graph, layer.tail):
        scale = edit.value(*slot)
        largest = float(np.abs(scale).max())
        faint = np.abs(scale) <= FAINTEST_GAIN * largest
        if faint.any():
            edit.set_operand(*slot, np.where(faint, largest or 1, scale))


def _write_bias(edit: Edit, layer: Layer, slot: Operand, bias: np.ndarray) -> None:
    node, index = slot
    old = edit.value(node, index) if operand(edit.node(node), index) else None
    _, current = gain_and_bias(edit.graph, layer, edit.node(layer.node), edit.value)
    if np.all(current.astype(np.float32) == bias):
        return
    if node.op_type in RECURRENT:
        edit.set_operand(*slot, recurrent_bias(node, bias, old))
        return
    later = layer.tail if node is layer.node else layer.tail[layer.tail.index(node) + 1 :]
    sign = -1 if node.op_type == "Sub" and index == 1 else 1
    change = (bias - current) / (fold(edit.graph, later, edit.value)[0] * sign * attribute(node, "beta", 1.0))
    edit.set_operand(*slot, change if old is None else old + change.reshape(old.shape))


def _write_integers(edit: Edit, layer: Layer, scale_operand: Operand, stored: np.ndarray) -> None:
    """Quantise an integer operator's weight again, with a new scale and zero point where it needs them."""
    node = layer.node
    levels, scale = edit.value(node, 1), edit.value(*scale_operand)
    zero = edit.value(node, 3) if operand(node, 3) else np.zeros((), levels.dtype)
    old = Grid(scale.ravel(), np.broadcast_to(zero.ravel(), scale.size), weight_axes(node, 1)[0], block=0)
    new = old.fitted(stored, levels)
    edit.set_operand(node, 1, new.quantize(stored))
    edit.set_operand(*scale_operand, new.scale.reshape(scale.shape))
    if not np.array_equal(new.zero, old.zero):
        edit.set_operand(node, 3, new.zero.reshape(() if scale.size == 1 else -1))


def cut_layer(edit: Edit, layer: Layer, kept_inputs: np.ndarray | None, kept_outputs: np.ndarray | None) -> None:
    """Keep only these channels (None: all) in every constant of the layer. Groups that remain must be alike."""
    node = layer.node
    output_axis, input_axis = weight_axes(node, layer.weight_index)
    sides = [(output_axis, kept_outputs, layer.out_channels), (input_axis, kept_inputs, layer.in_channels)]
    for axis, kept, channels in sides:
        if kept is None or np.array_equal(kept, np.arange(channels)):
            continue
        if layer.groups > 1:
            group, within = np.divmod(kept, channels // layer.groups)
            edit.set_attribute(node, "group", len(np.unique(group)))
            kept = np.unique(within) if axis == 1 else kept  # the weight's second axis spans one group
        if layer.groups == 1 or len(kept) < edit.graph.tensors[node.input[layer.weight_index]].shape[axis]:
            edit.take(node, layer.weight_index, axis, kept)
    if kept_outputs is not None:
        for slot in _channel_operands(edit, layer):
            shape = edit.value(*slot).shape
            if layer.out_channels in shape:
                edit.take(*slot, shape.index(layer.out_channels), kept_outputs)


def _channel_operands(edit: Edit, layer: Layer) -> list[Operand]:
    """The constants beside the weight that may hold a value for each output channel."""
    operands = [(node, index) for node in layer.tail for index in constants_of(edit.graph, node)]
    if layer.weight_scale is not None:
        operands += [layer.weight_scale, (layer.node, 3)]
    elif layer.node.op_type in BIAS_INDEX:
        operands.append((layer.node, BIAS_INDEX[layer.node.op_type]))
    return [(node, index) for node, index in operands if operand(edit.node(node), index)]
