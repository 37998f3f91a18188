"""`data.drawings` in JAX, step for step, without the sorting and solving that ONNX lacks."""

from collections.abc import Callable
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from fewshot_jax.data.drawings import LIGHT_SAMPLES, REACH, WORKING_SIZE, is_ink
from fewshot_jax.inference.onnx.resizing import (
    Length,
    Planes,
    as_float,
    cells,
    lanczos,
    positions,
    resample,
    to_grey,
    to_levels,
)

_is_ink = cast(Callable[[Array], Array], is_ink)  # It works on JAX's arrays as on NumPy's.


def crop_to_ink(planes: Planes, size: int) -> Planes:
    """A square of `size` pixels about the ink's centre of mass."""
    planes = _evenly_lit(_reduced(planes))
    contrast, inked, ground = _ink_and_ground(planes)
    weights = jnp.where(inked, contrast, 0)[0]
    (y, y_variance), (x, x_variance) = _moments(weights.sum(1)), _moments(weights.sum(0))
    reach = jnp.maximum(REACH * jnp.sqrt((y_variance + x_variance) / 2), 2)
    down, across = _framing(planes.shape[1], y, reach, size), _framing(planes.shape[2], x, reach, size)
    # Whatever weight falls beyond the page lies on the ground.
    narrow = to_levels(jnp.einsum("chw,jw->chj", planes - ground, across) + ground)
    square = to_levels(jnp.einsum("ih,chj->cij", down, narrow - ground) + ground)
    return _clipped(square, jnp.where(inked, planes, ground))


def without_halo(square: Planes, page: Planes) -> Planes:
    """A whole resized page, with no pixel beyond its ink or its ground."""
    page = _reduced(page)
    _, inked, ground = _ink_and_ground(page)
    return jnp.where(inked.any(), _clipped(square, jnp.where(inked, page, ground)), square)


def _ink_and_ground(planes: Planes) -> tuple[Array, Bool[Array, "1 height width"], Float[Array, "channels 1 1"]]:
    """Each pixel's contrast with the page, whether that makes it ink, and the colour of the rest."""
    grey = to_grey(planes)
    contrast = jnp.abs(grey - _median(grey, jnp.ones_like(grey)))
    inked = _is_ink(contrast)
    return contrast, inked, _median(planes, jnp.where(inked, 0.0, 1.0))


def _clipped(square: Planes, bounds: Planes) -> Planes:
    return jnp.minimum(jnp.maximum(square, bounds.min((1, 2), keepdims=True)), bounds.max((1, 2), keepdims=True))


def _reduced(planes: Planes) -> Planes:
    factor = (jax.core.max_dim(*planes.shape[1:]) - 1) // WORKING_SIZE + 1

    def averaging(length: Length) -> Array:
        index, share = cells(length, as_float(factor))
        return jnp.where(positions((length - 1) // factor + 1)[:, None] == index[None], share[None], 0)

    down, across = map(averaging, planes.shape[1:])
    return to_levels(jnp.einsum("ih,chj->cij", down, jnp.einsum("chw,jw->chj", planes, across)))


def _evenly_lit(planes: Planes) -> Planes:
    def picking(length: Length) -> Array:
        chosen = jnp.floor((positions(LIGHT_SAMPLES) + 0.5) * as_float(length) / LIGHT_SAMPLES)
        return jnp.where(chosen[:, None] == positions(length)[None], 1.0, 0.0)

    def powers(length: Length) -> Float[Array, "length 3"]:
        places = 2 * (positions(length) + 0.5) / as_float(length) - 1  # About zero, or float32 would not do.
        return jnp.stack([jnp.ones_like(places), places, places**2], 1)

    samples = resample(to_grey(planes), *map(picking, planes.shape[1:]))
    middle = [_ranked(samples, 1.0, samples.size // 2 - step) for step in (0, 1)]
    samples = (samples - (middle[0] + middle[1]) / 2).ravel()
    terms, surface = jnp.kron(powers(LIGHT_SAMPLES), powers(LIGHT_SAMPLES)), jnp.zeros(9)
    for _ in range(2):
        surface = _least_squares(terms, samples, ~_is_ink(jnp.abs(samples - terms @ surface)))
    down, across = map(powers, planes.shape[1:])
    return to_levels(planes - (down @ surface.reshape(3, 3) @ across.T)[None])


def _least_squares(terms: Array, values: Array, counted: Bool[Array, "values"]) -> Array:
    """By Gauss-Jordan elimination, which needs no pivoting on the normal equations."""
    unknowns = np.eye(terms.shape[1], dtype=np.float32)
    kept = jnp.where(counted[:, None], terms, 0).T
    system = jnp.concatenate([kept @ terms + 1e-6 * unknowns, (kept @ values)[:, None]], 1)
    for index, unit in enumerate(unknowns):
        system -= jnp.outer(system[:, index] - unit, system[index] / system[index, index])
    return system[:, -1]


def _median(planes: Planes, counted: Float[Array, "1 height width"]) -> Float[Array, "channels 1 1"]:
    return _ranked(planes, counted, jnp.floor(counted.sum() / 2))


def _ranked(planes: Planes, counted: ArrayLike, rank: ArrayLike) -> Float[Array, "channels 1 1"]:
    """The level that has `rank` of the counted pixels before it, found bit by bit."""
    level = jnp.zeros((len(planes), 1, 1))
    for bit in 2.0 ** np.arange(7, -1, -1, dtype=np.float32):
        below = jnp.where(planes < level + bit, counted, 0).sum((1, 2), keepdims=True)
        level += jnp.where(below <= rank, bit, 0)
    return level


def _moments(weights: Float[Array, "length"]) -> tuple[Array, Array]:
    places, shares = positions(weights.shape[0]) + 0.5, weights / jnp.maximum(weights.sum(), 1)
    mean = (shares * places).sum()
    return mean, (shares * jnp.square(places - mean)).sum()


def _framing(length: Length, centre: Array, reach: Array, size: int) -> Float[Array, "size length"]:
    """Lanczos weights from the page to the square. They sum to 1 over the frame, which may leave the page."""
    first, side, scale = jnp.floor(centre - reach), jnp.ceil(2 * reach) + 1, 2 * reach / size
    centres = centre - reach + (positions(size) + 0.5) * scale

    def weights(pixels: Array) -> Array:
        in_frame = (pixels >= first) & (pixels < first + side)
        return jnp.where(in_frame[None], lanczos((pixels[None] + 0.5 - centres[:, None]) / jnp.maximum(scale, 1)), 0)

    # No ink on the page has a deviation of more than half of its side.
    frame = first + positions(int(REACH * WORKING_SIZE) + 2)
    return weights(positions(length)) / weights(frame).sum(1, keepdims=True)
