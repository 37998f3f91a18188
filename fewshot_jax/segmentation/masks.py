"""From patch probabilities to a mask that follows the photo's edges, and a mask's scores."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, UInt8
from PIL import Image

Mask = Bool[np.ndarray, "height width"]

_WORKING_SIZE = 224
_REACHES = (1, 2, 4, 8, 16)
_ROUNDS = 10
_COLOUR_TOLERANCE = 0.15


@jax.jit
def refine(probabilities: Float[Array, "patches"], pixels: UInt8[Array, "size size 3"]) -> Float[Array, "side side"]:
    """Each pixel repeatedly takes the mean of its neighbours of like colour (Araslanov and Roth 2020)."""
    grid, side, margin = round(len(probabilities) ** 0.5), min(len(pixels), _WORKING_SIZE), max(_REACHES)
    offsets = [(i * reach, j * reach) for reach in _REACHES for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j]

    def neighbours(planes: Array) -> list[Array]:
        padded = jnp.pad(planes, [(0, 0), (margin, margin), (margin, margin)], mode="edge")
        return [padded[:, margin + i : margin + i + side, margin + j : margin + j + side] for i, j in offsets]

    colours = jax.image.resize(jnp.moveaxis(pixels, -1, 0) / 255, (3, side, side), "linear")
    differences = jnp.stack([jnp.abs(each - colours).mean(0) for each in neighbours(colours)])
    # Relative to the local contrast, so that faint edges count where there are no strong ones.
    weights = jax.nn.softmax(-differences / (_COLOUR_TOLERANCE * differences.mean(0, keepdims=True) + 1e-3), axis=0)

    def spread(_: int, mask: Array) -> Array:
        return functools.reduce(jnp.add, map(jnp.multiply, weights[:, None], neighbours(mask)))

    coarse = jax.image.resize(probabilities.reshape(1, grid, grid), (1, side, side), "linear")
    return jax.lax.fori_loop(0, _ROUNDS, spread, coarse)[0]


def at_size(probabilities: Float[np.ndarray, "side side"], width: int, height: int) -> Mask:
    levels = Image.fromarray(np.rint(255 * probabilities.clip(0, 1)).astype(np.uint8))
    return np.asarray(levels.resize((width, height), Image.Resampling.BILINEAR)) > 127


def mask_scores(predicted: Mask, truth: Mask) -> dict[str, float]:
    """An empty mask has a precision of 0, unless the truth is empty too."""
    both, either = int((predicted & truth).sum()), int((predicted | truth).sum())
    return {
        "jaccard": both / either if either else 1.0,
        "precision": both / max(int(predicted.sum()), 1) if either else 1.0,
        "pixel_accuracy": float((predicted == truth).mean()),
    }


def overlay(image: Image.Image, mask: Mask) -> Image.Image:
    """The object as it is, on a dimmed magenta ground."""
    image = image.convert("RGB")
    ground = Image.blend(image, Image.new("RGB", image.size, (150, 0, 150)), 0.7)
    return Image.composite(image, ground, Image.fromarray(mask))
