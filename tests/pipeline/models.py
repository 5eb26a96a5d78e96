"""Small models with redundant filters, and measures of them that share no code with the product."""

from math import prod

import numpy as np
import onnx

import pfa_onnx
from pfa_onnx.graph import load
from tests.quality.models import normal
from tests.support import parse, run

HIDDEN = {"a": 32, "b": 32, "d": 48}  # the filters of `cnn` that need not go with another layer's


def prune(model, data=None, **options) -> pfa_onnx.Pruned:
    return pfa_onnx.prune(model, data, **{"threads": 1, "device": "cpu"} | options)


def twinned(*shape: int, noise: float = 0.0, seed: int = 0) -> np.ndarray:
    """Filters along the first axis, of which the second half repeat the first."""
    half = normal(shape[0] // 2, *shape[1:], seed=seed)
    return (np.concatenate([half, half]) + noise * normal(*shape, seed=seed + 50)) / np.float32(prod(shape[1:]) ** 0.5)


def cnn(tail: str = "y = Identity(z)", batch: str | int = "N", noise: float = 0.02, branch: float = 1.0):
    """A classifier with a residual block, whose output is scaled by `branch`."""
    text = f"""g (float[{batch}, 3, 8, 8] x) => (float[{batch}, 10] y) {{
        a = Conv<pads=[1, 1, 1, 1]>(x, wa)      ra = Relu(a)
        s = Conv(ra, ws)                        rs = Relu(s)
        b = Conv<pads=[1, 1, 1, 1]>(rs, wb)     rb = Relu(b)
        c = Conv<pads=[1, 1, 1, 1]>(rb, wc)     sum = Add(c, rs)    rc = Relu(sum)
        d = Conv<strides=[2, 2]>(rc, wd)        rd = Relu(d)
        pooled = GlobalAveragePool(rd)          flat = Flatten(pooled)
        z = Gemm<transB=1>(flat, wz, bz)        {tail} }}"""
    shapes = {
        "wa": (32, 3, 3, 3),
        "ws": (16, 32, 1, 1),
        "wb": (32, 16, 3, 3),
        "wc": (16, 32, 3, 3),
        "wd": (48, 16, 3, 3),
    }
    weights = {name: twinned(*shape, noise=noise, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}
    weights["wc"] *= branch
    proto = parse(text, weights | {"wz": normal(10, 48), "bz": np.zeros(10, np.float32)}).proto
    onnx.helper.set_model_props(proto, {"names": "<b>ten</b> classes"})
    return proto


def images(count: int = 160, seed: int = 0) -> np.ndarray:
    """Each has a colour of its own, so that the pooled features vary."""
    return normal(count, 3, 8, 8, seed=seed) + 2 * normal(count, 3, 1, 1, seed=seed + 1)


def encoder(pool: str = "") -> onnx.ModelProto:
    """Token vectors through a feed-forward layer with twins. With `pool`, each token also sees the padding."""
    text = f"""g (int64[N, T] input_ids, int64[N, T] attention_mask) => (float[N, T, 16] y) {{
        v = Gather(table, input_ids)  {pool or "w = Identity(v)"}
        up = MatMul(w, wu)  r = Relu(up)  y = MatMul(r, wd) }}"""
    return parse(text, {"table": normal(50, 16), "wu": twinned(32, 16).T.copy(), "wd": normal(32, 16)}).proto


def answers(proto: onnx.ModelProto, feed) -> np.ndarray:
    return next(iter(run(load(proto), feed if isinstance(feed, dict) else {"x": feed}).values()))


def variance_lost(original: onnx.ModelProto, pruned: onnx.ModelProto, feed=None) -> float:
    feed = images(64, seed=7) if feed is None else feed
    before, after = (answers(proto, feed).astype(float) for proto in (original, pruned))
    return float(np.square(after - before).sum() / np.square(before - before.mean(0)).sum())


def parameters(proto: onnx.ModelProto) -> int:
    return sum(prod(tensor.dims) for tensor in proto.graph.initializer)


def macs(proto: onnx.ModelProto) -> int:
    graph = onnx.shape_inference.infer_shapes(proto).graph
    shapes = {v.name: [d.dim_value for d in v.type.tensor_type.shape.dim] for v in (*graph.value_info, *graph.output)}
    weights = {tensor.name: prod(tensor.dims) for tensor in graph.initializer}
    layers = [node for node in graph.node if node.op_type in ("Conv", "Gemm")]
    return sum(weights[node.input[1]] * prod(shapes[node.output[0]][2:]) for node in layers)


def widths(report: pfa_onnx.Report) -> dict[str, int]:
    return {layer.name: layer.kept for layer in report.layers}
