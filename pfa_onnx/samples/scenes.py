"""Group near-duplicates into scenes.

No one distance tells a repeat from a look-alike: two pairs of trousers are closer than two frames of a shaky video.
But look-alikes shade into the rest of the set, and repeats stand apart from it. So a scene is a cluster of the
minimum spanning tree whose own edges are much shorter than the edge that joins it to anything else.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Closeness:
    longest: float  # edge inside a scene; unrelated fingerprints are about 1.4 apart
    gap: float  # how many times longer the joining edge must be


LOOSE = Closeness(0.7, 1.5)
TIGHT = Closeness(0.3, 3)  # for plain measurements, where whole classes stand apart too
SAME = 1e-3
CELL = 1024  # the most samples compared with one another at once
PARTITIONS = 3


def find_scenes(points: np.ndarray, closeness: Closeness) -> np.ndarray:
    """For each fingerprint, the first sample of its scene: a number that the order of equal edges cannot change."""
    random = np.random.default_rng(0)
    rounds = PARTITIONS if len(points) > CELL else 1
    edges = np.concatenate([_spanning_trees(points, _cells(points, random)) for _ in range(rounds)])
    lengths = np.concatenate([_distances(points, part) for part in np.array_split(edges, len(edges) // 4096 + 1)])
    order = np.argsort(lengths, kind="stable")
    return _cut(len(points), edges[order].tolist(), lengths[order].tolist(), closeness)


def _distances(points: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    first, second = points[pairs.T]
    return np.linalg.norm(first - second, axis=1)


def _cells(points: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """[cells, size] indices: halves along random directions, which seldom part close neighbours."""
    levels = 0 if len(points) <= CELL else int(np.ceil(np.log2(len(points) / (CELL / 4))))
    cells = np.resize(np.arange(len(points)), (1, -(-len(points) // 2**levels) * 2**levels))
    for _ in range(levels):
        heights = (points @ random.standard_normal((points.shape[1],), np.float32))[cells]
        cells = np.take_along_axis(cells, heights.argsort(axis=1, kind="stable"), 1).reshape(2 * len(cells), -1)
    return cells


def _spanning_trees(points: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """[edges, 2]: Prim's algorithm, in several cells side by side."""
    edges = []
    for group in np.array_split(cells, -(-len(cells) // 32)):
        members, each = points[group], np.arange(len(group))
        products, squares = members @ members.transpose(0, 2, 1), (members**2).sum(2)
        nearest, via = np.full(group.shape, np.inf, np.float32), np.zeros_like(group)
        outside, newest = squares.copy(), np.zeros(len(group), int)
        for _ in range(group.shape[1] - 1):
            outside[each, newest] = nearest[each, newest] = np.inf
            reach = outside + squares[each, newest, None] - 2 * products[each, newest]
            np.copyto(via, group[each, newest, None], where=reach < nearest)
            np.minimum(nearest, reach, out=nearest)
            newest = nearest.argmin(1)
        edges.append(np.stack([group[:, 1:].ravel(), via[:, 1:].ravel()], 1))
    return np.concatenate(edges)


def _cut(count: int, edges: list[list[int]], lengths: list[float], closeness: Closeness) -> np.ndarray:
    """Join clusters by rising edge length, and keep the largest ones that stood apart."""
    leader = list(range(count))
    members = [[index] for index in range(count)]
    longest = [0.0] * count
    scenes = np.arange(count)
    for (a, b), length in zip(edges, lengths):
        a, b = leader[a], leader[b]
        if a == b:
            continue
        for side in (a, b):
            apart = length > closeness.gap * max(longest[side], SAME)
            if apart and len(members[side]) > 1 and longest[side] <= closeness.longest:
                scenes[members[side]] = min(members[side])
        if len(members[a]) < len(members[b]):
            a, b = b, a
        for index in members[b]:
            leader[index] = a
        members[a] += members[b]
        members[b], longest[a] = [], length
    # What is left joins nothing, so it has no gap to show, and must be closer to be one scene.
    for side in range(count):
        if members[side] and longest[side] <= 0.4 * closeness.longest:
            scenes[members[side]] = min(members[side])
    return scenes
