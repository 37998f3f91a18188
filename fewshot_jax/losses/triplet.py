"""Choosing triplets from one distance matrix, and the standard triplet loss."""

from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from fewshot_jax.losses.distances import Embeddings, squared_distances, unit_length
from fewshot_jax.losses.episodic import Labels, Scalar, one_label_each

Mining = Literal["random", "all", "semihard", "hard"]
PerTriplet = Float[Array, "#anchors #positives #negatives"]


class Triplets(NamedTuple):
    """Squared distances from each anchor. The three fields broadcast against each other.

    Attributes:
        positive, negative: to an image of the anchor's own class, and of another.
        valid: which combinations are triplets.

    Example:
        >>> triplets = Triplets(jnp.array([1.0, 5.0]), jnp.array([2.0, 2.0]), jnp.array([True, False]))
        >>> float(triplets.mean(triplets.positive))
        1.0
    """

    positive: PerTriplet
    negative: PerTriplet
    valid: Bool[Array, "#anchors #positives #negatives"]

    def mean(self, values: Array) -> Scalar:
        """The mean over valid triplets, and zero if there are none."""
        total = jnp.where(self.valid, values, 0).sum(dtype=self.positive.dtype)
        return total / jnp.maximum(self.valid.sum(dtype=total.dtype), 1)


def mine_triplets(
    embeddings: Embeddings,
    labels: Labels,
    mining: Mining = "all",
    key: PRNGKeyArray | None = None,
    largest_class: int | None = None,
) -> Triplets:
    """Triplets of a batch, with distances between its embeddings at unit length.

    Args:
        embeddings: [batch, features], of any length.
        labels: each image's class, as [batch].
        mining: `random` draws one triplet for each anchor, as in the paper. `all` takes every triplet. `semihard`
            takes, for each anchor and positive, the nearest negative that is farther than the positive, or else the
            farthest (Schroff et al. 2015). `hard` takes each anchor's farthest positive and nearest negative.
        key: the random key that `random` needs.
        largest_class: a promise that no class has more images in the batch. It cuts the work of `all` and
            `semihard` from batch³ to batch² × largest_class; with a false promise, some positives are left out.
            It is counted from `labels` unless they are traced.

    Returns:
        The triplets' distances, for `triplet_loss` or `adaptive_triplet_loss`.

    Example:
        >>> int(mine_triplets(jnp.eye(3), jnp.array([0, 0, 1])).valid.sum())
        2
    """
    labels = one_label_each(embeddings, labels)
    embeddings = unit_length(embeddings)
    distances = squared_distances(embeddings, embeddings)
    is_negative = labels[:, None] != labels[None]
    is_positive = ~is_negative & ~jnp.eye(len(labels), dtype=bool)
    has_negative = is_negative.any(1, keepdims=True)

    def pick(allowed: Array, preference: Array) -> Array:
        """The distance to each anchor's allowed images of highest preference, as [anchors, n, 1]."""
        chosen = jnp.where(allowed, preference, -jnp.inf).argmax(-1)
        return jnp.take_along_axis(distances, chosen.reshape(len(labels), -1), axis=1)[..., None]

    if mining in ("random", "hard"):
        if mining == "hard":
            for_positive, for_negative = distances, -distances
        elif key is None:
            raise ValueError("Random triplets need a key.")
        else:
            for_positive = for_negative = jax.random.uniform(key, distances.shape)
        valid = is_positive.any(1, keepdims=True) & has_negative
        return Triplets(pick(is_positive, for_positive), pick(is_negative, for_negative), valid[..., None])

    if largest_class is None and not isinstance(labels, jax.core.Tracer):
        largest_class = int(np.unique(labels, return_counts=True)[1].max())
    slots = max(min(largest_class or len(labels), len(labels)) - 1, 1)
    filled, positives = jax.lax.top_k(is_positive.astype(jnp.float32), slots)
    positive, valid = jnp.take_along_axis(distances, positives, axis=1)[..., None], filled[..., None] > 0
    negative = distances[:, None]
    if mining == "all":
        return Triplets(positive, negative, valid & is_negative[:, None])
    if mining == "semihard":
        # Distances are at most 4, so this puts every farther negative above every other.
        preference = jnp.where(negative > positive, 9 - negative, negative)
        return Triplets(positive, pick(is_negative[:, None], preference), valid & has_negative[..., None])
    raise ValueError(f"Unknown mining {mining!r}: choose random, all, semihard or hard.")


def triplet_loss(triplets: Triplets, margin: float | PerTriplet = 0.2) -> Scalar:
    """The standard triplet loss, equation 1.

    Args:
        triplets: from `mine_triplets`.
        margin: one for all, or one for each triplet.

    Returns:
        The mean of max(0, P - N + margin), and zero if there is no triplet.

    Example:
        >>> embeddings = jnp.array([[1.0, 0.0], [0.0, 1.0], [1.0, 0.0]])
        >>> float(triplet_loss(mine_triplets(embeddings, jnp.array([0, 0, 1])), margin=1.0))
        2.0
    """
    return triplets.mean(jax.nn.relu(triplets.positive - triplets.negative + margin))
