"""Turn a graph's nodes into torch calls, with what exporters spell out put back together."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import torch
from onnx import NodeProto
from torch import Tensor
from torch.nn import functional

from pfa_onnx.finetune.operators import bind, to_torch
from pfa_onnx.graph import Graph

ELEMENTWISE = {"Add", "Sub", "Mul", "Div", "Pow", "Erf", "Tanh", "Sigmoid", "HardSigmoid", "Softplus", "Clip"}
ACTIVATIONS = (
    functional.gelu,
    partial(functional.gelu, approximate="tanh"),
    functional.silu,
    functional.hardswish,
    functional.mish,
)


@dataclass(frozen=True)
class Step:
    node: NodeProto  # whose outputs it computes
    reads: Sequence[str]  # "" where an optional operand is left out
    function: Callable[..., Any] | None  # None if torch cannot run it


def steps_for(graph: Graph, outputs: Iterable[str], trained: Collection[str]) -> list[Step]:
    """What it takes to compute `outputs`, in order."""
    steps = [Step(node, list(node.input), bind(node, graph.opset)) for node in graph.nodes]
    steps = [replace(step, reads=graph.reads(step.node)) if step.function is None else step for step in steps]
    steps = [_with_product(graph, step) for step in _with_activations(graph, steps, trained)]
    wanted, needed = set(outputs), []
    for step in reversed(steps):
        if wanted.intersection(step.node.output):
            wanted.update(filter(None, step.reads))
            needed.append(step)
    return needed[::-1]


def _with_activations(graph: Graph, steps: list[Step], trained: Collection[str]) -> Iterable[Step]:
    """GELU and its like come in many spellings, so they are known by their curve: elementwise steps run on a ramp."""
    ramp = torch.cat([torch.linspace(-8, 8, 65), torch.tensor([-1e3, -50, 50, 1e3])])
    known = [(activation, activation(ramp)) for activation in ACTIVATIONS]
    curves: dict[str, tuple[str, Tensor]] = {}  # tensor -> the one that it is a function of, and that function's values

    def is_number(name: str) -> bool:
        return graph.is_constant(name) and prod(graph.tensors[name].shape) == 1 and name not in trained

    for step in steps:
        name = step.node.output[0]
        if step.function and step.node.op_type in ELEMENTWISE and all(step.reads):
            data = {read: curves.get(read, (read, ramp)) for read in step.reads if not is_number(read)}
            sources = list({source for source, _ in data.values()})
            traced = graph.tensors[name]
            if len(sources) == 1 and traced.dtype.kind == "f" and graph.tensors[sources[0]].shape == traced.shape:
                operands = [data[read][1] if read in data else to_torch(graph.constant(read)) for read in step.reads]
                curve = step.function(*operands).reshape(-1).float()
                same = next((f for f, values in known if torch.allclose(curve, values, 1e-5, 1e-5)), None)
                if same is None:
                    curves[name] = sources[0], curve
                else:
                    step = Step(step.node, sources, same)
        yield step


def _with_product(graph: Graph, step: Step) -> Step:
    """A MatMul and the Add of its bias as one call, which saves a pass over the result each way."""
    if step.node.op_type != "Add" or len(step.reads) != 2:
        return step
    for product, bias in (step.reads, step.reads[::-1]):
        node = graph.producer.get(product)
        if node and node.op_type == "MatMul" and graph.is_constant(bias) and graph.is_constant(node.input[1]):
            weight = graph.tensors[node.input[1]].shape
            if len(weight) == 2 and graph.tensors[bias].shape == weight[1:] and len(graph.consumers[product]) == 1:
                return Step(
                    step.node, [*node.input, bias], lambda x, weight, bias: functional.linear(x, weight.T, bias)
                )
    return step
