"""Work in a file that cannot be cut or cannot be counted, and what to do about it."""

from collections import Counter
from collections.abc import Iterable

from onnx import NodeProto

from pfa_onnx.graph import Graph, attribute, uncounted
from pfa_onnx.subject import Subject

QOPERATORS = ("QLinearConv", "QLinearMatMul", "QGemm", "DynamicQuantizeLSTM", "QAttention")
FEW_BITS = ("MatMulNBits", "MatMulBnb4")
PRUNE_THE_FLOAT_MODEL = "Prune the float model, and quantise the result."
PRUNE_THE_EXPORT = "Prune the model as it was exported, and optimise the result."
NAMED_NODES = 3


def locked_work(subject: Subject, least_share: float = 0.01) -> list[str]:
    """The MACs of nodes whose weights a quantiser or an optimiser has put out of reach: a sentence for each form."""
    graph, macs = subject.graph, Counter[str]()
    for charge in subject.charges:
        macs[charge.node] += round(charge.macs)
    nodes: dict[tuple[str, str], list[NodeProto]] = {}
    for node in graph.nodes:
        if macs[node.output[0]] and node.output[0] not in subject.layers and (form := _form(node)):
            nodes.setdefault(form, []).append(node)
    return [
        f"{share:.0%} of the MACs cannot be cut: they are in {_counted(found)}, {how}. {advice}"
        for (how, advice), found in nodes.items()
        if (share := sum(macs[node.output[0]] for node in found) / macs.total()) >= least_share
    ]


def _form(node: NodeProto) -> tuple[str, str] | None:
    if node.op_type in FEW_BITS:
        return f"with {attribute(node, 'bits', 4)}-bit weights", PRUNE_THE_FLOAT_MODEL
    if node.op_type in QOPERATORS:
        return "quantised in the QOperator format", PRUNE_THE_FLOAT_MODEL
    if node.op_type in ("ConvInteger", "MatMulInteger", "DynamicQuantizeMatMul", "MatMulIntegerToFloat"):
        return "quantised in an unusual way", PRUNE_THE_FLOAT_MODEL
    if node.domain == "com.microsoft.nchwc":
        return "in the NCHWc layout that onnxruntime's ORT_ENABLE_ALL writes for one processor", PRUNE_THE_EXPORT
    if node.domain and node.op_type in ("Attention", "FusedConv", "FusedGemm"):
        return "fused by onnxruntime with a cache or a further option", PRUNE_THE_EXPORT
    return None


def _counted(nodes: Iterable[NodeProto]) -> str:
    counts = Counter(node.op_type for node in nodes)
    return " and ".join(f"{count} {operator} node{'s' * (count > 1)}" for operator, count in counts.items())


def uncounted_work(graph: Graph) -> str | None:
    """What must be said beside any figure for this model's MACs."""
    if not (nodes := uncounted(graph)):
        return None
    names = ", ".join(f"'{node.name or node.output[0]}'" for node in nodes[:NAMED_NODES])
    return (
        f"The MACs leave out {_counted(nodes)} ({names}{', ...' * (len(nodes) > NAMED_NODES)}), whose work cannot be "
        "counted and may be large. To hold the whole model to a budget, use --speedup."
    )
