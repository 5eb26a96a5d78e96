"""Layers with a constant weight: they read their input's labels, and write fresh ones."""

from onnx import NodeProto

from pfa_onnx.channels.flow import Flow
from pfa_onnx.channels.labels import lying_along
from pfa_onnx.channels.rules.attention import multiply_activations
from pfa_onnx.channels.rules.registry import EVERY_INPUT, register
from pfa_onnx.graph import Layer


@register("Conv", "ConvTranspose", "ConvInteger", "Gemm", "MatMul", "MatMulInteger", "LSTM", "GRU", inputs=EVERY_INPUT)
@register("com.microsoft.FusedMatMul", inputs=EVERY_INPUT)
def layer_or_product(flow: Flow, node: NodeProto) -> None:
    layer = flow.layer_at(node)
    if layer is None and node.op_type in ("MatMul", "FusedMatMul"):
        multiply_activations(flow, node)
        return
    for index, name in enumerate(node.input):
        if layer is None:
            flow.pin(node, flow.labels.get(name), "has a weight, bias or scale that is not a plain constant")
        elif index != 1 - layer.weight_index:
            flow.pin(node, flow.labels.get(name), "takes them as its recurrent state")
    if layer is not None:
        _read(flow, layer)
        _write(flow, layer)


def _read(flow: Flow, layer: Layer) -> None:
    node, filters = layer.node, flow.writes[layer.name]
    inputs = flow.channels(node, layer.input_axis, 1 - layer.weight_index)
    if inputs is not None:
        flow.inputs[layer.name] = inputs
    if not layer.depthwise:
        for labels in (inputs, filters):
            if labels is not None and layer.groups > 1:
                flow.tie(node, labels.reshape(layer.groups, -1), [0], f"needs its {layer.groups} groups equally wide")
    elif inputs is not None:
        flow.union([inputs, filters])
    else:
        flow.pin(node, filters, f"is depthwise, and the size of its input '{layer.input}' cannot change")


def _write(flow: Flow, layer: Layer) -> None:
    filters = flow.writes[layer.name]
    if layer.output is None:
        flow.pin(layer.node, filters, "keeps them as its recurrent state")
        return
    labels = lying_along(filters, layer.output_axis, flow.rank(layer.name))
    # Its bias, BatchNorm and scales are cut with the layer, so their nodes need no rule.
    start = [node.output[0] for node in layer.nodes].index(layer.name)
    for node in layer.nodes[start:]:
        flow.give(node, labels)
        flow.covered.add(node.output[0])
