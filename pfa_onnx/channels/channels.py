"""Run the rules over a graph, and hold the answer."""

from collections.abc import Mapping, Sequence

import numpy as np

from pfa_onnx.channels.cut import Cut
from pfa_onnx.channels.flow import Flow, Mark
from pfa_onnx.channels.groups import NO_GROUP, Group, find_groups, find_reach, find_reasons
from pfa_onnx.channels.rules import apply_rule
from pfa_onnx.channels.units import find_units
from pfa_onnx.graph import Edit, Graph, Layer, cut_layer


class Channels:
    """What can be cut. Whichever units are kept, the cut model equals the original with the others' reads zeroed."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._units = find_units(flow)
        self._grouping = find_groups(flow, self._units)
        self.groups: list[Group] = self._grouping.groups
        self.whole: dict[str, str] = find_reasons(flow, self._units, self._grouping)
        self.reach: float = find_reach(flow, self._units, self._grouping)

    def along(self, tensor: str, axis: int) -> dict[str, int]:
        """For each group on that axis of an activation, the entries that one of its units has there."""
        found = self._units.axes.get(tensor)
        if found is None or found.axis != axis % self._flow.rank(tensor):
            return {}
        run = self._flow.shape(tensor)[axis] // len(found.units)
        indices, counts = np.unique(self._grouping.group_of[found.units], return_counts=True)
        present = [(self.groups[index], int(count)) for index, count in zip(indices, counts) if index != NO_GROUP]
        return {group.key: count * run // group.size for group, count in present}

    def cut(self, edit: Edit, kept: Mapping[str, np.ndarray]) -> None:
        """Keep these units of each group, by index. A group that is not named stays whole."""
        stays = np.ones(self._flow.count, bool)
        for key, indices in kept.items():
            if not len(indices):
                raise ValueError(f"Group {key} must keep at least one unit.")
            members = self._grouping.members[key]
            stays[members] = False
            stays[members[indices]] = True
        cut = Cut(edit, self._units.axes, self._units.of, stays)
        for name, layer in self._flow.layers.items():
            inputs, outputs = cut.kept(self._flow.inputs.get(name)), cut.kept(self._flow.writes[name])
            if inputs is not None or outputs is not None:
                cut_layer(edit, layer, inputs, outputs)
        for take in self._flow.takes:
            cut.take(take)
        for tensor, fix in self._flow.fixes:
            if cut.changes(tensor):
                fix(cut)


def find_channels(graph: Graph, layers: Sequence[Layer]) -> Channels:
    flow = Flow(graph, layers)
    for node in graph.nodes:
        apply_rule(flow, node)
    for tensor in graph.outputs:
        if tensor in flow.labels:
            flow.pin(graph.producer[tensor], flow.labels[tensor], f"puts them in the model's output '{tensor}'")
            flow.mark(Mark.OUTPUT, flow.labels[tensor])
    for tensor, why in graph.sealed.items():
        if tensor in flow.labels:
            flow.pin(graph.producer[tensor], flow.labels[tensor], f"puts them in '{tensor}', which must stay: {why}")
    return Channels(flow)
