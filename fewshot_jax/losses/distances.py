"""Distances between embeddings, with finite gradients at zero."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

Embeddings = Float[Array, "batch features"]


def squared_norms(vectors: Float[Array, "*batch features"]) -> Float[Array, "*batch"]:
    return jnp.square(vectors).sum(-1)


def unit_length(vectors: Float[Array, "*batch features"]) -> Float[Array, "*batch features"]:
    return vectors * lax.rsqrt(jnp.maximum(squared_norms(vectors), 1e-12))[..., None]


def similarities(left: Embeddings, right: Embeddings) -> Float[Array, "left right"]:
    # Accelerators multiply at three digits by default, too few to rank near neighbours.
    return jnp.matmul(left, right.T, precision=lax.Precision.HIGHEST)


def squared_distances(left: Embeddings, right: Embeddings) -> Float[Array, "left right"]:
    sums = squared_norms(left)[:, None] + squared_norms(right)[None]
    return jnp.maximum(sums - 2 * similarities(left, right), 0)
