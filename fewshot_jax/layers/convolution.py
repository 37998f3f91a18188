"""The 3×3 convolution: plain, by Winograd's algorithm, and as a product with patches."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from fewshot_jax.layers.forms import Maps, isolated, use_cpu_forms

Kernel = Float[Array, "3 3 channels features"]
Matrix = Float[np.ndarray, "outputs inputs"]

# Seven points and infinity give tiles of six outputs. More would cost float32 too many digits.
_POINTS = np.array([0, 1, -1, 2, -2, 0.5, -0.5])
_LARGEST_TILE = len(_POINTS) - 1
# Up to this many entries, one product with the Kronecker matrix beats a product for each axis.
_LARGEST_JOINT_TRANSFORM = 48 * 48


def convolve(maps: Maps, kernel: Kernel, padding: int) -> Maps:
    """Cross-correlation at stride 1, with `padding` zeros on every side."""
    kernel = kernel.astype(maps.dtype)
    if use_cpu_forms(maps):
        return _winograd(maps, kernel, padding)
    return lax.conv_general_dilated(
        maps, kernel, (1, 1), [(padding, padding)] * 2, dimension_numbers=("HWNC", "HWIO", "HWNC")
    )


def patches_and_ones(maps: Maps, padding: int) -> Float[Array, "rows 9*channels+1 columns batch"]:
    """The inputs of each output, in a flattened kernel's order, and a 1 that can carry a bias.

    Rows come first, so that sums over all outputs are a batch of products. XLA runs a single long one on one core.
    """
    planes = jnp.pad(jnp.moveaxis(maps, -1, 0), [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    rows, columns = planes.shape[1] - 2, planes.shape[2] - 2

    def stack(planes: Array) -> Array:
        shifted = [planes[:, i : i + rows, j : j + columns] for i in range(3) for j in range(3)]
        return jnp.concatenate([*shifted, jnp.ones_like(shifted[0][:1])])

    # Isolated, or the steps that made the planes are repeated in all nine slices.
    return isolated(stack, planes).swapaxes(0, 1)


class _Transforms(NamedTuple):
    """Winograd's three matrices along one axis, with tiling and padding folded in."""

    inputs: Float[np.ndarray, "points*tiles length"]
    kernel: Float[np.ndarray, "points 3"]
    outputs: Float[np.ndarray, "output_length points*tiles"]


@functools.cache
def _transforms(length: int, padding: int) -> _Transforms:
    output_length = length + 2 * padding - 2
    tiles = -(-output_length // _LARGEST_TILE)
    tile = -(-output_length // tiles)
    points = tile + 2

    def evaluation(terms: int) -> Matrix:
        """A polynomial's values at the points. Its value at infinity is its leading coefficient."""
        return np.vstack([np.vander(_POINTS[: points - 1], terms, increasing=True), np.eye(terms)[-1]])

    # Correlation is the transpose of multiplying polynomials by evaluation and interpolation.
    inputs = np.zeros((points, tiles, tiles * tile + 2))
    outputs = np.zeros((tiles * tile, points, tiles))
    for index in range(tiles):
        start = index * tile
        inputs[:, index, start : start + points] = np.linalg.inv(evaluation(points)).T
        outputs[start : start + tile, :, index] = evaluation(tile).T
    return _Transforms(
        inputs.reshape(points * tiles, -1)[:, padding : padding + length],
        evaluation(3),
        outputs.reshape(-1, points * tiles)[:output_length],
    )


@functools.partial(jax.jit, static_argnums=2, inline=True)
def _winograd(maps: Maps, kernel: Kernel, padding: int) -> Maps:
    """Up to five times fewer products over channels than the direct form (Lavin and Gray 2016)."""
    height, width, batch, channels = maps.shape
    down, across = _transforms(height, padding), _transforms(width, padding)
    spectrum = _along_both_axes(maps, down.inputs, across.inputs)
    # Rows of tiles repeat the weights; the tiles within a row join the batch.
    repeated = down.kernel.repeat(len(down.inputs) // len(down.kernel), axis=0)
    weights = _along_both_axes(kernel, repeated, across.kernel).reshape(-1, *kernel.shape[2:])
    products = spectrum.reshape(len(weights), -1, channels) @ weights
    products = products.reshape(*spectrum.shape[:2], batch, -1)
    return _along_both_axes(products, down.outputs, across.outputs)


def _along_both_axes(maps: Maps, down: Matrix, across: Matrix) -> Maps:
    """Applies constant matrices along height and width. Its own gradient rule avoids transposes."""

    @jax.custom_vjp
    def transform(maps: Maps) -> Maps:
        return isolated(lambda maps: _multiply(maps, down, across), maps)

    transform.defvjp(
        lambda maps: (transform(maps), None),
        lambda _, gradient: (_along_both_axes(gradient, down.T, across.T),),
    )
    return transform(maps)


def _multiply(maps: Maps, down: Matrix, across: Matrix) -> Maps:
    height, width, *rest = maps.shape
    down, across = down.astype(maps.dtype), across.astype(maps.dtype)

    def along_height(flat: Array) -> Array:
        return (down @ flat.reshape(height, -1)).reshape(len(down), flat.shape[1], -1)

    def along_width(flat: Array) -> Array:
        return jnp.broadcast_to(across, (len(flat), *across.shape)) @ flat

    flat = maps.reshape(height, width, -1)
    if down.size * across.size <= _LARGEST_JOINT_TRANSFORM:
        flat = jnp.matmul(np.kron(down, across), flat.reshape(height * width, -1))
    elif len(down) < height:  # The batched product is the slower one, so it gets the smaller array.
        flat = along_width(along_height(flat))
    else:
        flat = along_height(along_width(flat))
    return flat.reshape(len(down), len(across), *rest)
