"""Change a model's nodes and constants, wherever and however the file keeps them."""

from typing import Any

import numpy as np
from onnx import NodeProto, helper

from pfa_onnx.graph.draft import Draft
from pfa_onnx.graph.model import Model
from pfa_onnx.graph.nodes import copied, operand, set_attribute
from pfa_onnx.graph.operands import (
    BIASED,
    DEQUANTIZE,
    QUANTIZE,
    bias_grid,
    dtype_in,
    grid_of,
    is_packed,
    permutation,
    value_of,
)
from pfa_onnx.graph.patching import patched
from pfa_onnx.graph.quantization import Grid
from pfa_onnx.graph.storage import is_float
from pfa_onnx.graph.values import Spool, Value
from pfa_onnx.graph.view import Graph


class Edit(Draft):
    """A patch on the user's own model. Nodes are named by the Graph's, and the Graph never changes."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._spool = Spool()

    def value(self, node: NodeProto, index: int) -> np.ndarray:
        """The current value of a constant operand, dequantised. Do not write to it."""
        return value_of(self, self.current(node).input[index]).read()

    def constant(self, hint: str, array: np.ndarray, near: NodeProto) -> str:
        """The name of a new constant that the nodes around `near` can read."""
        return self.add_value(hint, self._spool.keep(np.asarray(array)), near)

    def set_attribute(self, node: NodeProto, name: str, value: Any) -> None:
        set_attribute(self.node(node), name, value)

    def set_operand(self, node: NodeProto, index: int, array: np.ndarray) -> None:
        """Give this node alone a new constant operand, in the type and packing of the old one."""
        node, array = self.node(node), np.asarray(array)
        if not is_packed(self, operand(node, index)):
            array = array.astype(self._dtype_for(node, index, array), copy=False)
            self._bind(node, index, self._spool.keep(array))
            return
        source = self._own_source(node, index)
        if source.op_type != DEQUANTIZE:
            self.set_operand(source, 0, array.transpose(np.argsort(permutation(source, array.ndim)).tolist()))
        elif grid_of(self, source).zero.dtype == np.int32:
            self._quantize(source, array, bias_grid(self, node, grid_of(self, source), array))
        elif not np.array_equal(array, self.value(node, index)):
            self._quantize(source, array, grid_of(self, source).fitted(array, self.value(source, 0)))
            if index == 1 and node.op_type in BIASED and is_packed(self, operand(node, 2)):
                self.set_operand(node, 2, self.value(node, 2))  # an integer bias shares the weight's scale

    def take(self, node: NodeProto, index: int, axis: int, kept: np.ndarray) -> None:
        """Keep these slices of a constant operand, exactly. Only a cut through quantised blocks rounds again."""
        node, kept = self.node(node), np.array(kept, np.intp)
        old = value_of(self, node.input[index])
        axis %= len(old.shape)
        if np.array_equal(kept, np.arange(old.shape[axis])):
            return
        if not is_packed(self, node.input[index]):
            self._bind(node, index, old.take(kept, axis))
            return
        source = self._own_source(node, index)
        if source.op_type in (QUANTIZE, DEQUANTIZE):
            grid = grid_of(self, source)
            along = grid.axis % len(old.shape) == axis
            slices = kept[:: grid.block] // grid.block if grid.block and along else kept
            if grid.block and along and not np.array_equal(slices.repeat(grid.block)[: len(kept)], kept // grid.block):
                self.set_operand(node, index, old.read().take(kept, axis))
                return
            if grid.block or (along and grid.scale.size > 1):
                for position in filter(lambda position: operand(source, position), (1, 2)):
                    self.take(source, position, axis if grid.block else 0, slices)
        self.take(source, 0, permutation(source, len(old.shape))[axis], kept)

    def bypass(self, node: NodeProto, index: int) -> None:
        """Pass one operand straight on. An Identity keeps the output's name, and every runtime removes it."""
        now = self.current(node)
        self.replace(node, [helper.make_node("Identity", [now.input[index]], [now.output[0]], now.name or None)])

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

    def _dtype_for(self, node: NodeProto, index: int, array: np.ndarray) -> np.dtype:
        """The type of the operand that `array` replaces. An added float one, such as a bias, follows the data."""
        if (old := dtype_in(self, operand(node, index))) is not None:
            return old
        data = dtype_in(self, node.output[0])
        return data if data is not None and is_float(data) and is_float(array.dtype) else array.dtype

    def _own_source(self, node: NodeProto, index: int) -> NodeProto:
        """A copy, for this operand alone, of the node that computes it."""
        name = node.input[index]
        source = self.source(name)
        assert source is not None
        origin, own = self.origin.get(name, name), copied(source)
        own.output[0] = node.input[index] = self.fresh(origin)
        if own.name:
            own.name = self.fresh(own.name)
        self.origin[own.output[0]] = origin
        self.insert_before(source, [own])
        return own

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
