"""PFA's recipes, from layers to groups."""

from collections.abc import Sequence

from pfa_onnx.channels import Group
from pfa_onnx.observe import Observation


def recipe_floors(
    observation: Observation, groups: Sequence[Group], energy: float | None, needs_rows: bool = True
) -> dict[str, int]:
    """The units that each group keeps under PFA-En at `energy`, or PFA-KL without: its writers' largest share.

    Too few rows for a layer's spectrum keep it whole, unless it is a budget that asks, and `needs_rows` is off.
    """
    return {
        group.key: max(_units(observation, group, name, energy, needs_rows) for name in group.writes)
        for group in groups
    }


def _units(observation: Observation, group: Group, writer: str, energy: float | None, needs_rows: bool) -> int:
    responses = observation.responses.get(writer)
    if responses is None or (needs_rows and not responses.enough):
        return group.size
    return -(-responses.count(energy) * group.size // len(responses.dead))
