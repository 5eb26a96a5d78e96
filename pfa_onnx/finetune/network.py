"""An ONNX graph, run in torch."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from pfa_onnx.finetune.operators import FIRST_OPERAND_IS_DATA, to_torch
from pfa_onnx.finetune.steps import Step, steps_for
from pfa_onnx.graph import Feed, Graph
from pfa_onnx.runtime import Runtime, Session

Values = dict[str, Tensor]


class Network:
    """Computes `outputs` from a feed. Only what follows a `trained` constant records a gradient.

    A node that torch cannot run is run by onnxruntime, and no gradient passes through it.
    """

    def __init__(
        self, graph: Graph, outputs: Sequence[str], runtime: Runtime, device: str, trained: Collection[str] = ()
    ) -> None:
        self.graph, self.outputs, self.runtime, self.device = graph, outputs, runtime, device
        self.steps = steps_for(graph, outputs, trained)
        self.sessions: dict[str, Session] = {}  # of the nodes that onnxruntime runs
        last_reader = {name: index for index, step in enumerate(self.steps) for name in step.reads if name}
        self.spent: list[list[str]] = [[] for _ in self.steps]
        for name, index in last_reader.items():
            if name not in outputs:
                self.spent[index].append(name)
        read_by_torch = dict.fromkeys(name for step in self.steps if step.function for name in step.reads if name)
        self.constants = {name: self._constant(name) for name in read_by_torch if graph.is_constant(name)}
        self.weights = {name: value.requires_grad_() for name, value in self.constants.items() if name in trained}

    def __call__(self, feed: Feed) -> Values:
        values = self.constants | {name: to_torch(array).to(self.device) for name, array in feed.items()}
        for step, spent in zip(self.steps, self.spent):
            values.update(zip(step.node.output, self._run(step, values)))
            for name in spent:
                values.pop(name, None)
        return {name: values[name].to(self.device) for name in self.outputs}

    @property
    def foreign_operators(self) -> list[str]:
        """The operators that onnxruntime has run."""
        return sorted({self.graph.producer[name].op_type for name in self.sessions})

    def _constant(self, name: str) -> Tensor:
        value = to_torch(self.graph.constant(name))
        if not value.is_floating_point() or value.ndim == 0:
            return value  # sizes, indices and plain numbers, which Python may need to read
        layout = torch.channels_last if value.ndim == 4 else torch.contiguous_format
        return value.to(self.device, memory_format=layout)

    def _run(self, step: Step, values: Values) -> Sequence[Any]:
        if step.function and step.node.output[0] not in self.sessions:
            operands = [values[name] if name else None for name in step.reads]
            if self.device != "cpu" and step.node.op_type not in FIRST_OPERAND_IS_DATA:
                operands = _on_one_device(operands)
            try:
                result = step.function(*operands)
            except NotImplementedError:
                return self._run_in_onnxruntime(step, values)
            results = result if isinstance(result, tuple) else (result,)
            if not any(step.node.output[len(results) :]):
                return results
        return self._run_in_onnxruntime(step, values)

    def _run_in_onnxruntime(self, step: Step, values: Values) -> Sequence[Any]:
        data = [name for name in self.graph.reads(step.node) if not self.graph.is_constant(name)]
        outputs = [name for name in step.node.output if name]
        if step.node.output[0] not in self.sessions:
            if any(name not in self.graph.tensors for name in outputs):
                raise NotImplementedError(f"{step.node.op_type} '{outputs[0]}' gives a sequence or a map")
            part = self.graph.part(data, outputs)
            self.sessions[step.node.output[0]] = self.runtime.open(part.proto, part.folder, alone=True)
        feed = {name: to_numpy(values[name]).astype(self.graph.tensors[name].dtype, copy=False) for name in data}
        results = self.sessions[step.node.output[0]](feed)
        return [to_torch(results[name]).to(self.device) if name else None for name in step.node.output]


def _on_one_device(operands: list[Any]) -> list[Any]:
    """Shape arithmetic stays on the host until it meets an activation."""
    device = next((operand.device for operand in operands if operand is not None and not operand.is_cpu), "cpu")
    return [None if operand is None else operand.to(device) for operand in operands]


def to_numpy(value: Tensor) -> Any:
    return (value.float() if value.dtype == torch.bfloat16 else value).detach().contiguous().cpu().numpy()
