"""Which of an image's patches a tower need see. Padding and plain ground say little, and cost as much as the rest.

They are chosen from the pixels. Merging or dropping tokens within the network would rest on rounding, which an export
could not match.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from fewshot_jax.data.images import NEUTRAL
from fewshot_jax.encoders.vision import Pixels, cut_into_patches
from fewshot_jax.losses.distances import similarities

_ABOVE_ANY_DETAIL = 1000


def middle(grid: int) -> Bool[np.ndarray, "patches"]:
    """The middle half of each side, where people put what a photo is of."""
    return np.pad(np.ones([grid - 2 * (grid // 4)] * 2, bool), grid // 4).ravel()


def telling_patches(pixels: Pixels, patch: int, share: float) -> Int[Array, "batch kept"]:
    """That share of the patches, numbered row by row: the `middle`, then those of most detail, and padding last."""
    grid, count = pixels.shape[1] // patch, patch**2
    levels = cut_into_patches(pixels, patch).astype(jnp.float32).reshape(-1, 3 * count)
    # Sums of whole numbers are exact, so that every device chooses alike. As products they are quick.
    sums, squares = (similarities(each, jnp.tile(jnp.eye(3), count)) for each in (levels, levels * levels))
    neutral = np.array([NEUTRAL], np.float32)
    is_padding = ((sums == count * neutral) & (squares == count * neutral**2)).all(1).reshape(-1, grid**2)
    detail = jnp.sqrt((squares / count - jnp.square(sums / count)).clip(0)).sum(1).reshape(-1, grid**2) + 1
    # A chessboard's white squares count double, so that an even texture is thinned out and no region of it is lost.
    detail *= 1 + np.indices((grid, grid)).sum(0).reshape(1, -1) % 2
    ranks = detail + _ABOVE_ANY_DETAIL * (middle(grid)[None] - 2.0 * is_padding)
    return jax.lax.top_k(ranks, math.ceil(share * grid**2))[1]
