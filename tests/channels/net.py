"""Build a random-weight model out of blocks, in the spelling of any opset."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pfa_onnx.graph import Feed, Model, load

END = 2**63 - 1
HEIGHT, WIDTH = (
    8,
    4,
)  # the width is fixed: a trace grows every dynamic axis, and attention is quadratic in their product
# The opset in which an operator's integer lists became inputs.
INPUTS_SINCE = {"Slice": 10, "Pad": 11, "Split": 13, "Squeeze": 13, "Unsqueeze": 13, "ReduceSum": 13}


class Map(NamedTuple):
    """A [batch, channels, height, width] tensor, or a [batch, tokens, channels] one."""

    name: str
    channels: int


class Net:
    """With `uniform`, constants outside the layers are equal across channels, so equal filters make twin units."""

    def __init__(self, seed: int, opset: int, *, dynamic: bool, uniform: bool) -> None:
        self.rng = np.random.default_rng(seed)
        self.opset, self.dynamic, self.uniform = opset, dynamic, uniform
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.functions: list[onnx.FunctionProto] = []
        self.inputs = {"x": ["batch", 3, "height", WIDTH] if dynamic else [2, 3, HEIGHT, WIDTH]}
        self.outputs: dict[str, int] = {}  # name -> rank
        self.maps: list[Map] = []  # what later blocks may join with
        self.quantized = False
        self._names: Counter[str] = Counter()

    def name(self, hint: str) -> str:
        self._names[hint] += 1
        return hint if self._names[hint] == 1 else f"{hint}_{self._names[hint]}"

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def constant(self, value) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, self.name("constant")))
        return self.constants[-1].name

    def weight(self, *shape: int, fan_in: int) -> np.ndarray:
        return self.rng.standard_normal(shape) * np.sqrt(1.5 / fan_in)

    def positive(self, *shape: int) -> np.ndarray:
        """A scale, shift or variance for each channel."""
        return np.broadcast_to(self.rng.uniform(0.5, 1.5, () if self.uniform else shape), shape)

    def ops(self, operator: str, *inputs, count: int, name: str = "", **attributes) -> list[str]:
        """Add a node. An input is a Map, a tensor's name, or the value of a constant."""
        names = [x.name if isinstance(x, Map) else x if isinstance(x, str) else self.constant(x) for x in inputs]
        outputs = [self.name(name or operator.lower()) for _ in range(count)]
        self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs

    def op(self, operator: str, *inputs, **attributes) -> str:
        return self.ops(operator, *inputs, count=1, **attributes)[0]

    def same(self, operator: str, x: Map, *inputs, **attributes) -> Map:
        """An operator that keeps the number of channels."""
        return Map(self.op(operator, x, *inputs, **attributes), x.channels)

    def listed(self, operator: str, x, count: int = 1, options: dict | None = None, **lists):
        """An operator whose integer lists are attributes in old opsets and inputs in new ones."""
        as_inputs = self.opset >= INPUTS_SINCE.get(operator, 18)
        inputs, attributes = (lists.values(), {}) if as_inputs else ((), lists)
        outputs = self.ops(operator, x, *inputs, count=count, **attributes, **(options or {}))
        return outputs[0] if count == 1 else outputs

    def slice(self, x, axis: int, start: int, end: int = END) -> str:
        return self.listed("Slice", x, starts=[start], ends=[end], axes=[axis])

    def size(self, x, axis: int) -> str:
        """One size as a list, spelled as one of the exporters would."""
        style = self.pick("gather", "slice", *(["window"] if self.opset >= 15 else []))
        if style == "window":
            return self.op("Shape", x, start=axis, end=axis + 1)
        if style == "slice":
            return self.slice(self.op("Shape", x), 0, axis, axis + 1)
        return self.listed("Unsqueeze", self.op("Gather", self.op("Shape", x), axis), axes=[0])

    def sizes(self, *entries: int | str):
        if all(isinstance(entry, int) for entry in entries):
            return list(entries)
        return self.op("Concat", *(entry if isinstance(entry, str) else [entry] for entry in entries), axis=0)

    def reshape(self, x, *entries: int | str) -> str:
        return self.op("Reshape", x, self.sizes(*entries))

    def transpose(self, x, *perm: int) -> str:
        return self.op("Transpose", x, perm=perm)

    def conv(self, x: Map, channels: int, kernel: int = 1, groups: int = 1, name: str = "", **attributes) -> Map:
        within = x.channels // groups
        operands = [self.weight(channels, within, kernel, kernel, fan_in=within * kernel**2)]
        operands += self.pick([], [self.weight(channels, fan_in=16)])
        pads = [kernel // 2] * 4
        return Map(self.op("Conv", x, *operands, group=groups, pads=pads, name=name, **attributes), channels)

    def dense(self, x: Map, channels: int, name: str = "") -> Map:
        product = self.op("MatMul", x, self.weight(x.channels, channels, fan_in=x.channels), name=name)
        return Map(self.op("Add", product, self.weight(channels, fan_in=16)), channels)

    def concat(self, *maps: Map) -> Map:
        return Map(self.op("Concat", *maps, axis=self.pick(1, 1, -3) if self.opset >= 11 else 1), _total(maps))

    def multiple(self, x: Map, factor: int) -> Map:
        """`x`, widened by a Conv if its channels are no multiple of `factor`."""
        return self.conv(x, -(-x.channels // factor) * factor) if x.channels % factor else x

    def finish(self) -> Model:
        inputs = [helper.make_tensor_value_info(name, 1, shape) for name, shape in self.inputs.items()]
        outputs = [helper.make_tensor_value_info(name, 1, [None] * rank) for name, rank in self.outputs.items()]
        graph = helper.make_graph(self.nodes, "blocks", inputs, outputs, self.constants)
        domains = sorted({node.domain for node in self.nodes} - {""})
        opsets = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(domain, 1) for domain in domains)]
        return load(helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=self.functions))

    def feed(self, batch: int = 2, height: int = HEIGHT) -> Feed:
        sizes = {"batch": batch, "height": height}
        shapes = {name: [sizes.get(size, size) for size in shape] for name, shape in self.inputs.items()}
        return {name: self.rng.standard_normal(shape).astype(np.float32) for name, shape in shapes.items()}


def _total(maps: tuple[Map, ...]) -> int:
    return sum(x.channels for x in maps)
