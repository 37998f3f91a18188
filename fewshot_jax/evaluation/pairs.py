"""Verification and retrieval over all pairs of images, in memory that grows with the images alone."""

import dataclasses
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int

LARGEST_SET = 200_000
FALSE_POSITIVE_RATES = {"1e-3": 1e-3, "1e-2": 1e-2}

_PAIRS_AT_ONCE = 2**22
# Positive floats sort as their bits do. Without the last 8, a bin is 0.003% of its distance wide.
_DROPPED_BITS = 8
# Distances under 2⁻²⁰ are rounding error in float32, and share the first bin.
_NEAREST, _FARTHEST = np.float32(2**-20), np.float32(4)
_FIRST_BIN, _LAST_BIN = (int(each.view(np.uint32)) >> _DROPPED_BITS for each in (_NEAREST, _FARTHEST))


@dataclasses.dataclass(frozen=True)
class PairScores:
    """The ROC curve of 'same class if the squared distance is below the threshold', and retrieval."""

    thresholds: Float[np.ndarray, "points"]
    false_positive_rates: Float[np.ndarray, "points"]
    recalls: Float[np.ndarray, "points"]
    precision_at_1: float
    map_at_r: float

    def summary(self) -> dict[str, float]:
        figures = {"auc": float(np.trapezoid(self.recalls, self.false_positive_rates))}
        for name, rate in FALSE_POSITIVE_RATES.items():
            point = np.searchsorted(self.false_positive_rates, rate, side="right") - 1
            figures[f"recall_at_{name}"] = float(self.recalls[point])
            figures[f"threshold_at_{name}"] = float(self.thresholds[point])
        return figures | {"precision_at_1": self.precision_at_1, "map_at_r": self.map_at_r}


def score_pairs(units: Float[np.ndarray, "count features"], labels: Int[np.ndarray, "count"]) -> PairScores:
    """`units` are embeddings of unit length. MAP@R is as in Musgrave et al. 2020."""
    bins = _LAST_BIN - _FIRST_BIN + 1
    histogram = np.zeros(2 * bins, np.int64)
    partners = np.bincount(labels)[labels] - 1
    ranks = np.arange(1, partners.max() + 1)
    first_hits = average_precisions = 0.0
    for rows, neighbours in _sorted_neighbours(units.astype(np.float32), labels):
        hits = neighbours[:, : len(ranks)] & 1
        keys = ((neighbours >> _DROPPED_BITS) - _FIRST_BIN) * 2 + (neighbours & 1)
        histogram += np.bincount(keys.ravel(), minlength=2 * bins)
        precisions = hits * (ranks <= partners[rows, None]) * hits.cumsum(1) / ranks
        first_hits += hits[:, 0].sum()
        average_precisions += (precisions.sum(1) / np.maximum(partners[rows], 1)).sum()

    counts = histogram.reshape(bins, 2)
    filled = np.flatnonzero(counts.any(1))
    rates = np.vstack([[0, 0], counts[filled].cumsum(0) / counts.sum(0)])
    upper_edges = ((filled + _FIRST_BIN + 1).astype(np.uint32) << _DROPPED_BITS).view(np.float32)
    queries = np.count_nonzero(partners)
    retrieval = float(first_hits / queries), float(average_precisions / queries)
    return PairScores(np.insert(upper_edges, 0, 0), rates[:, 0], rates[:, 1], *retrieval)


def _sorted_neighbours(units: np.ndarray, labels: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For a block of images, the others from near to far: each distance's bits, the last one 'same class'."""
    block = max(_PAIRS_AT_ONCE // len(units), 1)
    for start in range(0, len(units), block):
        rows = np.arange(start, min(start + block, len(units)))
        distances = (2 - 2 * (units[rows] @ units.T)).clip(_NEAREST, _FARTHEST)
        distances[rows - start, rows] = np.inf
        keys = (distances.view(np.uint32) & ~np.uint32(1)) | (labels[rows, None] == labels[None])
        keys.sort()
        yield rows, keys[:, :-1]
