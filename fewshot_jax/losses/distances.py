"""Distances between embeddings, with finite gradients at zero."""

from typing import TypeVar

import chex
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

Embeddings = Float[Array, "batch features"]
Vectors = TypeVar("Vectors", Array, np.ndarray)  # [*batch, features]


def squared_norms(vectors: Vectors) -> Vectors:
    return (vectors**2).sum(-1)


def unit_length(vectors: Vectors) -> Vectors:
    """Scales vectors to length 1. A zero vector stays zero.

    Args:
        vectors: [..., features]. NumPy arrays stay on the host, where a new shape costs no compilation.

    Returns:
        An array of the same shape and kind.

    Example:
        >>> unit_length(np.array([[0.0, 4.0]])).tolist()
        [[0.0, 1.0]]
    """
    return vectors * squared_norms(vectors).clip(1e-12)[..., None] ** -0.5


def similarities(left: Embeddings, right: Embeddings) -> Float[Array, "left right"]:
    # Accelerators multiply at three digits by default, too few to rank near neighbours.
    return jnp.matmul(left, right.T, precision=lax.Precision.HIGHEST)


def squared_distances(left: Embeddings, right: Embeddings) -> Float[Array, "left right"]:
    """The squared Euclidean distance of each pair.

    Args:
        left, right: [batch, features] each.

    Returns:
        [left, right], never negative.

    Example:
        >>> squared_distances(jnp.array([[0.0, 0.0]]), jnp.array([[3.0, 4.0]])).tolist()
        [[25.0]]
    """
    chex.assert_shape([left, right], (None, left.shape[-1]))
    sums = squared_norms(left)[:, None] + squared_norms(right)[None]
    return jnp.maximum(sums - 2 * similarities(left, right), 0)
