"""Losses on one episode."""

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from fewshot_jax.losses.distances import Embeddings, similarities, unit_length

Scalar = Float[Array, ""]
Labels = Int[Array, "batch"]


def one_label_each(batch: Float[Array, "batch columns"], labels: Labels) -> Labels:
    """Checks both shapes. Labels in a column, as data frames give them, would broadcast to a wrong loss."""
    chex.assert_rank(batch, 2, custom_message="Embeddings and logits need a row for each image.")
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    chex.assert_shape(labels, batch.shape[:1], custom_message="Give the labels as one number for each image.")
    return labels


def compare_loss(logits: Float[Array, "batch ways"], labels: Labels, delta: float | None = 1.0) -> Scalar:
    """The Huber loss between compare scores and one-hot targets; with no `delta`, the squared error.

    Scores lie in (0, 1), so at the paper's delta of 1 it is exactly half the squared error.

    Args:
        logits: [queries, ways]. A compare score is the sigmoid of one.
        labels: each query's class.
        delta: the error above which the loss grows only linearly.

    Returns:
        The mean over all pairs of a query and a class.

    Example:
        >>> float(compare_loss(jnp.zeros((2, 2)), jnp.array([0, 1])))
        0.125
    """
    import optax  # Only here, since classifying a photo needs none and starts sooner without it.

    labels = one_label_each(logits, labels)
    scores = jax.nn.sigmoid(logits)
    targets = jax.nn.one_hot(labels, logits.shape[1], dtype=scores.dtype)
    if delta is None:
        return optax.squared_error(scores, targets).mean()
    return optax.huber_loss(scores, targets, delta=delta).mean()


def softmax_loss(logits: Float[Array, "batch ways"], labels: Labels, margin: float = 0.0) -> Scalar:
    """Cross-entropy.

    Args:
        logits: [queries, ways].
        labels: each query's class.
        margin: what is taken off the right class's logit.

    Returns:
        The mean over the queries.

    Example:
        >>> round(float(softmax_loss(jnp.zeros((2, 2)), jnp.array([0, 1]))), 3)
        0.693
    """
    import optax

    labels = one_label_each(logits, labels)
    targets = jax.nn.one_hot(labels, logits.shape[1], dtype=logits.dtype)
    return optax.softmax_cross_entropy(logits - margin * targets, targets).mean()


def neighbour_loss(embeddings: Embeddings, labels: Labels, scale: float, margin: float = 0.0) -> Scalar:
    """Cross-entropy of each pair of one class against the anchor's images of all other classes.

    Every image is both a query and an example, so a batch teaches more than one episode does.

    Args:
        embeddings: [batch, features], of any length.
        labels: each image's class, as [batch].
        scale: what the cosines are multiplied by.
        margin: what is taken off the pair's cosine.

    Returns:
        The mean over pairs of one class, and zero if there are none.

    Example:
        >>> round(float(neighbour_loss(jnp.eye(3), jnp.array([0, 0, 1]), scale=16)), 3)
        0.693
    """
    labels = one_label_each(embeddings, labels)
    embeddings = unit_length(embeddings)
    logits = scale * similarities(embeddings, embeddings)
    same = labels[:, None] == labels[None]
    others = jax.nn.logsumexp(jnp.where(same, -1e9, logits), axis=1, keepdims=True)
    pairs = same & ~jnp.eye(len(labels), dtype=bool)
    losses = jax.nn.softplus(others - logits + scale * margin)
    return jnp.where(pairs, losses, 0).sum() / jnp.maximum(pairs.sum(), 1)
