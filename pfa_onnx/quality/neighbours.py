"""Score embeddings and rankers as they are used: by the order in which they put things."""

import numpy as np

NEIGHBOURS = 10
# The original's order is not the truth, so a change of it is partly harmless. On STS Benchmark's training pairs, MiniLM
# lost half as many points of Spearman as of nDCG against itself.
HARMFUL = 0.5
MOST_COMPARED = 2048  # samples among which neighbours are sought


def neighbours_lost(before: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of the first embeddings: the DCG of its nearest neighbours that is lost, and the original's.

    A neighbour's gain is its similarity in the original, above the usual one. So swapping two that were equally near
    costs nothing.
    """
    old, new = _similarities(before), _similarities(after)
    count = max(1, min(NEIGHBOURS, len(old) // 8))
    usual = np.where(np.isfinite(old), old, 0).sum(1, keepdims=True) / max(1, len(old) - 1)
    gains, discount = np.where(np.isfinite(old), old - usual, 0), 1 / np.log2(2 + np.arange(count))
    ideal, found = (np.take_along_axis(gains, _nearest(each, count), 1) @ discount for each in (old, new))
    return HARMFUL * (ideal - found).clip(0, ideal.clip(min=0)), ideal


def embedding_details(before: np.ndarray, after: np.ndarray) -> dict[str, float]:
    details = {"cosine": float((_directions(before) * _directions(after)).sum(1).mean())}
    if len(before) > 2 * NEIGHBOURS:
        old, new = (_nearest(_similarities(each), NEIGHBOURS) for each in (before, after))
        details["percent_of_top_10_neighbours_kept"] = 100 * float((old[:, :, None] == new[:, None]).any(2).mean())
    return details


def ranks_lost(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """For each score. The mean is 1 less Spearman's correlation."""
    old, new = (each.argsort(kind="stable").argsort() for each in (before, after))
    return 6 * np.square(old - new) / max(1, len(before) ** 2 - 1)


def _directions(vectors: np.ndarray) -> np.ndarray:
    some = vectors[:MOST_COMPARED].astype(np.float64)
    return some / np.maximum(np.linalg.norm(some, axis=1, keepdims=True), 1e-30)


def _similarities(vectors: np.ndarray) -> np.ndarray:
    directions = _directions(vectors)
    similarity = directions @ directions.T
    np.fill_diagonal(similarity, -np.inf)
    return similarity


def _nearest(similarity: np.ndarray, count: int) -> np.ndarray:
    return np.argsort(-similarity, axis=1, kind="stable")[:, :count]
