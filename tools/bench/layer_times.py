"""Times single layers in onnxruntime at batch 1, and fits the constants of pfa_onnx/plan/targets.py to them."""

from itertools import product
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import onnx
from onnx import helper, numpy_helper
from scipy.optimize import nnls

from bench.inference import open_session

RUNS = 7
TERMS = ("MAC", "layer", "activation", "weight", "depthwise MAC")


def main() -> None:
    rows, seconds = [], []
    for (side, widths), kernel in product(
        {56: (16, 64, 144), 32: (16, 32), 16: (16, 32, 128), 8: (32, 64, 256, 512)}.items(),
        ((3, 3), (3, 1), (1, 3), (1, 1), "depthwise"),
    ):
        for width in widths:
            shape = (width, 1, 3, 3) if kernel == "depthwise" else (width, width, *kernel)
            macs = prod(shape) * side**2
            plain, depthwise = (0, macs) if kernel == "depthwise" else (macs, 0)
            rows.append([plain, 1, 2 * width * side**2, prod(shape), depthwise])
            seconds.append(layer_seconds(shape, side))
    relative = np.array(rows) / np.array(seconds)[:, None]
    costs = nnls(relative, np.ones(len(rows)))[0]
    print(f"{1e-9 / costs[0]:.0f} G MACs a second; median error {np.median(np.abs(relative @ costs - 1)):.0%}")
    print(*(f"one {term}: {cost / costs[0]:.3g} MACs" for term, cost in zip(TERMS[1:], costs[1:])), sep="\n")
    for name, shapes in {
        "3x3": [(width, width, 3, 3) for width in range(48, 66, 2)],
        "depthwise": [(width, 1, 3, 3) for width in range(48, 66, 2)],
    }.items():
        print(f"{name}, microseconds by width:", {shape[0]: round(1e6 * layer_seconds(shape, 28)) for shape in shapes})


def layer_seconds(shape: tuple[int, ...], side: int) -> float:
    """A long chain less a short one, so that the call and the changes of layout cancel."""
    return (_chain_seconds(shape, side, 10) - _chain_seconds(shape, side, 2)) / 8


def _chain_seconds(shape: tuple[int, ...], side: int, layers: int) -> float:
    random, nodes, weights = np.random.default_rng(0), [], []
    geometry = {"group": shape[0] // shape[1], "pads": [size // 2 for size in shape[2:]] * 2}
    for n in range(layers):
        weight = random.standard_normal(shape, np.float32) * np.float32((2 / prod(shape[1:])) ** 0.5)
        weights.append(numpy_helper.from_array(weight, f"w{n}"))
        nodes.append(helper.make_node("Conv", [f"x{n}", f"w{n}"], [f"c{n}"], **geometry))
        nodes.append(helper.make_node("Relu", [f"c{n}"], [f"x{n + 1}"]))
    maps = (1, shape[0], side, side)
    ends = ([helper.make_tensor_value_info(f"x{n}", onnx.TensorProto.FLOAT, maps)] for n in (0, layers))
    graph = helper.make_graph(nodes, "chain", *ends, weights)
    with TemporaryDirectory() as folder:
        path = Path(folder, "chain.onnx")
        onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)
        session = open_session(path)
    feed, times = {"x0": random.standard_normal(maps, np.float32)}, []
    for _ in range(RUNS):
        start = perf_counter()
        session.run(None, feed)
        times.append(perf_counter() - start)
    return min(times)
