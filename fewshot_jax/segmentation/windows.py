"""The part of a photo that gets a closer look: the box about a first mask."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from PIL import Image

BOX = Image.Resampling.BOX  # A mask that is shrunk with it gives the object's share of each cell.
_MARGIN, _SMALLEST_SIDE, _LONGEST_RATIO = 1, 0.27, 1.5
_WORTH_A_LOOK = 0.6  # A larger share of the photo would show little more than the whole does.


class Window(NamedTuple):
    """Its edges, as shares of the photo's width and height."""

    left: float = 0.0
    top: float = 0.0
    right: float = 1.0
    bottom: float = 1.0

    def box(self, size: tuple[int, int]) -> tuple[int, int, int, int]:
        """In the pixels of a picture of this width and height. It holds at least one."""
        left, top = int(self.left * size[0]), int(self.top * size[1])
        return left, top, max(round(self.right * size[0]), left + 1), max(round(self.bottom * size[1]), top + 1)

    def view(self, image: Image.Image, size: int, resample: Image.Resampling = Image.Resampling.LANCZOS) -> np.ndarray:
        """That part of an image, stretched to a square."""
        return np.asarray(image.resize((size, size), resample, self.box(image.size), reducing_gap=3))


WHOLE = Window()


def window_about(coverage: Float[np.ndarray, "grid grid"]) -> Window:
    """The window that holds all that may belong to the object.

    Args:
        coverage: how much of each patch is thought to be the object, from 0 to 1.

    Returns:
        A window along the patches' edges, with a margin, or `WHOLE` if a closer look would gain little.

    Example:
        >>> coverage = np.zeros((10, 10))
        >>> coverage[4:6, 1:3] = 1
        >>> window_about(coverage)
        Window(left=0.0, top=0.3, right=0.4, bottom=0.7)
    """
    grid, marked = len(coverage), coverage >= 0.2 * coverage.max()
    spans = [np.flatnonzero(marked.any(axis))[[0, -1]] + [0, 1] for axis in (0, 1)]
    lengths = np.array([stop - start for start, stop in spans]) + 2 * _MARGIN
    shortest = max(_SMALLEST_SIDE * grid, min(lengths.max(), grid) / _LONGEST_RATIO)
    lengths = lengths.clip(round(shortest), grid)
    if lengths.prod() > _WORTH_A_LOOK * grid**2:
        return WHOLE
    starts = ((np.sum(spans, 1) - lengths) // 2).clip(0, grid - lengths)
    return Window(*(np.concatenate([starts, starts + lengths]) / grid).tolist())
