"""Changes to the graph around a layer, made after the cut: two thin layers for one, or none at all."""

from itertools import chain

import numpy as np
from onnx import NodeProto, helper

from pfa_onnx.graph.edit import Edit
from pfa_onnx.graph.layers.layer import Layer, Weights
from pfa_onnx.graph.layers.layout import along, to_stored
from pfa_onnx.graph.layers.write import write_weights
from pfa_onnx.graph.nodes import attribute

GEMM_BIAS_OPTIONAL_SINCE = 11


def write_factors(
    edit: Edit, layer: Layer, weights: Weights, kept_inputs: np.ndarray | None, kept_outputs: np.ndarray | None
) -> None:
    """Put the first of `weights.factors` before the layer, which becomes the second. The factors are uncut."""
    assert weights.factors is not None and layer.factorizable
    first, second = weights.factors
    first = first if kept_inputs is None else first[..., kept_inputs]
    outputs = slice(None) if kept_outputs is None else kept_outputs
    node, data_index = edit.node(layer.node), 1 - layer.weight_index
    result = edit.fresh(f"{layer.name}_principal")
    principal = helper.make_node(node.op_type, node.input[:2], [result], name=result, domain=node.domain or None)
    if node.op_type == "Conv":
        in_second = [size > 1 for size in second.shape[1:-1]]
        _set_attributes(principal, _geometry(layer, [not here for here in in_second]))
        for name, value in _geometry(layer, in_second).items():
            edit.set_attribute(layer.node, name, value)
    elif node.op_type == "FusedMatMul":
        _set_attributes(principal, {"transB": attribute(node, "transB", 0)})
    elif node.op_type == "Gemm":
        _set_attributes(principal, {name: attribute(node, name, 0) for name in ("transA", "transB")})
        if attribute(node, "transA", 0):
            edit.set_attribute(layer.node, "transA", 0)
        if edit.graph.opset < GEMM_BIAS_OPTIONAL_SINCE:
            zeros = np.zeros(len(first), edit.graph.tensors[layer.input].dtype)
            principal.input.append(edit.constant(f"{layer.name}_principal_bias", zeros, near=layer.node))
    edit.insert_before(layer.node, [principal])
    node.input[data_index] = result
    write_weights(edit, layer, Weights(second[outputs], weights.bias[outputs]))
    edit.set_operand(principal, layer.weight_index, to_stored(node, layer.weight_index, first))


def _geometry(layer: Layer, axes: list[bool]) -> dict[str, object]:
    """The attributes of a Conv that moves like `layer` along the chosen axes, and is pointwise along the others."""
    slides = list(zip(layer.slides, axes))
    geometry: dict[str, object] = {
        "kernel_shape": [slide.kernel if here else 1 for slide, here in slides],
        "strides": [slide.stride if here else 1 for slide, here in slides],
        "dilations": [slide.dilation if here else 1 for slide, here in slides],
    }
    if layer.slides[0].auto_pad != "NOTSET":
        return {**geometry, "auto_pad": layer.slides[0].auto_pad}
    return {**geometry, "pads": [slide.pads[end] if here else 0 for end in (0, 1) for slide, here in slides]}


def _set_attributes(node: NodeProto, attributes: dict[str, object]) -> None:
    node.attribute.extend(helper.make_attribute(name, value) for name, value in attributes.items())


def remove_branch(edit: Edit, layer: Layer, bias: np.ndarray | None) -> None:
    """Add only `bias`, or nothing, to the layer's `skip`. Whatever served the layer alone is dropped with it."""
    assert layer.output is not None and layer.skip is not None
    add = edit.graph.consumers[layer.output][0]
    branch = list(add.input).index(layer.output)
    if bias is None:
        edit.bypass(add, 1 - branch)
        _rewire(edit, add.output[0], edit.node(add).input[0])
        return
    traced = edit.graph.tensors[layer.output]
    shaped = along(bias, layer.output_axis, len(traced.shape)).astype(traced.dtype)
    edit.node(add).input[branch] = edit.constant(f"{layer.name}_mean", shaped, near=add)
    edit.node(add).op_type = "Add"  # Sum does not broadcast before opset 8


def _rewire(edit: Edit, old: str, new: str) -> None:
    """Make every node read `new` for `old`. What makes `old` stays only for a subgraph or an output of the model."""
    readers = [edit.node(node) for node in edit.graph.consumers[old] if old in node.input]
    for node in [*readers, *chain.from_iterable(edit.slots.values())]:
        if old in node.input:
            node.input[:] = [new if name == old else name for name in node.input]
