"""From whatever users pass as "images" to a list of them."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image

from fewshot_jax.data.images import ImageLike, as_array
from fewshot_jax.errors import UserError

_LONE = "Give a list of images, even for one: [image]."


def image_list(images: Any, count: int | None = None) -> list[ImageLike]:
    """The images as a list, none of them read yet.

    Args:
        images: any iterable of paths, PIL images or arrays; a pandas column of those; or a NumPy, JAX or PyTorch
            batch, as [images, height, width] or with channels first or last.
        count: how many images there should be, if labels tell. It settles whether an array of
            [3, height, width] is three grey images. The caller still checks the length.

    Returns:
        One item for each image.

    Raises:
        UserError: for a lone image, and for an array that could be one.

    Example:
        >>> [image.shape for image in image_list(np.zeros((2, 8, 8, 3)))]
        [(8, 8, 3), (8, 8, 3)]
    """
    if isinstance(images, str | bytes | os.PathLike | Image.Image) or hasattr(images, "read"):
        raise UserError(_LONE)
    if hasattr(images, "__array__"):
        return _from_batch(as_array(images), count)
    if not (isinstance(images, Iterable) or hasattr(images, "__getitem__")):
        raise UserError(f"Give a list of images, not a value of type {type(images).__name__}.")
    return list(images)


def _from_batch(batch: np.ndarray, count: int | None) -> list[ImageLike]:
    if batch.dtype.kind in "OUT":  # A column of paths or of images.
        if batch.ndim == 0 or batch.size != len(batch):
            raise UserError(f"Give one column of images or paths, not a table of shape {batch.shape}.")
        return batch.ravel().tolist()
    if batch.ndim and len(batch) == 0:
        return []
    if batch.ndim not in (3, 4) or (batch.ndim == 3 and batch.shape[2] <= 4):
        raise UserError(
            f"{_LONE} As an array they are [images, height, width], with or without channels, not {batch.shape}."
        )
    if batch.ndim == 3 and len(batch) in (3, 4) and len(batch) != count:
        raise UserError(
            f"An array of shape {batch.shape} could be one colour image or {len(batch)} grey ones."
            " Give a list of images: [array] for one, or list(array) for several."
        )
    return list(batch)
