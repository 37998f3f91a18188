"""Calling compiled functions on batches of one fixed size, so that each compiles once."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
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


def on_all_devices(function: Callable[[Any, Any], Array], weights: Any) -> Callable[[np.ndarray], Array]:
    """A compiled `function(weights, batch)`, with each batch divided among this host's devices."""
    if jax.local_device_count() == 1:
        return functools.partial(function, weights)
    mesh = Mesh(np.array(jax.local_devices()), ("batch",))
    with jax.ensure_compile_time_eval():
        copies = jax.device_put(weights, NamedSharding(mesh, PartitionSpec()))
    return lambda batch: function(copies, jax.device_put(batch, NamedSharding(mesh, PartitionSpec("batch"))))
