"""Distances between embeddings, with finite gradients at zero."""

from typing import TypeVar

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

Embeddings = Float[Array, "batch features"]
Vectors = TypeVar("Vectors", Array, np.ndarray)  # [*batch, features]


def squared_norms(vectors: Vectors) -> Vectors:
    return (vectors**2).sum(-1)


def unit_length(vectors: Vectors) -> Vectors:
    """NumPy arrays stay on the host, where a new shape costs no compilation."""
    return vectors * squared_norms(vectors).clip(1e-12)[..., None] ** -0.5


def similarities(left: Embeddings, right: Embeddings) -> Float[Array, "left right"]:
    # Accelerators multiply at three digits by default, too few to rank near neighbours.
    return jnp.matmul(left, right.T, precision=lax.Precision.HIGHEST)


def squared_distances(left: Embeddings, right: Embeddings) -> Float[Array, "left right"]:
    sums = squared_norms(left)[:, None] + squared_norms(right)[None]
    return jnp.maximum(sums - 2 * similarities(left, right), 0)
