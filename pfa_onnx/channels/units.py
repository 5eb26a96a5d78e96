"""From labels to units: the sets of labels that go together, once every rule has run."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pfa_onnx.channels.cut import CutAxis
from pfa_onnx.channels.flow import Flow, Mark
from pfa_onnx.channels.labels import Labels, collapse, first, varying
from pfa_onnx.channels.line_up import line_up

PINNED = 0  # the unit of every pinned label


@dataclass(frozen=True)
class Units:
    of: np.ndarray  # by label: its unit, or PINNED
    component: np.ndarray  # by label: as `of`, but pinned labels are still apart, each set with its own reason
    axes: dict[str, CutAxis]  # the tensors that hold any unit that is not pinned


def find_units(flow: Flow) -> Units:
    component = _keep_dense(flow, _merge(np.arange(flow.count), flow.unions))
    unit_of = _unit_of(flow, component)
    # Only now is it known along which axis each tensor is cut. Lining up a rotary table or a mask any earlier would
    # pin the heads for the sake of the head size, which is never cut.
    line_up(flow, unit_of, heads=unit_of[flatten(flow.marks[Mark.HEADS])])
    unit_of = _unit_of(flow, component)
    by_array = {id(labels): _cut_axis(unit_of[labels]) for labels in _distinct(list(flow.labels.values()))}
    axes = {tensor: axis for tensor, labels in flow.labels.items() if (axis := by_array[id(labels)])}
    return Units(unit_of, component, axes)


def flatten(arrays: Sequence[Labels]) -> Labels:
    return np.concatenate([np.zeros(0, np.int32), *(labels.ravel() for labels in arrays)])


def _distinct(arrays: Sequence[Labels]) -> list[Labels]:
    return list({id(labels): labels for labels in arrays}.values())


def _merge(component: np.ndarray, unions: Sequence[tuple[Labels, Labels]]) -> np.ndarray:
    left, right = (component[flatten([pair[side] for pair in unions])] for side in (0, 1))
    edges = coo_array((np.ones(len(left), bool), (left, right)), shape=(len(component),) * 2)
    return connected_components(edges, directed=False)[1][component]


def _unit_of(flow: Flow, component: np.ndarray) -> np.ndarray:
    pinned = np.zeros(len(component), bool)
    pinned[component[flatten(_distinct([labels for labels, _ in flow.pins]))]] = True
    return np.where(pinned[component], PINNED, component)


def _keep_dense(flow: Flow, component: np.ndarray) -> np.ndarray:
    """Where units vary along several axes of a tensor, keep the longest and tie the others: a cut leaves no holes."""
    crossed = {id(labels): name for name, labels in flow.labels.items() if len(varying(labels)) > 1}
    names = list(crossed.values())
    while True:
        unit_of = _unit_of(flow, component)
        found = {name: collapse(unit_of[flow.labels[name]]) for name in names}
        names = [name for name in names if len(varying(found[name])) > 1]
        if not names:
            return component
        done = len(flow.unions)
        for name in names:
            shorter = sorted(varying(found[name]), key=found[name].shape.__getitem__)[:-1]
            flow.tie(flow.graph.producer[name], flow.labels[name], shorter, "spreads them over several axes")
        component = _merge(component, flow.unions[done:])


def _cut_axis(units: np.ndarray) -> CutAxis | None:
    if not units.any():
        return None
    axes = varying(units)
    if len(axes) > 1:
        axes = varying(collapse(units)) or axes
    return CutAxis(axes[0], first(units, [axis for axis in range(units.ndim) if axis != axes[0]]).ravel())
