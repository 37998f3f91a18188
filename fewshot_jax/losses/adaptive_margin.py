"""The triplet loss with an adaptive margin (Shi, Shi, Orouskhani and Tian), equations 2 to 14."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from fewshot_jax.losses.distances import Embeddings, similarities, squared_norms, unit_length
from fewshot_jax.losses.episodic import Labels, Scalar, one_label_each
from fewshot_jax.losses.triplet import PerTriplet, Triplets, triplet_loss

Norms = Float[Array, "batch"]


class MarginMemory(NamedTuple):
    """What the margin carries from step to step. All floats, so devices can average their copies."""

    base: Scalar  # m_e of equation 3, measured on the first batch
    norms: Norms  # the last batch's `relative_norms`
    started: Scalar  # 0 before the first batch, then 1


def init_margin_memory(batch_size: int) -> MarginMemory:
    """The adaptive margin's memory before the first step.

    Args:
        batch_size: the number of images in every batch.

    Returns:
        What the first call of `adaptive_triplet_loss` takes.

    Example:
        >>> init_margin_memory(12).norms.shape
        (12,)
    """
    return MarginMemory(base=jnp.zeros(()), norms=jnp.ones(batch_size), started=jnp.zeros(()))


def _class_shares(labels: Labels) -> Float[Array, "batch batch"]:
    """Row i averages over image i's class. The diagonal sums to the number of classes."""
    same = labels[:, None] == labels[None]
    return same / same.sum(1, keepdims=True)


def scatter(embeddings: Embeddings, labels: Labels) -> tuple[Scalar, Scalar]:
    """The spread within the batch's classes, and between their centres.

    Args:
        embeddings: [batch, features].
        labels: each image's class, as [batch].

    Returns:
        The paper's S_intra and S_inter.

    Example:
        >>> [float(each) for each in scatter(jnp.array([[0.0], [2.0], [5.0]]), jnp.array([0, 0, 1]))]
        [1.0, 16.0]
    """
    labels = one_label_each(embeddings, labels)
    shares = _class_shares(labels)
    centres, weights = similarities(shares, embeddings.T), jnp.diagonal(shares)
    middle = (weights[:, None] * centres).sum(0, keepdims=True) / weights.sum()
    # The mean over centres of their summed distances to all centres is twice the sum to their middle.
    return (weights * squared_norms(embeddings - centres)).sum(), 2 * (weights * squared_norms(centres - middle)).sum()


def relative_norms(embeddings: Embeddings) -> Norms:
    """Sorted squared norms, before any normalisation, scaled to a mean of 1."""
    norms = jnp.sort(squared_norms(embeddings)) + 1e-12
    return norms / norms.mean()


def kl_correction(norms: Norms, previous: Norms) -> Scalar:
    """How much the embeddings' lengths have changed since the last step.

    Args:
        norms, previous: this batch's and the last one's sorted squared norms, each scaled to a mean of 1.

    Returns:
        The mean of equation 5's divergence in both directions.

    Example:
        >>> float(kl_correction(jnp.ones(4), jnp.ones(4)))
        0.0
    """
    chex.assert_equal_shape([norms, previous], custom_message="The memory must be made for this batch size.")
    return ((norms - previous) * jnp.log(norms / previous)).mean() / 2


def triplet_margins(
    triplets: Triplets,
    margin: Scalar | float,
    beta: float = 0.5,
    k: float = 0.25,
    penalty: bool = True,
    reward: bool = True,
) -> tuple[PerTriplet, Bool[Array, "..."], Bool[Array, "..."]]:
    """Widens the margin of badly misordered triplets, and narrows that of nearly solved ones.

    Args:
        triplets: from `mine_triplets`.
        margin: the batch's margin.
        beta: the strength of both changes.
        k: a triplet is nearly solved if its loss lies between `k` and `2 * k` times the margin.
        penalty, reward: whether to widen, and whether to narrow.

    Returns:
        Each triplet's own margin, and whether it is a worst case (eq. 9) or a best case (eq. 11).

    Example:
        >>> triplet_margins(Triplets(jnp.array([3.0]), jnp.array([1.0]), jnp.array([True])), 1.0)[0].tolist()
        [2.0]
    """
    positive, negative, _ = triplets
    gap = positive - negative
    worst = gap > margin
    best = (k * margin < gap + margin) & (gap + margin <= 2 * k * margin)
    change = jnp.where(worst & penalty, positive + negative, 0) + jnp.where(best & reward, gap, 0)
    return margin + beta * change / 2, worst, best


def adaptive_triplet_loss(
    triplets: Triplets,
    embeddings: Embeddings,
    labels: Labels,
    memory: MarginMemory,
    *,
    alpha: float | None = None,
    beta: float = 0.5,
    k: float = 0.25,
    kl: bool = True,
    penalty: bool = True,
    reward: bool = True,
) -> tuple[Scalar, MarginMemory, dict[str, Scalar]]:
    """The triplet loss with a margin that follows the batch.

    Args:
        triplets: from `mine_triplets` on the same `embeddings`.
        embeddings: [batch, features], before normalisation: at unit length the KL correction is zero.
        labels: each image's class, as [batch].
        memory: from the last step, or from `init_margin_memory`.
        alpha: the weight of the scatter, which grows with the classes. None is 0.2 divided by their number.
        beta, k, penalty, reward: as for `triplet_margins`.
        kl: whether to apply the KL correction.

    Returns:
        The loss, the memory for the next step, and figures to log.

    Example:
        >>> from fewshot_jax.losses import mine_triplets
        >>> embeddings, labels = jnp.eye(4), jnp.array([0, 0, 1, 1])
        >>> triplets = mine_triplets(embeddings, labels)
        >>> loss, memory, figures = adaptive_triplet_loss(triplets, embeddings, labels, init_margin_memory(4))
        >>> round(float(figures["margin"]), 3)
        1.2
    """
    labels = one_label_each(embeddings, labels)
    embeddings = jax.lax.stop_gradient(embeddings)
    units, norms, started = unit_length(embeddings), relative_norms(embeddings), memory.started > 0
    base = jnp.where(started, memory.base, squared_norms(units).mean())
    divergence = jnp.where(started, kl_correction(norms, memory.norms), 0)
    weight = 0.2 / jnp.trace(_class_shares(labels)) if alpha is None else alpha
    uncorrected = weight * jnp.add(*scatter(units, labels))
    correction = uncorrected * jnp.clip(divergence, 0, 1) * kl
    margin = base + uncorrected - correction

    margins, worst, best = triplet_margins(triplets, margin, beta, k, penalty, reward)
    figures = {
        "margin": margin,
        "kl": divergence,
        "kl_margin_share": correction / jnp.maximum(margin, 1e-12),
        "worst_share": triplets.mean(worst),
        "best_share": triplets.mean(best),
        "active_share": triplets.mean(triplets.positive - triplets.negative + margins > 0),
    }
    return triplet_loss(triplets, margins), MarginMemory(base, norms, jnp.ones_like(base)), figures
