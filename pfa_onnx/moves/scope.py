"""Which moves a request allows."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from pfa_onnx.channels import Group
from pfa_onnx.errors import BadInput
from pfa_onnx.graph import Layer
from pfa_onnx.moves.branches import find_branches
from pfa_onnx.options import Options
from pfa_onnx.plan import BRANCH, RANK, UNITS, Key
from pfa_onnx.subject import Subject


@dataclass(frozen=True)
class Scope:
    groups: list[Group]
    factorizable: list[Layer]
    branches: dict[str, list[str]]  # the nodes of each, by its last layer
    excluded: dict[str, str]  # group key or layer name -> why it must stay whole

    @property
    def keys(self) -> list[Key]:
        """Of all its moves."""
        names = {
            UNITS: [g.key for g in self.groups],
            RANK: [each.name for each in self.factorizable],
            BRANCH: [*self.branches],
        }
        return [(kind, name) for kind in names for name in names[kind]]

    @property
    def readers(self) -> set[str]:
        """The layers whose inputs must be observed."""
        read = {name for group in self.groups for name in group.reads}
        return read | {layer.name for layer in self.factorizable} | set(self.branches)


def find_scope(subject: Subject, options: Options, synthetic: bool) -> Scope:
    excluded = _protected(subject, options)
    shared = set() if options.asked in ("macs", "speedup", "recipe") else _sharing_weights(subject)
    excluded = dict.fromkeys(shared, "its weight is shared, and a cut would add a copy of it") | excluded
    for group in subject.channels.groups:
        if kept := next((name for name in group.writes if name in excluded), None):
            excluded[group.key] = excluded[kept]
        elif reader := next((name for name in group.reads if name in shared), None):
            excluded[group.key] = f"{reader} reads it with a shared weight, and a cut would add a copy of that"
        elif synthetic and group.residual:
            excluded[group.key] = "a residual stream stays whole without --data"
    groups = [group for group in subject.channels.groups if group.key not in excluded]
    if synthetic or options.paper or not options.factorize or options.asked in ("kl", "energy"):
        return Scope(groups, [], {}, excluded)
    factorizable = [layer for layer in subject.layers.values() if layer.factorizable and layer.name not in excluded]
    branches = {name: nodes for name, nodes in find_branches(subject).items() if excluded.keys().isdisjoint(nodes)}
    return Scope(groups, factorizable, branches, excluded)


def _sharing_weights(subject: Subject) -> set[str]:
    """The layers whose weight is not charged to them, because something else reads it too."""
    found = {each.node for each in subject.charges if each.is_weight and not each.params}
    return {name for name, layer in subject.layers.items() if name in found and layer.output is not None}


def _protected(subject: Subject, options: Options) -> dict[str, str]:
    """A pattern may match a layer's name, its node's name or its weight's name."""
    names = {
        name: (name, layer.node.name, layer.node.input[layer.weight_index]) for name, layer in subject.layers.items()
    }
    protected = {}
    for pattern in [options.keep] if isinstance(options.keep, str) else options.keep:
        matches = [name for name, each in names.items() if any(fnmatchcase(n, pattern) or n == pattern for n in each)]
        if not matches:
            example = f", such as {next(iter(names))}" if names else ""
            raise BadInput(
                f"--keep {pattern} matches no layer. Give a name from the summary of a --dry-run{example}; "
                "* stands for any text."
            )
        protected.update(dict.fromkeys(matches, f"protected by --keep {pattern}"))
    return protected
