"""What a model costs, counted with no help from the product."""

import json
from collections.abc import Iterable, Iterator
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
from onnx import TensorProto, numpy_helper

from bench.dataset import Feed
from bench.inference import open_session

INDEX_TYPES = (TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL)


def macs(model: Path, feed: Feed) -> int:
    """Multiply-accumulates of every convolution and matrix product, from the shapes that onnxruntime really ran."""
    with TemporaryDirectory() as scratch:
        session = open_session(model, optimise=False, profile=Path(scratch, "profile"))
        session.run(None, feed)
        events = json.loads(Path(session.end_profiling()).read_text())
    return sum(_kernel_macs(event["args"]) for event in events if event["name"].endswith("_kernel_time"))


def parameters(model: Path) -> int:
    """Stored numbers other than indices, wherever they are stored, and those that ConstantOfShape makes."""
    proto = onnx.load(model, load_external_data=False)
    in_functions = sum(_parameters(function.node, []) for function in proto.functions)
    return _parameters(proto.graph.node, proto.graph.initializer) + in_functions


def size(model: Path) -> int:
    """Bytes, with the external data beside the file."""
    return sum(file.stat().st_size for file in model.parent.glob(f"{model.name}*"))


def _kernel_macs(kernel: dict) -> int:
    inputs, outputs = ([*_shapes(kernel[f"{side}_type_shape"])] for side in ("input", "output"))
    match kernel["op_name"]:
        case "Conv" | "ConvInteger":
            return prod(outputs[0]) * prod(inputs[1][1:])
        case "ConvTranspose":
            return prod(inputs[0]) * prod(inputs[1][1:])
        case "MatMul" | "MatMulInteger":
            return prod(outputs[0]) * inputs[0][-1]
        case "Gemm":
            return prod(inputs[0]) * outputs[0][-1]
    return 0


def _shapes(typed: list[dict[str, list[int]]]) -> Iterator[list[int]]:
    return (shape for tensor in typed for shape in tensor.values())


def _parameters(nodes: Iterable[onnx.NodeProto], initializers: Iterable[TensorProto]) -> int:
    constants = {tensor.name: tensor for tensor in initializers}
    total = 0
    for node in nodes:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                total += _parameters(attribute.g.node, attribute.g.initializer)
            elif node.op_type == "Constant" and attribute.HasField("t"):
                constants[node.output[0]] = attribute.t
        if node.op_type == "ConstantOfShape" and node.input[0] in constants:
            total += int(numpy_helper.to_array(constants[node.input[0]]).prod())
    return total + sum(prod(tensor.dims) for tensor in constants.values() if tensor.data_type not in INDEX_TYPES)
