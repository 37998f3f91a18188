"""Pillow's resizing in JAX, for pictures whose size is not known until the exported file runs.

ONNX's own `Resize` has no Lanczos filter. Here each axis is resized by a matrix that is computed from its length.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

Length = Any  # An int, or a symbol that stands for one.
Planes = Float[Array, "channels height width"]  # Whole numbers from 0 to 255.

_LOBES = 3
_LUMA = np.array([19595, 38470, 7471], np.float32).reshape(3, 1, 1) / 2**16


def as_float(length: Length) -> Array:
    return jnp.asarray(length).astype(jnp.float32)


def positions(length: Length) -> Float[Array, "length"]:
    return jnp.arange(length, dtype=jnp.float32)


def to_levels(values: Array) -> Array:
    """The nearest 8-bit value. Pillow stores one after each step."""
    return jnp.clip(jnp.floor(values + 0.5), 0, 255)


def to_grey(planes: Planes) -> Float[Array, "1 height width"]:
    return planes if len(planes) == 1 else to_levels((planes * _LUMA).sum(0, keepdims=True))


def lanczos(distances: Array) -> Array:
    angles = jnp.maximum(jnp.abs(distances), 1e-4) * np.pi
    return jnp.where(angles < _LOBES * np.pi, _LOBES * jnp.sin(angles) * jnp.sin(angles / _LOBES) / angles**2, 0)


def cells(length: Length, factor: ArrayLike) -> tuple[Array, Array]:
    """Where `Image.reduce` puts each pixel, and its share of the mean there. The last cell may be short."""
    index = jnp.floor((positions(length) + 0.5) / factor)
    return index, 1 / jnp.minimum(factor, as_float(length) - index * factor)


def resample(planes: Planes, down: Float[Array, "rows height"], across: Float[Array, "columns width"]) -> Planes:
    """Across and then down, in Pillow's order."""
    return to_levels(jnp.einsum("ih,chj->cij", down, to_levels(jnp.einsum("chw,jw->chj", planes, across))))


def to_square(planes: Planes, size: int, ground: Array | None, reducing_gap: float) -> Planes:
    """Stretched to a square or, with the colour of a `ground`, kept in proportion and centred on it."""
    lengths = planes.shape[1:]
    longest = jnp.maximum(*map(as_float, lengths))
    matrices, covered = [], []
    for length in lengths:
        new = as_float(size) if ground is None else jnp.maximum(jnp.round(size * as_float(length) / longest), 1)
        places = positions(size) - jnp.floor((size - new) / 2)
        matrices.append(_weights(length, new, jnp.clip(places, 0, new - 1), reducing_gap))
        covered.append((places >= 0) & (places < new))
    square = resample(planes, *matrices)
    if ground is None:
        return square
    return jnp.where(covered[0][None, :, None] & covered[1][None, None], square, ground.reshape(-1, 1, 1))


def _weights(length: Length, new: Array, places: Array, reducing_gap: float) -> Float[Array, "places length"]:
    """Pillow first averages whole cells of a large picture, and then filters those. This does both at once."""
    factor = jnp.maximum(jnp.floor(as_float(length) / (new * reducing_gap)), 1)
    index, share = cells(length, factor)
    scale = as_float(length) / factor / new
    weights = lanczos((index[None] + 0.5 - (places[:, None] + 0.5) * scale) / jnp.maximum(scale, 1)) * share[None]
    return weights / weights.sum(1, keepdims=True)
