"""Masks at a photo's own size, and their scores."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, UInt8
from PIL import Image

from fewshot_jax.segmentation.edges import blur, neighbour_weights, spread_once
from fewshot_jax.segmentation.windows import WHOLE, Window

Mask = Bool[np.ndarray, "height width"]

_WORKING_PIXELS = 4_000_000
_WORKING_SIZE, _REACHES, _ROUNDS = 224, (1, 2, 4, 8, 16), 10


class Outline(NamedTuple):
    """Masks as smooth levels within a window, from which they can be drawn at any size.

    Attributes:
        levels: for each label, a grey picture of the window: its probability, from 0 to 255. Empty, if all are absent.
        window: where in the photo they lie.
    """

    levels: tuple[Image.Image, ...] = ()
    window: Window = WHOLE

    def draw(self, size: tuple[int, int]) -> UInt8[np.ndarray, "height width"]:
        """For a photo of this width and height: 0 on the ground, and elsewhere the likeliest label, counted from 1."""
        drawn = np.zeros(size[::-1], np.uint8)
        if not self.levels:
            return drawn
        left, top, right, bottom = self.window.box(size)
        # Where two labels meet, neither need be likelier than not.
        union = Image.fromarray(np.array(self.levels).sum(0).clip(0, 255).astype(np.uint8))
        rows, scale = max(_WORKING_PIXELS // (right - left), 1), union.height / (bottom - top)
        for start in range(0, bottom - top, rows):  # In strips, so that a huge mask is held only once.
            strip = drawn[top:bottom, left:right][start : start + rows]
            box = 0, start * scale, union.width, min((start + len(strip)) * scale, union.height)
            enlarged = (
                np.asarray(each.resize((right - left, len(strip)), Image.Resampling.BILINEAR, box))
                for each in (union, *self.levels)
            )
            strip[:] = next(enlarged) > 127
            if len(self.levels) > 1:
                strip *= 1 + np.argmax(list(enlarged), 0).astype(np.uint8)
        return drawn


def working_copy(photo: Image.Image, most_pixels: int = _WORKING_PIXELS) -> Image.Image:
    """The photo in colour, and no larger than its edges are worth following."""
    return photo.reduce(math.ceil((photo.width * photo.height / most_pixels) ** 0.5)).convert("RGB")


def as_levels(probabilities: Array | np.ndarray) -> Image.Image:
    """A grey picture of probabilities."""
    return Image.fromarray(np.rint(255 * np.asarray(probabilities).clip(0, 1)).astype(np.uint8))


@jax.jit
def refine(probabilities: Float[Array, "patches"], pixels: UInt8[Array, "size size 3"]) -> Float[Array, "side side"]:
    """A mask of patches spread along the photo's colours, for a network that has not learned to draw edges."""
    grid, side = round(len(probabilities) ** 0.5), min(len(pixels), _WORKING_SIZE)
    weights = neighbour_weights(
        jax.image.resize(jnp.moveaxis(pixels, -1, 0) / 255, (3, side, side), "linear"), _REACHES
    )
    coarse = jax.image.resize(probabilities.reshape(grid, grid), (side, side), "linear")
    return jax.lax.fori_loop(0, _ROUNDS, lambda _, mask: spread_once(weights, _REACHES, mask), coarse)


@jax.jit
def _slopes(
    probabilities: Float[Array, "size size"], pixels: UInt8[Array, "size size 3"]
) -> Float[Array, "3 size size"]:
    """How a mask changes with each colour about each pixel, as in a guided filter (He, Sun and Tang 2010)."""
    colours, mask = jnp.moveaxis(pixels, -1, 0) / 255, probabilities[None]
    planes = blur(jnp.concatenate([colours, mask * colours, mask, jnp.square(colours).sum(0, keepdims=True)]), 1.5)
    mean, product, share, square = jnp.split(planes, [3, 6, 7])
    return (product - share * mean) / (square - jnp.square(mean).sum(0, keepdims=True) + 1e-3)


def with_detail(probabilities: Float[Array, "size size"], pixels: np.ndarray, detailed: Image.Image) -> Image.Image:
    """The levels of a mask that was drawn on `pixels`, with its edges moved to those of a larger copy."""

    def enlarged(plane: Array | np.ndarray) -> np.ndarray:
        return np.asarray(Image.fromarray(np.asarray(plane)).resize(detailed.size, Image.Resampling.BILINEAR))

    if detailed.width * detailed.height <= probabilities.size:
        return as_levels(probabilities)
    slopes = np.asarray(_slopes(probabilities, pixels))
    offset = np.asarray(probabilities) - (slopes * np.moveaxis(pixels, -1, 0) / np.float32(255)).sum(0)
    terms = (enlarged(slope / 255) * np.asarray(band) for slope, band in zip(slopes, detailed.split(), strict=True))
    return as_levels(sum(terms, enlarged(offset)))


def mask_scores(predicted: Mask, truth: Mask) -> dict[str, float]:
    """Scores a mask.

    Args:
        predicted: the mask.
        truth: the true one, of the same shape.

    Returns:
        `jaccard`, `precision` and `pixel_accuracy`. An empty mask has a precision of 0, unless the truth is empty too.

    Example:
        >>> mask_scores(np.array([True, True, False, False]), np.array([True, False, False, False]))
        {'jaccard': 0.5, 'precision': 0.5, 'pixel_accuracy': 0.75}
    """
    both, either = int((predicted & truth).sum()), int((predicted | truth).sum())
    return {
        "jaccard": both / either if either else 1.0,
        "precision": both / max(int(predicted.sum()), 1) if either else 1.0,
        "pixel_accuracy": float((predicted == truth).mean()),
    }


_TINTS = ((255, 220, 0), (0, 220, 255), (0, 255, 60), (255, 110, 0), (40, 60, 255), (255, 255, 255))


def overlay(image: Image.Image, labels: np.ndarray) -> Image.Image:
    """The objects on a dimmed magenta ground: as they are, and tinted from the second label on."""
    image = image.convert("RGB")
    shown = image.copy()
    for label in set(np.unique(labels).tolist()) - {1}:
        colour, strength = (_TINTS[(label - 2) % len(_TINTS)], 0.4) if label else ((150, 0, 150), 0.7)
        tinted = Image.blend(image, Image.new("RGB", image.size, colour), strength)
        shown.paste(tinted, mask=Image.fromarray(labels == label))
    return shown
