"""Principal filters: what a layer loses at each rank."""

from dataclasses import dataclass
from math import prod

import numpy as np

from pfa_onnx import pfa
from pfa_onnx.graph import Layer, Weights, read_weights
from pfa_onnx.moves.filters import unit_columns
from pfa_onnx.observe import Inputs, Observation
from pfa_onnx.shelf import Shelf, Shelved
from pfa_onnx.subject import Subject

EVEN_SHARE = 0.1  # of the emphasis, so that no filter counts for nothing


@dataclass(frozen=True)
class Principal:
    emphasis: np.ndarray  # per filter: what an error in it counts for
    directions: Shelved  # [filters × shifts, ranks]
    errors: np.ndarray  # by rank, from 0: the share of variance lost


def break_even_rank(layer: Layer) -> int:
    """Above it, two factors hold more weights than the layer."""
    rows, columns = layer.out_channels * prod(layer.kernel[1:]), layer.in_channels * prod(layer.kernel[:1])
    return rows * columns // (rows + columns)


def suits(layer: Layer, observation: Observation) -> bool:
    """Whether the layer's inputs were observed as its factors would read them."""
    seen = observation.inputs.get(layer.name)
    return seen is not None and len(seen.blocks[0].columns) == prod(layer.kernel[1:]) and break_even_rank(layer) > 0


def principal(subject: Subject, observation: Observation, layer: Layer, shelf: Shelf) -> Principal:
    seen, emphasis = observation.inputs[layer.name], _emphasis(subject, observation, layer)
    matrix = seen.blocks[0].scaled(read_weights(subject.graph, layer), emphasis)
    covariance = pfa.shrunk(seen.covariances[0](), seen.rows)
    directions, variances = pfa.principal_directions(matrix, covariance, break_even_rank(layer))
    return Principal(emphasis, shelf.put(directions), np.cumsum(variances[::-1])[::-1] / (variances.sum() or 1))


def _emphasis(subject: Subject, observation: Observation, layer: Layer) -> np.ndarray:
    """How strongly each filter's output reaches its readers' outputs, through whatever lies between."""
    worth = observation.inputs[layer.name].worth
    squared = np.maximum(worth / (worth.max() or 1), np.float32(1e-20))
    for group in subject.groups_written[layer.name]:
        if group.residual or not observation.inputs.keys() >= group.reads.keys():
            continue
        reaching = np.zeros(group.size)
        for name, channels in group.reads.items():
            seen, weights = observation.inputs[name], read_weights(subject.graph, subject.layers[name])
            for block, covariance in zip(seen.blocks, seen.covariances):
                by_column = np.square(block.scaled(weights, np.sqrt(seen.worth))).sum(axis=0) * covariance().diagonal()
                reaching += by_column[unit_columns(block, channels)].sum(axis=1)
        filters = group.writes[layer.name]
        leaving = observation.inputs[layer.name].output_variance[filters].sum(axis=1)
        if reaching.sum() > 0 and leaving.sum() > 0:
            gain = (reaching / reaching.sum()) / (leaving / leaving.sum() + 1e-4 / group.size)
            squared[filters] = (EVEN_SHARE + (1 - EVEN_SHARE) * gain)[:, None]
    return np.sqrt(squared)


def at_rank(layer: Layer, weights: Weights, seen: Inputs, found: Principal, rank: int) -> Weights:
    """The factors that the observation suggests. A repair finds better ones."""
    block, directions = seen.blocks[0], found.directions()[:, :rank]
    old, emphasis = block.matrix(weights), found.emphasis.repeat(len(block.columns))[:, None]
    first, second = (directions * emphasis).T @ old, directions / emphasis
    lost_mean = (old @ seen.means[0] - second @ (first @ seen.means[0])).reshape(layer.out_channels, -1).sum(axis=1)
    return Weights.of_factors(layer, first, second, weights.bias + layer.has_bias * lost_mean)
