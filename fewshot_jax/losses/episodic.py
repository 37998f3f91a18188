"""Losses on one episode."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from fewshot_jax.losses.distances import Embeddings, similarities, unit_length

Scalar = Float[Array, ""]
Labels = Int[Array, "batch"]


def compare_loss(logits: Float[Array, "batch ways"], labels: Labels, delta: float | None = 1.0) -> Scalar:
    """The Huber loss between compare scores and one-hot targets; with no `delta`, the squared error.

    Scores lie in (0, 1), so at the paper's delta of 1 it is exactly half the squared error.
    """
    scores = jax.nn.sigmoid(logits)
    targets = jax.nn.one_hot(labels, logits.shape[1], dtype=scores.dtype)
    if delta is None:
        return optax.squared_error(scores, targets).mean()
    return optax.huber_loss(scores, targets, delta=delta).mean()


def softmax_loss(logits: Float[Array, "batch ways"], labels: Labels, margin: float = 0.0) -> Scalar:
    """Cross-entropy, with `margin` taken off the right class's logit."""
    targets = jax.nn.one_hot(labels, logits.shape[1], dtype=logits.dtype)
    return optax.softmax_cross_entropy(logits - margin * targets, targets).mean()


def neighbour_loss(embeddings: Embeddings, labels: Labels, scale: float, margin: float = 0.0) -> Scalar:
    """Cross-entropy of each pair of one class against the anchor's images of all other classes.

    Every image is both a query and an example, so a batch teaches more than one episode does.
    `margin` is taken off the pair's cosine.
    """
    embeddings = unit_length(embeddings)
    logits = scale * similarities(embeddings, embeddings)
    same = labels[:, None] == labels[None]
    others = jax.nn.logsumexp(jnp.where(same, -1e9, logits), axis=1, keepdims=True)
    pairs = same & ~jnp.eye(len(labels), dtype=bool)
    losses = jax.nn.softplus(others - logits + scale * margin)
    return jnp.where(pairs, losses, 0).sum() / jnp.maximum(pairs.sum(), 1)
