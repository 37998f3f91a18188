"""Framing a drawing by its ink, so that its place on the page, its size and the light do not count."""

import math

import numpy as np
from jaxtyping import Bool, Float, UInt8
from PIL import Image, ImageStat

# The ink is sought at no more than this many pixels a side, which bounds the work for any photo.
WORKING_SIZE = 512
# From the ink's centre to the frame, in standard deviations. A straight line just fits.
REACH = 2.5
LIGHT_SAMPLES = 16  # On each side of the page.


def crop_to_ink(image: Image.Image, size: int) -> Image.Image:
    """A square of `size` pixels about the ink's centre of mass, with more ground where it leaves the page.

    The ground is the median grey. Moments, unlike a bounding box, hardly move for a stray dot or a long tail.
    """
    image = _evenly_lit(_at_working_size(image))
    contrast = _contrast(image)
    inked = is_ink(contrast)
    if not inked.any():
        return image.resize((size, size))
    places, weights = np.argwhere(inked) + 0.5, contrast[inked]
    y, x = centre = np.average(places, 0, weights)
    reach = max(REACH * math.sqrt(np.average(np.square(places - centre).mean(1), 0, weights)), 2)

    side, left, top = math.ceil(2 * reach) + 1, math.floor(x - reach), math.floor(y - reach)
    ground = _ground(image, inked)
    frame = Image.new(image.mode, (side, side), tuple(ground))
    frame.paste(image, (-left, -top))
    x, y = x - left, y - top
    square = frame.resize((size, size), Image.Resampling.LANCZOS, (x - reach, y - reach, x + reach, y + reach))
    return Image.fromarray(_clipped(np.asarray(square), np.asarray(image)[inked], ground))


def without_halo(
    pixels: UInt8[np.ndarray, "size size channels"], page: Image.Image
) -> UInt8[np.ndarray, "size size channels"]:
    """The pixels of a whole resized page, none of them beyond its ink or its ground."""
    page = _at_working_size(page).convert("L" if pixels.shape[2] == 1 else "RGB")
    inked = is_ink(_contrast(page))
    if not inked.any():
        return pixels
    return _clipped(pixels, np.asarray(page)[inked], _ground(page, inked))


def is_ink(contrast: Float[np.ndarray, "*places"]) -> Bool[np.ndarray, "*places"]:
    """Where a page differs from its ground by over a third of the most that it does anywhere."""
    return contrast > contrast.max() / 3


def _at_working_size(image: Image.Image) -> Image.Image:
    return image.reduce(math.ceil(max(image.size) / WORKING_SIZE))


def _contrast(image: Image.Image) -> Float[np.ndarray, "height width"]:
    grey = image.convert("L")
    return np.abs(np.asarray(grey, np.float32) - ImageStat.Stat(grey).median[0])


def _ground(image: Image.Image, inked: Bool[np.ndarray, "height width"]) -> list[int]:
    return ImageStat.Stat(image, Image.fromarray(~inked)).median


def _clipped(resized: np.ndarray, ink: np.ndarray, ground: list[int]) -> np.ndarray:
    """Lanczos leaves a halo beside each stroke. White paper clips it, and grey paper must not show it either."""
    return resized.clip(np.minimum(ink.min(0), ground), np.maximum(ink.max(0), ground)).astype(np.uint8)


def _evenly_lit(image: Image.Image) -> Image.Image:
    """Takes out shading, as a surface that is quadratic along each axis and fitted to the ground."""
    samples = np.asarray(image.convert("L").resize((LIGHT_SAMPLES,) * 2, Image.Resampling.NEAREST), float).ravel()
    samples -= np.median(samples)
    sides = image.height, image.width, LIGHT_SAMPLES
    down, across, sampled = (np.vander((np.arange(side) + 0.5) / side, 3) for side in sides)
    terms, surface = np.kron(sampled, sampled), np.zeros(9)
    for _ in range(2):  # At first, deep shade passes for ink.
        is_ground = ~is_ink(np.abs(samples - terms @ surface))
        surface = np.linalg.lstsq(terms[is_ground], samples[is_ground])[0]
    shading = down @ surface.reshape(3, 3) @ across.T
    return Image.fromarray((np.asarray(image).T - shading.T).T.round().clip(0, 255).astype(np.uint8))
