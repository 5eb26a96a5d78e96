"""An ONNX graph, run in torch."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pfa_onnx.finetune.operators import FIRST_OPERAND_IS_DATA, to_torch
from pfa_onnx.finetune.steps import Step, steps_for
from pfa_onnx.graph import Feed, Graph
from pfa_onnx.runtime import Runtime, Session

Values = dict[str, Tensor]

TOLERANCE = 0.01  # of a tensor's largest value: above the rounding of half precision, and of a GPU's TF32
NEGLIGIBLE = 1e-5  # onnxruntime only approximates the tails of Sigmoid and Erf


class Network:
    """Computes `outputs` from a feed. Only what follows a `trained` constant records a gradient.

    Each step is first compared with onnxruntime, on `examples` and the traced feeds. One that torch cannot run, or that
    gives something else, is left to onnxruntime, and no gradient passes through it.
    """

    def __init__(
        self,
        graph: Graph,
        outputs: Sequence[str],
        runtime: Runtime,
        device: str,
        trained: Collection[str] = (),
        examples: Sequence[Feed] = (),
    ) -> None:
        self.graph, self.outputs, self.runtime, self.device = graph, outputs, runtime, device
        self.steps = steps_for(graph, outputs, trained)
        self.sessions: dict[str, Session] = {}  # of the steps that onnxruntime runs
        self.constants: Values = {}
        last_reader = {name: index for index, step in enumerate(self.steps) for name in step.reads if name}
        self.needed = {*last_reader, *outputs}
        self.spent: list[list[str]] = [[] for _ in self.steps]
        for name, index in last_reader.items():
            if name not in outputs:
                self.spent[index].append(name)
        self._compare_steps([*examples, *graph.probing_feeds])
        self.weights = {name: value.requires_grad_() for name, value in self.constants.items() if name in trained}

    def __call__(self, feed: Feed) -> Values:
        values = self._tensors(feed)
        for step, spent in zip(self.steps, self.spent):
            session = self.sessions.get(step.node.output[0])
            values |= self._in_onnxruntime(session, values) if session else self._in_torch(step, values)
            for name in spent:
                values.pop(name, None)
        return {name: values[name].to(self.device) for name in self.outputs}

    @property
    def foreign_operators(self) -> list[str]:
        """The operators that onnxruntime runs."""
        return sorted({self.graph.producer[name].op_type for name in self.sessions})

    @torch.no_grad()
    def _compare_steps(self, feeds: Sequence[Feed]) -> None:
        """Both get the same operands, so that a difference is this step's own."""
        cpu = replace(self.runtime, device="cpu")  # a GPU session costs more to open than a step to run
        runs = [self._tensors(feed) for feed in feeds]
        for step, spent in zip(self.steps, self.spent):
            oracle, agrees = self._open(step, cpu), True
            for values in runs:
                wanted = self._in_onnxruntime(oracle, values)
                agrees = agrees and self._gives(step, values, wanted)
                values |= wanted
                for name in spent:
                    values.pop(name, None)
            if not agrees:
                self.sessions[step.node.output[0]] = self._open(step, self.runtime)

    def _gives(self, step: Step, values: Values, wanted: Values) -> bool:
        if step.function is None:
            return False
        try:
            found = self._in_torch(step, values)
            return all(_alike(found[name], wanted[name], self.graph.tensors[name].dtype) for name in wanted)
        except Exception:  # NotImplementedError from us, and any kind from torch
            return False

    def _tensors(self, arrays: Feed) -> Values:
        return {name: to_torch(array).to(self.device) for name, array in arrays.items()}

    def _operand(self, name: str, values: Values) -> Tensor:
        if not self.graph.is_constant(name):
            return values[name]
        if name not in self.constants:
            value = to_torch(self.graph.constant(name))
            if value.is_floating_point() and value.ndim:  # Python may need to read sizes, indices and plain numbers
                layout = torch.channels_last if value.ndim == 4 else torch.contiguous_format
                value = value.to(self.device, memory_format=layout)
            self.constants[name] = value
        return self.constants[name]

    def _in_torch(self, step: Step, values: Values) -> Values:
        assert step.function
        operands = [self._operand(name, values) if name else None for name in step.reads]
        if self.device != "cpu" and step.node.op_type not in FIRST_OPERAND_IS_DATA:
            operands = _on_one_device(operands)
        result = step.function(*operands)
        return dict(zip(step.node.output, result if isinstance(result, tuple) else (result,)))

    def _open(self, step: Step, runtime: Runtime) -> Session:
        outputs = [name for name in step.node.output if name in self.needed]
        if any(name not in self.graph.tensors for name in outputs):
            raise NotImplementedError(f"{step.node.op_type} '{outputs[0]}' gives a sequence or a map")
        part = self.graph.part([name for name in step.reads if not self.graph.is_constant(name)], outputs)
        return runtime.open(part.proto, part.folder, optimize=False, alone=True)

    def _in_onnxruntime(self, session: Session, values: Values) -> Values:
        types = {name: self.graph.tensors[name].dtype for name in session.inputs}
        return self._tensors(session({name: to_numpy(values[name]).astype(types[name], copy=False) for name in types}))


def _alike(found: Tensor, wanted: Tensor, dtype: np.dtype) -> bool:
    """`dtype` is the graph's own, in which half precision overflows."""
    if found.shape != wanted.shape:
        return False
    with np.errstate(over="ignore"):
        ours, theirs = to_numpy(found).astype(dtype), to_numpy(wanted)
    if not found.is_floating_point():
        return np.array_equal(ours, theirs)
    if not wanted.is_floating_point():  # quantised values stay in floats, and a tie may round either way
        return np.allclose(ours, theirs, 0, 1)
    largest = np.abs(theirs).max(initial=0, where=np.isfinite(theirs))
    return np.allclose(ours, theirs, 0, TOLERANCE * largest + NEGLIGIBLE, equal_nan=True)


def _on_one_device(operands: list[Any]) -> list[Any]:
    """Shape arithmetic stays on the host until it meets an activation."""
    device = next((operand.device for operand in operands if operand is not None and not operand.is_cpu), "cpu")
    return [None if operand is None else operand.to(device) for operand in operands]


def to_numpy(value: Tensor) -> Any:
    return (value.float() if value.dtype == torch.bfloat16 else value).detach().contiguous().cpu().numpy()
