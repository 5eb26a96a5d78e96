"""Put the edited parts of a fused node together again, so that the file keeps the kernels it was optimised for."""

from onnx import NodeProto

from pfa_onnx.graph.flatten import Scope
from pfa_onnx.graph.nodes import attribute, copied, operand, set_attribute, trimmed

Slots = dict[str, list[NodeProto]]  # a node of the graph -> the nodes that stand in its place


def fuse(scope: Scope, slots: Slots) -> None:
    """Replace the parts in `slots` by one node. If they are no longer wired as they were, they stay plain operators."""
    assert scope.node is not None and scope.fused is not None
    parts = [entry for entry in scope.entries if isinstance(entry, NodeProto)]
    if not any(part.output[0] in slots for part in parts):
        return
    formals, fused = list(scope.fused.input), copied(scope.node)
    inside = {name for part in parts if part.op_type != "Constant" for name in part.output}
    operands, before = [""] * len(formals), []
    for part, template in zip(parts, scope.fused.node):
        *inserted, now = slots.get(part.output[0], [part])
        before += inserted
        rewired = any(name in inside and operand(now, index) != name for index, name in enumerate(part.input))
        if now.op_type != part.op_type or rewired or any(inside.intersection(node.input) for node in inserted):
            return
        for index, formal in enumerate(template.input):
            if formal in formals:
                operands[formals.index(formal)] = operand(now, index)
        for entry in template.attribute:
            if entry.ref_attr_name and attribute(now, entry.name) != attribute(part, entry.name):
                set_attribute(fused, entry.name, attribute(now, entry.name))
    fused.input[:] = trimmed(operands)
    if sizes := attribute(fused, "qkv_hidden_sizes"):
        old, new = (attribute(node, "num_heads") for node in (scope.node, fused))
        set_attribute(fused, "qkv_hidden_sizes", [size // old * new for size in sizes])
    slots.update({part.output[0]: [] for part in parts})
    slots[parts[-1].output[0]] = [*before, fused]
