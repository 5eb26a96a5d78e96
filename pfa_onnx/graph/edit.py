"""Change a model's nodes and constants, wherever and however the file keeps them."""

from dataclasses import replace
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from pfa_onnx.graph.draft import Draft
from pfa_onnx.graph.model import Model
from pfa_onnx.graph.nodes import attribute, copied, operand
from pfa_onnx.graph.patching import patched
from pfa_onnx.graph.quantization import Grid
from pfa_onnx.graph.storage import is_float
from pfa_onnx.graph.values import Spool, Value
from pfa_onnx.graph.view import Graph

DEQUANTIZE, QUANTIZE = "DequantizeLinear", "QuantizeLinear"
PACKING = {DEQUANTIZE, QUANTIZE, "Cast", "Transpose", "Identity"}
LONGEST_PACKING = 6
BIASED = {"Conv", "ConvTranspose", "Gemm"}


class Edit(Draft):
    """A patch on the user's own model. Nodes are named by the Graph's, and the Graph never changes."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._spool = Spool()

    def value(self, node: NodeProto, index: int) -> np.ndarray:
        """The current value of a constant operand, dequantised. Do not write to it."""
        return self._value(self.current(node).input[index]).read()

    def constant(self, hint: str, array: np.ndarray, near: NodeProto) -> str:
        """The name of a new constant that the nodes around `near` can read."""
        return self.add_value(hint, self._spool.keep(np.asarray(array)), near)

    def set_attribute(self, node: NodeProto, name: str, value: Any) -> None:
        entries, new = self.node(node).attribute, helper.make_attribute(name, value)
        (next((entry for entry in entries if entry.name == name), None) or entries.add()).CopyFrom(new)

    def set_operand(self, node: NodeProto, index: int, array: np.ndarray) -> None:
        """Give this node alone a new constant operand, in the type and packing of the old one."""
        node, array = self.node(node), np.asarray(array)
        if not self._is_packed(operand(node, index)):
            array = array.astype(self._dtype(node, index, array), copy=False)
            self._bind(node, index, self._spool.keep(array))
            return
        source = self._own_source(node, index)
        if source.op_type != DEQUANTIZE:
            self.set_operand(source, 0, array.transpose(np.argsort(_permutation(source, array.ndim))))
        elif self._grid(source).zero.dtype == np.int32:
            self._quantize(source, array, self._bias_grid(node, source, array))
        else:
            self._quantize(source, array, self._grid(source).fitted(array, self.value(source, 0)))
            if index == 1 and node.op_type in BIASED and self._is_packed(operand(node, 2)):
                self.set_operand(node, 2, self.value(node, 2))  # an integer bias shares the weight's scale

    def take(self, node: NodeProto, index: int, axis: int, kept: np.ndarray) -> None:
        """Keep these slices of a constant operand, exactly. Only a cut through quantised blocks rounds again."""
        node, kept = self.node(node), np.array(kept, np.intp)
        old = self._value(node.input[index])
        axis %= len(old.shape)
        if np.array_equal(kept, np.arange(old.shape[axis])):
            return
        if not self._is_packed(node.input[index]):
            self._bind(node, index, old.take(kept, axis))
            return
        source = self._own_source(node, index)
        if source.op_type in (QUANTIZE, DEQUANTIZE):
            grid = self._grid(source)
            along = grid.axis % len(old.shape) == axis
            slices = kept[:: grid.block] // grid.block if grid.block and along else kept
            if grid.block and along and not np.array_equal(slices.repeat(grid.block)[: len(kept)], kept // grid.block):
                self.set_operand(node, index, old.read().take(kept, axis))
                return
            if grid.block or (along and grid.scale.size > 1):
                for position in filter(lambda position: operand(source, position), (1, 2)):
                    self.take(source, position, axis if grid.block else 0, slices)
        self.take(source, 0, _permutation(source, len(old.shape))[axis], kept)

    def bypass(self, node: NodeProto, index: int) -> None:
        """Pass one operand straight on. An Identity keeps the output's name, and every runtime removes it."""
        now = self.current(node)
        self.replace(node, [helper.make_node("Identity", [now.input[index]], [now.output[0]], now.name)])

    def finish(self) -> Model:
        """The edited model. With external data, it has a temporary folder that lives as long as it does."""
        return patched(self)

    def _bind(self, node: NodeProto, index: int, value: Value) -> None:
        old = operand(node, index)
        origin = self.origin.get(old, old)
        node.input.extend([""] * (index + 1 - len(node.input)))
        node.input[index] = self.add_value(origin or f"{node.output[0]}_operand{index}", value, node)
        if self.graph.is_constant(origin):
            self.origin[node.input[index]] = origin

    def _dtype(self, node: NodeProto, index: int, array: np.ndarray) -> np.dtype:
        """The type of the operand that `array` replaces. An added float one, such as a bias, follows the others."""
        for name in [operand(node, index), *(node.input[:2] if is_float(array.dtype) else [])]:
            known = self.values.get(name) or self.graph.tensors.get(self.origin.get(name, name))
            if known and (name == operand(node, index) or (is_float(known.dtype) and node.op_type != "Resize")):
                return known.dtype
        return array.dtype

    def _is_packed(self, name: str) -> bool:
        """Whether a constant is kept in fewer bits than it is read in. Any other computed one is simply stored."""
        for _ in range(LONGEST_PACKING):
            source = self.source(name)
            if source is None or source.op_type not in PACKING or name in self.graph.flat.links:
                return False
            if not self._is_constant(source.input[0]):
                return False
            if source.op_type in (QUANTIZE, DEQUANTIZE):
                return True
            if source.op_type == "Cast":
                types = [self.graph.tensors.get(self.origin.get(n, n)) for n in (source.input[0], name)]
                return all(known is not None and is_float(known.dtype) for known in types)
            name = source.input[0]
        return False

    def _is_constant(self, name: str) -> bool:
        return name in self.values or name in self.origin or self.graph.is_constant(name)

    def _own_source(self, node: NodeProto, index: int) -> NodeProto:
        """A copy, for this operand alone, of the node that computes it."""
        name = node.input[index]
        source = self.source(name)
        assert source is not None
        origin, own = self.origin.get(name, name), copied(source)
        own.output[0] = node.input[index] = self.fresh(origin)
        own.name = own.name and self.fresh(own.name)
        self.origin[own.output[0]] = origin
        self.insert_before(source, [own])
        return own

    def _value(self, name: str, depth: int = LONGEST_PACKING) -> Value:
        if name in self.values:
            return self.values[name]
        source = self.source(name)
        if source is None or not self._is_packed(name) or (depth <= 0 and name not in self.origin):
            traced, graph = self.graph.tensors[name], self.graph
            return Value(traced.shape, traced.dtype, lambda: graph.constant(name))
        inner = self._value(source.input[0], depth - 1)
        if source.op_type == DEQUANTIZE:
            grid = self._grid(source)
            return Value(inner.shape, grid.scale.dtype, lambda: grid.dequantize(inner.read()))
        if source.op_type == QUANTIZE:
            grid = self._grid(source)
            return Value(inner.shape, grid.zero.dtype, lambda: grid.quantize(inner.read()))
        order = _permutation(source, len(inner.shape))
        dtype = helper.tensor_dtype_to_np_dtype(attribute(source, "to")) if source.op_type == "Cast" else inner.dtype
        shape = tuple(inner.shape[axis] for axis in order)
        return Value(shape, dtype, lambda: inner.read().transpose(order).astype(dtype, copy=False))

    def _grid(self, node: NodeProto) -> Grid:
        scale = self.value(node, 1)
        if operand(node, 2):
            zero = self.value(node, 2).reshape(scale.shape)
        else:
            levels = node.output[0] if node.op_type == QUANTIZE else node.input[0]
            zero = np.zeros(
                scale.shape, (self.values.get(levels) or self.graph.tensors[self.origin.get(levels, levels)]).dtype
            )
        return Grid(scale, zero, attribute(node, "axis", 1), attribute(node, "block_size", 0))

    def _bias_grid(self, node: NodeProto, source: NodeProto, bias: np.ndarray) -> Grid:
        """Integer kernels take a bias in steps of the input's scale times the weight's, whatever the file says."""
        grid = self._grid(source)
        scale = grid.scale if grid.scale.size in (1, bias.size) else grid.scale.min(keepdims=True).repeat(bias.size)
        makers = [self.source(name) or self.graph.producer.get(name) for name in node.input[:2]]
        scales = [self.current(maker).input[1] for maker in makers if maker and maker.op_type == DEQUANTIZE]
        if node.op_type in BIASED and len(scales) == 2 and all(map(self._is_constant, scales)):
            of_input, of_weight = (self._value(name).read() for name in scales)
            if of_input.size == 1 and of_weight.size in (1, bias.size):
                scale = of_weight.reshape(-1) * of_input.reshape(())
                scale = scale.reshape(grid.scale.shape) if scale.size == grid.scale.size else scale
        return replace(grid, scale=scale, zero=np.zeros(scale.shape, np.int32), axis=-1)

    def _quantize(self, source: NodeProto, array: np.ndarray, grid: Grid) -> None:
        """Make a DequantizeLinear give `array`. Training tools keep float weights behind a QuantizeLinear."""
        nodes, inner = [source], self.source(source.input[0])
        if inner is not None and inner.op_type == QUANTIZE:
            nodes.append(self._own_source(source, 0))
            self.set_operand(nodes[1], 0, array)
        else:
            self._bind(source, 0, self._spool.keep(grid.quantize(array)))
        for node in nodes:
            for index, part in [(1, grid.scale), (2, grid.zero)]:
                present = bool(operand(node, index))
                if (not np.array_equal(self.value(node, index), part)) if present else part.astype(np.float32).any():
                    self._bind(node, index, self._spool.keep(part))


def _permutation(node: NodeProto, rank: int) -> list[int]:
    """Which axis of its operand each axis of a packing node's output is."""
    return attribute(node, "perm", list(range(rank))[::-1]) if node.op_type == "Transpose" else list(range(rank))
