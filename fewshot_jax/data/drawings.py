"""Framing a drawing by its ink, so that neither its place on the page nor its size counts."""

import math

import numpy as np
from PIL import Image, ImageStat

# The ink is sought at no more than this many pixels a side, which bounds the work for any photo.
WORKING_SIZE = 512
# From the ink's centre to the frame, in standard deviations. A straight line just fits.
_REACH = 2.5


def crop_to_ink(image: Image.Image, size: int) -> Image.Image:
    """A square of `size` pixels about the ink's centre of mass, with more ground where it leaves the page.

    The ground is the median grey, and ink is whatever differs from it by over a third of the most that
    anything does. Moments, unlike a bounding box, hardly move for a stray dot or a long tail.
    """
    image = image.reduce(math.ceil(max(image.size) / WORKING_SIZE))
    grey = image.convert("L")
    contrast = np.abs(np.asarray(grey, np.float32) - ImageStat.Stat(grey).median[0])
    is_ink = contrast > contrast.max() / 3
    if not is_ink.any():
        return image.resize((size, size))
    places, weights = np.argwhere(is_ink) + 0.5, contrast[is_ink]
    y, x = centre = np.average(places, 0, weights)
    reach = max(_REACH * math.sqrt(np.average(np.square(places - centre).mean(1), 0, weights)), 2)

    side, left, top = math.ceil(2 * reach) + 1, math.floor(x - reach), math.floor(y - reach)
    ground = ImageStat.Stat(image, Image.fromarray(~is_ink)).median
    frame = Image.new(image.mode, (side, side), tuple(ground))
    frame.paste(image, (-left, -top))
    x, y = x - left, y - top
    return frame.resize((size, size), Image.Resampling.LANCZOS, (x - reach, y - reach, x + reach, y + reach))
