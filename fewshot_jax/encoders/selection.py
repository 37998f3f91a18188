"""Which of an image's patches a tower need see. Padding and plain ground say little, and cost as much as the rest."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from fewshot_jax.data.images import NEUTRAL
from fewshot_jax.encoders.vision import Pixels, cut_into_patches

_ABOVE_ANY_DETAIL = 1000


def middle(grid: int) -> Bool[np.ndarray, "patches"]:
    """The middle half of each side, where people put what a photo is of."""
    return np.pad(np.ones([grid - 2 * (grid // 4)] * 2, bool), grid // 4).ravel()


def telling_patches(pixels: Pixels, patch: int, share: float) -> Int[Array, "batch kept"]:
    """That share of the patches, numbered row by row: the `middle`, then those of most detail, and padding last."""
    colours = cut_into_patches(pixels.astype(jnp.float32), patch)
    colours, grid = colours.reshape(*colours.shape[:2], -1, 3), pixels.shape[1] // patch
    is_padding = (colours == np.float32(NEUTRAL).reshape(1, 1, 1, 3)).all((2, 3))
    # A chessboard's white squares count double, so that an even texture is thinned out and no region of it is lost.
    detail = (colours.std(2).sum(2) + 1) * (1 + np.indices((grid, grid)).sum(0).reshape(1, -1) % 2)
    return jax.lax.top_k(
        detail + _ABOVE_ANY_DETAIL * (middle(grid)[None] - 2.0 * is_padding), math.ceil(share * grid**2)
    )[1]
