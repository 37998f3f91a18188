"""Compiled work in batches of one size, so that each compiles once, and on all of a host's devices."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from fewshot_jax.losses.distances import Vectors
from fewshot_jax.threads import map_ahead


def padded(array: Vectors, length: int) -> Vectors:
    """Repeats the last entry up to `length`."""
    return array[np.minimum(np.arange(length), len(array) - 1)]


def in_batches(function: Callable[..., Array], size: int, *arrays: np.ndarray) -> np.ndarray:
    """`function(*arrays)` for a function that treats each entry on its own, `size` entries at a time."""
    count = len(arrays[0])
    batches = ([padded(array[start : start + size], size) for array in arrays] for start in range(0, count, size))
    # Each is awaited, or the working memory of many batches would be held at once.
    return np.concatenate([np.asarray(function(*batch)) for batch in batches])[:count]


def for_device(cpu: int, accelerator: int) -> int:
    """One of two sizes. An accelerator waits for launches, where a CPU waits for its cache."""
    return cpu if jax.default_backend() == "cpu" else accelerator


def compiler_options() -> dict[str, Any]:
    """For the programs that take most of the time. XLA keeps to 256-bit vectors even where a CPU has wider ones."""
    return {"xla_cpu_prefer_vector_width": 512} if jax.default_backend() == "cpu" else {}


@functools.lru_cache(maxsize=32)
def compiled(function: Callable[..., Any], *static: int) -> Callable[..., Any]:
    """`jax.jit` with the `compiler_options`, which allow no call from within another traced function."""
    return jax.jit(function, static_argnums=static, compiler_options=compiler_options())


def on_all_devices(tree: Any, divided: bool = False) -> Any:
    """A copy on each of this host's devices or, if `divided`, a share of the first axis."""
    if jax.local_device_count() == 1:
        return tree
    mesh = Mesh(np.array(jax.local_devices()), ("batch",))
    with jax.ensure_compile_time_eval():
        return jax.device_put(tree, NamedSharding(mesh, PartitionSpec("batch") if divided else PartitionSpec()))


def map_on_devices(function: Callable[[Any, int], Array], shared: Any, starts: range, threaded: bool) -> np.ndarray:
    """`function(shared, start)` for each start, joined. This host's devices take turns, each with its own copy.

    Args:
        function: compiled work on one batch.
        shared: the arrays that all batches need.
        starts: the batches' first rows.
        threaded: whether one device takes several batches at once, since each is too small to fill it.
    """
    devices = jax.local_devices()[: len(starts)]
    copies = [jax.device_put(shared, device) for device in devices] if len(devices) > 1 else [shared]

    def one(turn: int) -> np.ndarray:
        return np.asarray(function(copies[turn % len(copies)], starts[turn]))

    return np.concatenate(list((map_ahead if threaded or len(copies) > 1 else map)(one, range(len(starts)))))
