"""How much each block of a joined feature vector counts, as the examples bear it out."""

import itertools
from collections.abc import Sequence

import numpy as np
import scipy
from jaxtyping import Float, Int

from fewshot_jax.encoders.base import Block
from fewshot_jax.losses.distances import unit_length

HostFeatures = Float[np.ndarray, "examples width"]
HostLabels = Int[np.ndarray, "examples"]
ByBlock = Float[np.ndarray, "blocks"]

# The evidence costs the cube of the examples, and a few hundred settle a handful of weights.
_MOST_EXAMPLES = 300
_MOST_OF_A_CLASS = 10
_INNER_LAYERS_WEIGHT = 4.0
# Summaries that were trained against texts lie in a narrow cone: unrelated photos have a cosine of 0.6.
_WIDEST_SPREAD_BESIDE_NAMES = 0.4
_NOISE = 0.05
_SMALLEST_SPREAD = 1e-6


def columns(blocks: Sequence[Block]) -> list[slice]:
    """Where each block lies in the joined vector."""
    edges = [0, *itertools.accumulate(block.width for block in blocks)]
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]


def block_scales(features: HostFeatures, labels: HostLabels, blocks: Sequence[Block]) -> ByBlock:
    """What to multiply each block's unit vector by, so that its share of the variance is its weight."""
    if len(labels) < 2:
        return np.ones(len(blocks))
    chosen = few_of_each_class(labels)
    labels = np.unique(labels[chosen], return_inverse=True)[1]
    units = [unit_length(features[chosen, part].astype(np.float64)) for part in columns(blocks)]
    centred = [each - each.mean(0) for each in units]
    kernels = np.stack([each @ each.T for each in centred])
    spreads = (np.einsum("bii->b", kernels) / (len(chosen) - 1)).clip(_SMALLEST_SPREAD)
    weights = _prior_weights(blocks, spreads)
    if len(blocks) > 1 and 1 < labels.max() + 1 < len(labels):
        weights = _likeliest_weights(kernels / spreads[:, None, None], labels, weights)
    return np.sqrt(weights / weights.sum() / spreads)


def rank_in_class(labels: HostLabels) -> Int[np.ndarray, "examples"]:
    """How many earlier examples have the same label."""
    order, counts = np.argsort(labels, kind="stable"), np.bincount(labels)
    ranks = np.empty(len(labels), int)
    ranks[order] = np.arange(len(labels)) - np.repeat(np.cumsum(counts) - counts, counts)
    return ranks


def spread_over_classes(labels: HostLabels, most: int) -> Int[np.ndarray, "chosen"]:
    """Up to `most` examples, as evenly from the classes as they allow. Those with no classmate come last."""
    return np.sort(np.lexsort((rank_in_class(labels), np.bincount(labels)[labels] == 1))[:most])


def few_of_each_class(labels: HostLabels) -> Int[np.ndarray, "chosen"]:
    """Whole classes first, the largest ahead, since only two examples of one class are evidence."""
    counts = np.bincount(labels)
    quota = max(_MOST_OF_A_CLASS, _MOST_EXAMPLES // np.count_nonzero(counts))
    order = np.lexsort((labels, -counts[labels].clip(max=quota)))
    return order[rank_in_class(labels)[order] < quota][:_MOST_EXAMPLES]


def _prior_weights(blocks: Sequence[Block], spreads: ByBlock) -> ByBlock:
    """The more alike an encoder's summaries of the examples are, the less they say, and the more its layers count."""
    is_inner = np.array([not block.is_summary for block in blocks])
    encoders = np.cumsum(~is_inner)
    weights = np.ones(len(blocks))
    for summary in np.flatnonzero(~is_inner).tolist():
        layers = is_inner & (encoders == encoders[summary])
        widest = _WIDEST_SPREAD_BESIDE_NAMES if blocks[summary].matches_names else 1
        likeness = np.clip(widest / spreads[summary] - 1, 0.01, 1.5)
        weights[layers] = _INNER_LAYERS_WEIGHT * likeness / max(layers.sum(), 1)
    return weights


def _likeliest_weights(kernels: Float[np.ndarray, "blocks n n"], labels: HostLabels, prior: ByBlock) -> ByBlock:
    """The weighted sum of kernels under which a Gaussian process finds the one-hot labels likeliest.

    Each logarithm of a weight, and the noise's, has a unit normal prior. The overall scale is profiled out.
    """
    count, ways = len(labels), labels.max() + 1
    targets = np.eye(ways)[labels] - np.bincount(labels) / count
    terms = np.concatenate([kernels, np.eye(count)[None]])
    terms += 1 / count  # Centring left each kernel blind to the mean.
    start = np.log(np.append(prior, _NOISE * prior.sum()))

    def cost(logarithms: np.ndarray) -> tuple[float, np.ndarray]:
        weights = np.exp(logarithms)
        kernel = np.tensordot(weights, terms, 1)
        inverse = np.linalg.inv(kernel)
        duals = inverse @ targets
        misfit = (duals * targets).sum()
        value = (ways - 1) / 2 * (count * np.log(misfit) + np.linalg.slogdet(kernel)[1])
        slope = (ways - 1) / 2 * weights * np.tensordot(terms, inverse - count / misfit * duals @ duals.T, 2)
        return value + ((logarithms - start) ** 2).sum() / 2, slope + logarithms - start

    bounds = np.stack([start - 8, start + 8], 1)
    return np.exp(scipy.optimize.minimize(cost, start, jac=True, bounds=bounds, options={"maxiter": 12}).x[:-1])
