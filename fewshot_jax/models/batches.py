"""Calling compiled functions on batches of one fixed size, so that each compiles once."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Array

from fewshot_jax.losses.distances import Vectors


def padded(array: Vectors, length: int) -> Vectors:
    """Repeats the last entry up to `length`."""
    return array[np.minimum(np.arange(length), len(array) - 1)]


def in_batches(function: Callable[..., Array], size: int, *arrays: np.ndarray) -> np.ndarray:
    """`function(*arrays)` for a function that treats each entry on its own, `size` entries at a time."""
    count = len(arrays[0])
    batches = ([padded(array[start : start + size], size) for array in arrays] for start in range(0, count, size))
    # Each is awaited, or the working memory of many batches would be held at once.
    return np.concatenate([np.asarray(function(*batch)) for batch in batches])[:count]
