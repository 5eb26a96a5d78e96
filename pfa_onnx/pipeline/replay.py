"""Check that a stored recipe fits the model."""

from collections.abc import Mapping
from difflib import get_close_matches
from numbers import Integral
from typing import Any

from pfa_onnx.errors import BadInput
from pfa_onnx.moves import Catalogue, Scope, break_even_rank
from pfa_onnx.recipe import Recipe
from pfa_onnx.subject import Subject

MOST_NAMED = 3


def fitted(recipe: Recipe, subject: Subject, scope: Scope) -> tuple[Recipe, Scope]:
    """The recipe without what it leaves whole, and the scope of what is left."""
    layers = {layer.name: layer for layer in scope.factorizable}
    faults = _faults("group", recipe.units, {key: group.size for key, group in subject.groups.items()}, "units")
    faults += _faults(
        "layer", recipe.ranks, {name: break_even_rank(each) for name, each in layers.items()}, "as its rank"
    )
    faults += _faults("residual branch", dict.fromkeys(recipe.removed, 1), dict.fromkeys(scope.branches, 1), "")
    units = {
        key: kept for key, kept in recipe.units.items() if key in subject.groups and kept != subject.groups[key].size
    }
    faults += [f"group {key} is {scope.excluded[key]}" for key in units if key in scope.excluded]
    _refuse(faults)
    branches = {name: scope.branches[name] for name in recipe.removed}
    gone = {node for nodes in branches.values() for node in nodes}
    ranks = {name: rank for name, rank in recipe.ranks.items() if name not in gone}
    # A factorised layer's readers are observed too, as they decide which of its filters matter.
    groups = [group for group in scope.groups if group.key in units or not ranks.keys().isdisjoint(group.writes)]
    return Recipe(units, ranks, tuple(branches)), Scope(groups, [layers[n] for n in ranks], branches, scope.excluded)


def check_moves(recipe: Recipe, catalogue: Catalogue) -> None:
    """What only the observation can tell."""
    faults = [f"layer {name} cannot be factorised" for name in recipe.ranks if name not in catalogue.principals]
    faults += [
        f"the units of group {key} cannot be ranked, so it must keep all {size}"
        for key, kept in recipe.units.items()
        if len(catalogue.orders[key].units) < (size := catalogue.subject.groups[key].size) - kept
    ]
    _refuse(faults)


def _refuse(faults: list[str]) -> None:
    if faults:
        more = f"; and {len(faults) - MOST_NAMED} more" * (len(faults) > MOST_NAMED)
        raise BadInput(
            f"The recipe does not fit: {'; '.join(faults[:MOST_NAMED])}{more}.\n"
            "Start from this model's own (--dry-run --report recipe.json). "
            "--keep, --no-factorize and --method paper each rule out some moves."
        )


def _faults(kind: str, given: Mapping[str, Any], most: Mapping[str, int], unit: str) -> list[str]:
    faults = []
    for name, size in given.items():
        if name not in most:
            near = "".join(f" (did you mean {each}?)" for each in get_close_matches(name, most, 1))
            faults.append(f"there is no {kind} {name} that can be changed so{near}")
        elif not isinstance(size, Integral) or not 1 <= int(size) <= most[name]:
            faults.append(f"{kind} {name} can have 1 to {most[name]} {unit}, not {size}")
    return faults
