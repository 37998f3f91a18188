"""How predictions hold up when the queries move by a few pixels."""

import numpy as np
from jaxtyping import Shaped

DIRECTIONS = {"left": (0, -1), "right": (0, 1), "up": (-1, 0), "down": (1, 0)}
Images = Shaped[np.ndarray, "batch height width channels"]


def shift(images: Images, direction: str, pixels: int) -> Images:
    """The edge repeats into the gap, which for a drawing is more of its ground."""
    for axis, sign in enumerate(DIRECTIONS[direction], start=1):
        images = images.take(np.arange(images.shape[axis]) - sign * pixels, axis, mode="clip")
    return images
