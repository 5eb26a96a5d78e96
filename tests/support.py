"""Small models written in ONNX's text syntax, and ways to trace and run them."""

import numpy as np
import onnx

from pfa_onnx.graph import Feed, Graph, Model, load, trace
from pfa_onnx.runtime import Runtime

RUNTIME = Runtime(threads=1)


def parse(text: str, weights: dict | None = None, *, opset: int = 17, ir_version: int = 8, seed: int = 0) -> Model:
    """The model of `text`, a graph and any functions. Each weight is an array, or the shape of a random one."""
    header = f'<ir_version: {ir_version}, opset_import: ["" : {opset}]>'
    proto = onnx.parser.parse_model(text if text.lstrip().startswith("<") else header + text)
    random = np.random.default_rng(seed)
    for name, weight in (weights or {}).items():
        if isinstance(weight, tuple):
            weight = (random.standard_normal(weight) / np.sqrt(np.prod(weight[1:]))).astype(np.float32)
        tensor = onnx.numpy_helper.from_array(np.asarray(weight), name)
        proto.graph.initializer.append(tensor)
        if proto.ir_version < 4:
            proto.graph.input.append(onnx.helper.make_tensor_value_info(name, tensor.data_type, tensor.dims))
    return load(proto)


def random_feed(model: Model, size: int = 2, seed: int = 0) -> Feed:
    """Normal floats, and integers of 0 and 1, with `size` on every dynamic axis."""
    random = np.random.default_rng(seed)
    feed = {}
    for value in model.inputs:
        shape = [length if isinstance(length, int) else size for length in value.shape or ()]
        numbers = random.standard_normal(shape) if value.dtype.kind == "f" else random.integers(0, 2, shape)
        feed[value.name] = np.asarray(numbers, value.dtype)
    return feed


def traced(model: Model, feed: Feed | None = None) -> Graph:
    return trace(model, [feed or random_feed(model)], RUNTIME)


def run(model: Model, feed: Feed, *, optimize: bool = False) -> dict[str, np.ndarray]:
    """The outputs by name. Optimisations are off because they can hide a mismatched cut."""
    return RUNTIME.open(model.proto, model.folder, optimize=optimize)(feed)
