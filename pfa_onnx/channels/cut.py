"""One cut: which entries stay, and the edits that give a node new sizes.

Shape arithmetic is never interpreted. It goes on seeing the original sizes (see `rules/shapes.py`), and only the
entries that must change are replaced, in a new operand for the node that consumes them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from onnx import NodeProto
from onnx.helper import make_node

from pfa_onnx.channels.labels import Labels, Shape
from pfa_onnx.graph import Edit, attribute


@dataclass(frozen=True)
class Take:
    """An operand whose slices along `axis` have these labels."""

    node: NodeProto
    index: int
    axis: int
    labels: Labels
    at_run_time: bool  # a Gather picks those that stay, where otherwise a constant is cut


@dataclass(frozen=True)
class CutAxis:
    """The one axis along which a tensor can shrink, and the unit of each run of entries on it."""

    axis: int
    units: np.ndarray


@dataclass(frozen=True)
class Cut:
    edit: Edit
    axes: Mapping[str, CutAxis]
    unit_of: np.ndarray  # by label
    unit_stays: np.ndarray

    def changes(self, tensor: str) -> bool:
        return tensor in self.axes and not self.unit_stays[self.axes[tensor].units].all()

    def stay(self, labels: Labels) -> np.ndarray:
        return self.unit_stays[self.unit_of[labels]]

    def staying(self, tensor: str, axis: int) -> np.ndarray:
        """For each entry along `axis`, whether it stays."""
        length = self.edit.graph.tensors[tensor].shape[axis]
        along = self.axes.get(tensor)
        if along is None or along.axis != axis:
            return np.ones(length, bool)
        return np.repeat(self.unit_stays[along.units], length // len(along.units))

    def shape(self, tensor: str) -> Shape:
        """The traced shape after the cut."""
        shape = list(self.edit.graph.tensors[tensor].shape)
        if along := self.axes.get(tensor):
            shape[along.axis] = shape[along.axis] // len(along.units) * int(self.unit_stays[along.units].sum())
        return tuple(shape)

    def kept(self, labels: Labels | None) -> np.ndarray | None:
        """The indices of the labels that stay, or None if all do."""
        stays = None if labels is None else self.stay(labels)
        return None if stays is None or stays.all() else np.flatnonzero(stays)

    def take(self, take: Take) -> None:
        if (kept := self.kept(take.labels)) is None:
            return
        if take.at_run_time:
            operands = self.edit.node(take.node).input
            indices = self.edit.constant("kept", kept.astype(np.int64), take.node)
            operands[take.index] = self._compute(take.node, "Gather", [operands[take.index], indices], axis=take.axis)
        else:
            self.edit.take(take.node, take.index, take.axis, kept)

    def resize(self, node: NodeProto, index: int, axes: Sequence[int] | None = None) -> None:
        """Update an operand that lists the sizes of the node's output along `axes` (by default, the last ones)."""
        graph, output = self.edit.graph, node.output[0]
        traced, axis = graph.tensors[output], self.axes[output].axis
        name = node.input[index]
        sizes = graph.constant(name) if graph.is_constant(name) else graph.tensors[name].value
        assert sizes is not None
        listed = list(range(len(traced.shape) - sizes.size, len(traced.shape)) if axes is None else axes)
        # -1 (infer), 0 (copy) and 1 (broadcast) mean the right thing after the cut too.
        if axis not in listed or sizes[listed.index(axis)] <= 1:
            return
        after = self.shape(output)
        if traced.dynamic[axis]:
            self.rescale(node, index, [traced.shape[a] for a in listed], [after[a] for a in listed])
        else:
            self.set_entries(node, index, {listed.index(axis): after[axis]})

    def rescale(self, node: NodeProto, index: int, before: Sequence[int], after: Sequence[int]) -> None:
        """Multiply an operand's entries by after / before, which is exact also for a size like batch × heads."""
        edit, common = self.edit, np.gcd(before, after)
        factor = edit.constant("size_factor", (after // common).astype(np.int64), node)
        divisor = edit.constant("size_divisor", (before // common).astype(np.int64), node)
        product = self._compute(node, "Mul", [edit.node(node).input[index], factor])
        edit.node(node).input[index] = self._compute(node, "Div", [product, divisor])

    def set_listed(self, node: NodeProto, name: str, index: int, entries: Mapping[int, int]) -> None:
        """Change entries of a list that older opsets give as an attribute and newer ones as an input."""
        if index < len(node.input):
            self.set_entries(node, index, entries)
        else:
            self.edit.set_attribute(node, name, [entries.get(at, old) for at, old in enumerate(attribute(node, name))])

    def set_entries(self, node: NodeProto, index: int, entries: Mapping[int, int]) -> None:
        """Give `node` an integer operand that has these entries, and the old operand's elsewhere."""
        edit, name = self.edit, node.input[index]
        traced = edit.graph.tensors[name]
        if edit.graph.is_constant(name) or len(entries) == traced.shape[0]:
            values = edit.graph.constant(name).copy() if len(entries) < traced.shape[0] else np.zeros(len(entries))
            values[list(entries)] = list(entries.values())
            edit.node(node).input[index] = edit.constant("sizes", values.astype(traced.dtype), node)
            return
        # Exporters join single sizes with a Concat, and runtimes look for just that, so reuse its operands.
        singles = self._single_entries(name)
        pieces = []
        for is_new, run in groupby(range(traced.shape[0]), key=entries.__contains__):
            positions = list(run)
            if is_new:
                pieces += [edit.constant("size", np.array([entries[at]], traced.dtype), node) for at in positions]
            elif all(at in singles for at in positions):
                pieces += [singles[at] for at in positions]
            else:
                picked = edit.constant("size_positions", np.array(positions, np.int64), node)
                pieces.append(self._compute(node, "Gather", [edit.node(node).input[index], picked]))
        edit.node(node).input[index] = self._compute(node, "Concat", pieces, axis=0)

    def _single_entries(self, vector: str) -> dict[int, str]:
        """By position, the entries of `vector` that exist as tensors of their own."""
        graph = self.edit.graph
        source = graph.producer.get(vector)
        if source is None or source.op_type != "Concat" or vector in graph.sealed:
            return {}
        lengths = [graph.tensors[name].shape[0] for name in source.input]
        names = self.edit.node(source).input
        return {sum(lengths[:at]): name for at, name in enumerate(names) if lengths[at] == 1}

    def _compute(self, before: NodeProto, operator: str, inputs: list[str], **attributes: Any) -> str:
        output = self.edit.fresh(f"cut_{operator.lower()}")
        self.edit.insert_before(before, [make_node(operator, inputs, [output], name=output, **attributes)])
        return output
