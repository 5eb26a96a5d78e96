"""The table of rules, and what happens to a node that no rule covers."""

from collections.abc import Callable, Container
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto

from pfa_onnx.channels.flow import Flow, has_input
from pfa_onnx.graph import attribute, operator_of, unknown_part

Function = Callable[[Flow, NodeProto], None]
EVERY_INPUT = range(2**31)


@dataclass(frozen=True)
class Rule:
    function: Function
    inputs: Container[int]


RULES: dict[str, Rule] = {}


def register(*operators: str, inputs: Container[int] = (0,)) -> Callable[[Function], Function]:
    """Make a function the rule of `operators`. It runs when one of `inputs` has labels; others' are pinned.

    What the rule understands of each operator is declared in `graph/signatures.py`.
    """

    def add(function: Function) -> Function:
        RULES.update(dict.fromkeys(operators, Rule(function, inputs)))
        return function

    return add


def apply_rule(flow: Flow, node: NodeProto) -> None:
    graph = flow.graph
    reads = graph.reads(node)
    if node.op_type == "Shape" or all(name in flow.from_shapes or graph.is_constant(name) for name in reads):
        flow.from_shapes.update(node.output)
    layer = flow.layer_at(node)
    if node.output[0] in flow.covered or (layer is None and not any(name in flow.labels for name in reads)):
        return
    if layer is not None:
        flow.writes[layer.name] = flow.fresh(layer.out_channels)

    if why := _obstacle(flow, node):
        for name in reads:
            flow.pin(node, flow.labels.get(name), why)
        if layer is not None:
            flow.pin(node, flow.writes[layer.name], why)
        return
    rule = RULES[operator_of(node)]
    labelled = [index for index, name in enumerate(node.input) if name in flow.labels]
    for index in labelled:
        if index not in rule.inputs:
            flow.pin(node, flow.labels[node.input[index]], f"takes them as its input {index}, which cannot be cut")
    if layer is not None or any(index in rule.inputs for index in labelled):
        rule.function(flow, node)


def _obstacle(flow: Flow, node: NodeProto) -> str | None:
    if operator_of(node) not in RULES:
        return f"is an operator {f'of {node.domain}, ' if node.domain else ''}for which there is no rule"
    if part := unknown_part(node):
        return f"has {part}, which its rule does not understand"
    for name in filter(None, [*node.input, *node.output]):
        traced = flow.graph.tensors.get(name)
        if traced is None:
            return f"works on '{name}', which is not a tensor"
        if len(traced.shape) != len(traced.other):
            return f"works on '{name}', whose rank depends on the input"
        if name in node.output and node.op_type != "Shape" and 0 in (*traced.shape, *traced.other):
            return f"made an empty '{name}' of the samples, so they cannot be followed"
    return None


def listed_in_both_runs(flow: Flow, node: NodeProto, name: str, index: int) -> np.ndarray | None:
    """[2, n] integers that older opsets give as an attribute and newer ones as an input; None if data decides them."""
    if not has_input(node, index):
        return np.array([attribute(node, name)] * 2)
    operand = node.input[index]
    if flow.graph.is_constant(operand):
        return np.stack([flow.graph.constant(operand).ravel()] * 2)
    traced = flow.graph.tensors[operand]
    if operand not in flow.from_shapes or traced.value is None or traced.other_value is None or any(traced.dynamic):
        return None
    return np.stack([traced.value.ravel(), traced.other_value.ravel()])


def listed(flow: Flow, node: NodeProto, name: str, index: int, default: list[int]) -> list[int] | None:
    """The same, if they are fixed: constants, or arithmetic on fixed sizes."""
    if not has_input(node, index):
        return list(attribute(node, name, default))
    runs = listed_in_both_runs(flow, node, name, index)
    return None if runs is None or (runs[0] != runs[1]).any() else runs[0].tolist()
