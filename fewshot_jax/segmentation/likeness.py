"""How alike patches are: by direction, by colour, and by a regression onto a mask."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float, Shaped

from fewshot_jax.losses.distances import unit_length

PerPatch = Float[Array, "*batch patches"]
Features = Float[Array, "*batch patches channels"]  # Each of unit length.
Cues = Float[Array, "*batch patches cues"]

TEMPERATURE = 0.07
_LEVELS, _SAMPLES = 4, 7  # Of each primary colour, and of pixels along a patch's side.
COLOURS = _LEVELS**3
RIDGE = 0.4


def positions(patches: int) -> Float[np.ndarray, "patches 2"]:
    """Row and column, from -1 to 1."""
    side = round(patches**0.5)
    return np.stack(np.meshgrid(*[np.linspace(-1, 1, side, dtype=np.float32)] * 2, indexing="ij"), -1).reshape(-1, 2)


def direction(features: Features, weights: PerPatch) -> Float[Array, "*batch channels"]:
    """The direction of the weighted patches' mean."""
    return unit_length(jnp.einsum("...p,...pc->...c", weights, features))


def along(features: Features, vector: Float[Array, "*batch channels"]) -> PerPatch:
    """How far each patch points along a vector."""
    return jnp.einsum("...pc,...c->...p", features, vector)


def regression(features: Features, masks: Float[Array, "batch patches masks"]) -> Float[Array, "batch channels masks"]:
    """For each mask, the weights of a ridge regression from an image's patches to it.

    Unlike a mean direction, it finds what sets the object apart from things that look much like it.
    """
    features = jax.lax.stop_gradient(features)
    # Image by image: on a CPU, batched solvers wait for XLA's own threads, and two at once can hold them all for ever.
    factors = jnp.stack([jnp.linalg.cholesky(gram + RIDGE * jnp.eye(len(gram))) for gram in features @ features.mT])
    return features.mT @ jax.lax.map(lambda pair: cho_solve((pair[0], True), pair[1]), (factors, masks))


def colour_histograms(pixels: Shaped[Array, "batch size size 3"], grid: int) -> Float[Array, "batch patches colours"]:
    """The roots of each patch's shares of `COLOURS` colours, so that they have unit length."""
    batch, side = len(pixels), grid * _SAMPLES
    small = jax.image.resize(pixels / 255, (batch, side, side, 3), "linear")
    small = small.reshape(batch, grid, _SAMPLES, grid, _SAMPLES, 3).swapaxes(2, 3).reshape(batch, grid**2, -1, 3)
    red, green, blue = (
        jnp.stack([jnp.maximum(1 - jnp.abs(primary * (_LEVELS - 1) - level), 0) for level in range(_LEVELS)], -1)
        for primary in jnp.moveaxis(small, -1, 0)
    )
    pairs = (red[..., None] * green[..., None, :]).reshape(*red.shape[:3], -1)
    return jnp.sqrt((pairs.mT @ blue).reshape(batch, grid**2, COLOURS) / _SAMPLES**2)
