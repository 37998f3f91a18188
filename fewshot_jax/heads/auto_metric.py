"""Cosines to the class means, after discounting the ways in which the examples of one class differ.

This is the geometry of shrunk LDA. With the within-class scatter S and a ridge λ, the inner product is
aᵀ λ(S + λI)⁻¹ b, kept as aᵀb - (aᵀN)(bᵀN) for a matrix N with no more columns than examples or features.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float

from fewshot_jax.encoders.base import Block
from fewshot_jax.heads.auto_blocks import (
    ByBlock,
    HostFeatures,
    HostLabels,
    block_scales,
    columns,
    few_of_each_class,
    spread_over_classes,
)
from fewshot_jax.losses.distances import Vectors, similarities, squared_norms, unit_length

MOST_HELD_OUT = 1000  # Enough to settle a temperature, a threshold or an estimate.
# The ridge, over the scatter's mean eigenvalue among those that the examples can reach.
_SHRINKAGES = (0.03, 0.15, 0.75, 4.0)
_TRIAL_SCALES = np.geomspace(2, 100, 12)
MISFILED_SHARE = 0.01  # A likelihood allows for so many wrong labels, so that a few of them move nothing.
_USUAL_PAIR_COSINE = 0.3
_LARGEST_MATRIX = 2**25  # Of the scatter. Features too wide for it take their scatter from some of the examples.
_RANK_STEP = 64
_ROWS_AT_ONCE = 1024
_TINY = 1e-9

_Pair = tuple[np.ndarray, np.ndarray]


class Metric(NamedTuple):
    """Vectors here are measured from `centre`, the mean of the class means."""

    scales: Float[np.ndarray, "blocks"]
    centre: Float[np.ndarray, "width"]
    nuisance: Float[np.ndarray, "rank width"]
    ridge: Float[np.ndarray, ""]
    counts: Float[np.ndarray, "ways"]
    means: Float[np.ndarray, "ways width"]
    projections: Float[np.ndarray, "ways rank"]  # Of the means, on the nuisance.


def fit_metric(features: HostFeatures, labels: HostLabels, ways: int, blocks: Sequence[Block]) -> Metric:
    """Beside the features, it needs memory for the classes and for the square of the width, whatever the count."""
    scales = block_scales(features, labels, blocks)
    return _fit(features, labels, ways, blocks, scales, _shrinkage(features, labels, blocks, scales))


def _shrinkage(features: HostFeatures, labels: HostLabels, blocks: Sequence[Block], scales: ByBlock) -> float:
    """The geometric mean of a few, each weighted by the likelihood that it gives to left-out examples' labels."""
    chosen = few_of_each_class(labels) if len(labels) else labels
    classes, labels, counts = np.unique(labels[chosen], return_inverse=True, return_counts=True)
    tested, likelihoods = np.flatnonzero(counts[labels] > 1), np.zeros(len(_SHRINKAGES))
    if len(tested):
        points = _scaled(features[chosen].astype(np.float64), scales, blocks)
        gram = points @ points.T
        points = np.linalg.cholesky(gram + _TINY * gram.max() * np.eye(len(gram)))  # The same, in fewer coordinates.
        for index, shrinkage in enumerate(_SHRINKAGES):
            metric = _fit(points, labels, len(classes), (), scales, shrinkage)
            margins = held_out_margins(metric, points[tested], labels[tested], ())[0]
            own = scipy.special.softmax(_TRIAL_SCALES[:, None, None] * margins, 2)[
                :, np.arange(len(tested)), labels[tested]
            ]
            likelihoods[index] = np.log(own + MISFILED_SHARE / len(classes)).sum(1).max()
    return np.exp(scipy.special.softmax(likelihoods) @ np.log(_SHRINKAGES))


def _fit(
    features: HostFeatures, labels: HostLabels, ways: int, blocks: Sequence[Block], scales: ByBlock, shrinkage: float
) -> Metric:
    counts = np.bincount(labels, minlength=ways)
    means = class_sums(labels, ways, lambda rows: _scaled(features[rows], scales, blocks)) / counts.clip(1)[:, None]

    def residuals(rows: slice | np.ndarray) -> np.ndarray:
        return _scaled(features[rows], scales, blocks) - means[labels[rows]]

    width, accompanied = features.shape[1], np.flatnonzero(counts[labels] > 1)
    if len(accompanied) <= width or width**2 > _LARGEST_MATRIX:
        accompanied = np.intersect1d(
            accompanied, spread_over_classes(labels, max(_LARGEST_MATRIX // width, MOST_HELD_OUT))
        )
        root = residuals(accompanied)
    else:  # A square root of the scatter stands in for the residuals.
        root = _scatter_root((residuals(rows) for rows in _chunks(len(labels))), width)
    freedom = np.clip(len(accompanied) - len(np.unique(labels[accompanied])), 1, width)
    ridge = shrinkage * squared_norms(root).sum() / freedom + 1e-6
    nuisance = _nuisance(root, ridge)

    centre = means.sum(0) / max(np.count_nonzero(counts), 1)
    means -= centre
    means[counts == 0] = 0
    means = means.astype(np.float32)
    floats = (scales, centre, nuisance, ridge, counts, means, means @ nuisance.T)
    return Metric(*(np.asarray(each, np.float32) for each in floats))


def _scatter_root(residuals: Iterable[np.ndarray], width: int) -> Float[np.ndarray, "width width"]:
    scatter = np.zeros((width, width))
    for part in residuals:
        single = part.astype(np.float32)
        scatter += single.T @ single
    scatter[np.diag_indices(width)] += (1e-6 * scatter.trace() + _TINY) / np.sqrt(width)  # Past any rounding.
    return scipy.linalg.cholesky(scatter.T, overwrite_a=True)


def _nuisance(root: Float[np.ndarray, "rows width"], ridge: float) -> Float[np.ndarray, "rank width"]:
    """By Woodbury's identity. Rows of zeros change nothing, and spare a compilation for each number of examples."""
    nuisance = np.zeros((len(root) + _RANK_STEP - len(root) % _RANK_STEP, root.shape[1]), np.float32)
    if len(root):
        gram = root @ root.T
        gram[np.diag_indices(len(gram))] += ridge
        factor = scipy.linalg.cholesky(gram.T, lower=True, overwrite_a=True)
        nuisance[: len(root)] = scipy.linalg.solve_triangular(factor, root, lower=True, overwrite_b=True)
    return nuisance


def cosines(
    metric: Metric, queries: Float[Array, "queries width"], blocks: Sequence[Block], offset: float = 0
) -> Float[Array, "queries ways"]:
    """Each query's cosine to each class mean, as seen from the centre, or from `offset` of the way to zero."""
    nuisance = jnp.asarray(metric.nuisance)
    points = _scaled(queries, metric.scales, blocks) - (1 - offset) * metric.centre[None]
    projected = similarities(points, nuisance)
    means, projections = map(jnp.asarray, _classes(metric, offset))
    products = similarities(points, means) - similarities(projected, projections)
    return _cosine(
        products,
        (squared_norms(points) - squared_norms(projected))[:, None],
        (squared_norms(means) - squared_norms(projections))[None],
    )


def held_out_cosines(
    metric: Metric, features: HostFeatures, labels: HostLabels, blocks: Sequence[Block], offset: float = 0
) -> Float[np.ndarray, "examples ways"]:
    """What `cosines` would give for each of these examples, had it been left out. Each needs a classmate.

    Leaving one out moves its class's mean and the centre along its residual, and takes that residual from the
    scatter, so the Sherman-Morrison formula gives the new products. The blocks' weights and the ridge stay.
    """
    if metric.means.size + metric.nuisance.size <= _LARGEST_MATRIX // 2:  # Double precision, where it costs little.
        metric = Metric(*(np.asarray(each, np.float64) for each in metric))
    points = _scaled(features, metric.scales, blocks) - (1 - offset) * metric.centre
    queries, classes = (points, points @ metric.nuisance.T), _classes(metric, offset)
    residuals = (queries[0] - classes[0][labels], queries[1] - classes[1][labels])

    def paired(left: _Pair, right: _Pair) -> np.ndarray:
        return (np.vecdot(left[0], right[0]) - np.vecdot(left[1], right[1]))[:, None]

    def to_classes(left: _Pair) -> np.ndarray:
        return left[0] @ classes[0].T - left[1] @ classes[1].T

    others = metric.counts[labels, None] - 1
    # How far the query and each class move along the residual, as seen from the new origin.
    query_step = (1 - offset) / (others * np.count_nonzero(metric.counts))
    class_steps = query_step - (labels[:, None] == np.arange(len(metric.counts))) / others
    length, query_along, classes_along = paired(residuals, residuals), paired(queries, residuals), to_classes(residuals)
    gain = 1 / (metric.ridge * others / (others + 1) - length).clip(1e-6 * metric.ridge)

    def moved(product: np.ndarray, left: _Pair, right: _Pair) -> np.ndarray:
        (left_along, left_step), (right_along, right_step) = left, right
        stepped = product + left_step * right_along + right_step * left_along + left_step * right_step * length
        return stepped + gain * (left_along + left_step * length) * (right_along + right_step * length)

    query, means = (query_along, query_step), (classes_along, class_steps)
    return _cosine(
        moved(to_classes(queries), query, means),
        moved(paired(queries, queries), query, query),
        moved(paired(classes, classes).T, means, means),
    )


def held_out_margins(
    metric: Metric, features: HostFeatures, labels: HostLabels, blocks: Sequence[Block], offset: float = 0
) -> tuple[Float[np.ndarray, "examples ways"], Float[np.ndarray, "ways"]]:
    """How far `held_out_cosines` lie above what a member of each class should reach, and that expected cosine.

    If two images of a class have the cosine c, a new one has c·sqrt(n / (1 + (n - 1)·c)) to the mean of n.
    """

    def expected(pair: np.ndarray | float, counts: np.ndarray) -> np.ndarray:
        return pair * np.sqrt(counts / (1 + (counts - 1) * pair))

    if not len(labels):
        return np.zeros((0, len(metric.counts))), expected(_USUAL_PAIR_COSINE, metric.counts)
    held_out = held_out_cosines(metric, features, labels, blocks, offset)
    own, others = (np.arange(len(labels)), labels), metric.counts[labels] - 1
    # The usual value counts as one more example, which keeps a lone pair of near copies from deciding.
    pairs = np.linspace(0.1, 0.99, 179)
    misfits = (expected(pairs[:, None], others) - held_out[own]).sum(1) + pairs - _USUAL_PAIR_COSINE
    pair = pairs[np.abs(misfits).argmin()]
    margins = held_out - expected(pair, metric.counts)
    margins[own] = held_out[own] - expected(pair, others)
    return margins, expected(pair, metric.counts)


def whitened(metric: Metric, features: HostFeatures, blocks: Sequence[Block]) -> HostFeatures:
    """Unit vectors from the centre, with less of the nuisance."""
    points = _scaled(features, metric.scales, blocks) - metric.centre
    return unit_length(points - points @ metric.nuisance.T @ metric.nuisance)


def class_sums(
    labels: HostLabels, ways: int, vectors: Callable[[slice], np.ndarray]
) -> Float[np.ndarray, "ways width"]:
    """The sum over each class of what `vectors` gives for some rows at a time, so that they are never all held."""
    members = scipy.sparse.csc_array((np.ones(len(labels)), (labels, np.arange(len(labels)))), (ways, len(labels)))
    return functools.reduce(operator.iadd, (members[:, rows] @ vectors(rows) for rows in _chunks(len(labels))))


def _chunks(count: int) -> list[slice]:
    return [slice(start, start + _ROWS_AT_ONCE) for start in range(0, max(count, 1), _ROWS_AT_ONCE)]


def _scaled(features: Vectors, scales: ByBlock, blocks: Sequence[Block]) -> Vectors:
    """Features without blocks are scaled already."""
    if not blocks:
        return features
    parts = [unit_length(features[:, part]) * scales[index] for index, part in enumerate(columns(blocks))]
    return np.concatenate(parts, 1) if isinstance(features, np.ndarray) else jnp.concatenate(parts, 1)


def _classes(metric: Metric, offset: float) -> _Pair:
    shift = offset * metric.centre[None]
    return metric.means + shift, metric.projections + (metric.nuisance * shift).sum(1)[None]


def _cosine(products: Vectors, left_squares: Vectors, right_squares: Vectors) -> Vectors:
    return products * (left_squares.clip(_TINY) * right_squares.clip(_TINY)) ** -0.5
