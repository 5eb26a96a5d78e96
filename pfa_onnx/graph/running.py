"""Run a flat graph a few nodes at a time to see every tensor, with few activations and weights in memory."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from pfa_onnx.graph.flatten import Flat, called
from pfa_onnx.graph.nodes import subgraphs
from pfa_onnx.graph.storage import SMALL_BYTES, byte_count, dtype_of, is_plain, raw_bytes, read_array
from pfa_onnx.runtime import RunError, Runtime
from pfa_onnx.runtime.sessions import ort

Feed = dict[str, np.ndarray]

STEP_BYTES = 96 << 20  # aimed at for the weights of one step, and for its activations
FIRST_STEP_NODES = 16
MOST_STEP_NODES = 256
SMALL_VALUE = 4096  # entries
RANDOM = {"RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike", "Bernoulli", "Multinomial"}


@dataclass(frozen=True)
class Seen:
    shape: tuple[int, ...]
    dtype: np.dtype
    value: np.ndarray | None  # of small constants and small integer tensors


def assemble(
    flat: Flat,
    nodes: Sequence[NodeProto],
    inputs: Iterable[ValueInfoProto],
    outputs: Iterable[str],
    stored: Mapping[str, TensorProto],
) -> onnx.ModelProto:
    """A throw-away model from pieces of a flat graph, which copies each weight once."""
    model = onnx.ModelProto(ir_version=max(4, flat.proto.ir_version))
    model.opset_import.extend(helper.make_opsetid(*opset) for opset in flat.opsets.items())
    graph = model.graph
    graph.name = "part"
    graph.node.extend(nodes)
    for node in graph.node:
        node.name = node.output[0]  # names from different scopes may clash
    graph.input.extend(inputs)
    graph.output.extend(ValueInfoProto(name=name) for name in outputs)
    for name, tensor in stored.items():
        copy = graph.initializer.add()
        copy.CopyFrom(tensor)
        copy.name = name
    if flat.functions:
        inner = flat.nodes_within([node for node in nodes if subgraphs(node)])
        needed = filter(None, (called(node, flat.functions) for node in inner))
        model.functions.extend({id(function): function for function in needed}.values())
    return model


def constant_names(flat: Flat) -> set[str]:
    """The tensors that depend on no data input."""
    names = set(flat.stored)
    for node in flat.nodes:
        if node.op_type not in RANDOM and names.issuperset(flat.reads[node.output[0]]):
            names.update(filter(None, node.output))
    return names


class Stepper:
    """Runs a flat graph in steps. Large weights are fed to each step, so that no session copies them."""

    def __init__(self, flat: Flat, folder: Path | None, runtime: Runtime) -> None:
        self._flat, self._folder = flat, folder
        self._runtime = Runtime("cpu", runtime.threads)  # a GPU session costs more to open than a step to run
        self._constants = constant_names(flat)
        self._nodes = _constants_late(flat, self._constants)
        self._last_read = {name: i for i, node in enumerate(self._nodes) for name in flat.reads[node.output[0]]}

    def __call__(self, feed: Feed) -> dict[str, Seen]:
        """Every input and computed tensor, but for sequences and maps. Raises RunError."""
        seen = {name: Seen(x.shape, x.dtype, x if x.size <= SMALL_VALUE else None) for name, x in feed.items()}
        live: dict[str, Any] = dict(feed)
        start, count = 0, FIRST_STEP_NODES
        while start < len(self._nodes):
            nodes = list(self._within_weight_budget(self._nodes[start : start + count]))
            start += len(nodes)
            made = self._step(nodes, live)
            tensors = {
                name: _seen(value, name in self._constants)
                for name, value in made.items()
                if value.has_value() and value.is_tensor()
            }
            seen |= tensors
            live = {name: value for name, value in (live | made).items() if self._last_read.get(name, -1) >= start}
            del made
            weight = 1 + sum(raw_bytes(tensor.shape, tensor.dtype) for tensor in tensors.values())
            count = max(2, min(2 * count, MOST_STEP_NODES, len(nodes) * STEP_BYTES // weight))
        return seen

    def _within_weight_budget(self, nodes: Sequence[NodeProto]) -> Iterator[NodeProto]:
        stored, total = self._flat.stored, 0
        for node in nodes:
            yield node
            total += sum(byte_count(stored[name]) for name in self._flat.reads[node.output[0]] if name in stored)
            if total > STEP_BYTES:
                return

    def _step(self, nodes: Sequence[NodeProto], live: Mapping[str, Any]) -> dict[str, Any]:
        fed, stored = {}, {}
        for name in dict.fromkeys(name for node in nodes for name in self._flat.reads[node.output[0]]):
            value, tensor = live.get(name), self._flat.stored.get(name)
            if tensor is not None:
                if byte_count(tensor) < SMALL_BYTES or not is_plain(dtype_of(tensor)):
                    stored[name] = tensor
                    continue
                value = read_array(tensor, self._folder)
            if isinstance(value, np.ndarray) and not is_plain(value.dtype):
                stored[name] = numpy_helper.from_array(value)  # text cannot be fed as an OrtValue
            elif isinstance(value, np.ndarray):
                fed[name] = ort.OrtValue.ortvalue_from_numpy(np.require(value, requirements=["C", "A"]))
            elif value is not None:
                fed[name] = value
        inputs = [_declared(name, value) for name, value in fed.items()]
        outputs = [name for node in nodes for name in node.output if name]
        model = assemble(self._flat, nodes, inputs, outputs, stored)
        session = self._runtime.open(model, self._folder, optimize=False, alone=True)
        try:
            return dict(zip(outputs, session.raw.run_with_ort_values(outputs, fed)))
        except Exception as error:  # onnxruntime's exceptions share no narrower base
            raise RunError(error) from error


def _seen(value: Any, is_constant: bool) -> Seen:
    shape, dtype = tuple(value.shape()), np.dtype(helper.tensor_dtype_to_np_dtype(value.element_type()))
    wanted = is_plain(dtype) and (is_constant or dtype.kind != "f") and math.prod(shape) <= SMALL_VALUE
    array = value.numpy().copy() if wanted else None
    if array is not None:
        array.flags.writeable = False
    return Seen(shape, dtype, array)


def _declared(name: str, value: Any) -> ValueInfoProto:
    """Of any shape, but for a list of sizes: onnxruntime's inference can take one of unknown length for empty."""
    if value.data_type() == "tensor(int64)" and len(value.shape()) == 1:
        return helper.make_tensor_value_info(name, TensorProto.INT64, value.shape())
    return helper.make_value_info(name, _type(value.data_type()))


@cache
def _type(text: str) -> onnx.TypeProto:
    """onnxruntime's name for a type, such as seq(tensor(float)), as a type of any shape."""
    spelled = re.sub(r"tensor\((\w+)\)", r"\1[]", text)
    return onnx.parser.parse_graph(f"g ({spelled} x) => () {{}}").input[0].type


def _constants_late(flat: Flat, constants: set[str]) -> list[NodeProto]:
    """Each computed constant just before its first reader: files often dequantise all their weights first."""
    position = {node.output[0]: index for index, node in enumerate(flat.nodes)}
    due = {key: len(position) if key in constants else index for key, index in position.items()}
    for node in reversed(flat.nodes):
        for name in flat.reads[node.output[0]]:
            if name in constants and name not in flat.stored:
                source = flat.producer[name].output[0]
                due[source] = min(due[source], due[node.output[0]])
    return sorted(flat.nodes, key=lambda node: due[node.output[0]])
