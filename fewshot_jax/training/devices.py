"""Spreading a step's episodes over devices and hosts."""

import math
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

AXIS = "episodes"


def episode_mesh(episodes_per_step: int) -> Mesh:
    """On one host, the fewest devices that finish a step as soon as all would. On many, all devices."""
    devices = jax.devices()
    if jax.process_count() == 1:
        each = math.ceil(episodes_per_step / len(devices))
        devices = devices[: math.ceil(episodes_per_step / each)]
    return Mesh(np.array(devices), (AXIS,))


def replicate(tree: Any, mesh: Mesh) -> Any:
    """A copy on every device, of values that every host holds."""
    sharding = NamedSharding(mesh, PartitionSpec())

    def place(array: np.ndarray) -> jax.Array:
        return jax.make_array_from_callback(array.shape, sharding, lambda _: array)

    return jax.tree.map(lambda leaf: place(np.asarray(leaf)), tree)


def to_host(tree: Any) -> Any:
    """Copies of replicated arrays. A view would change when the next step reuses the buffer."""
    return jax.tree.map(lambda array: np.array(array.addressable_data(0)), tree)


def host_device() -> Any:
    """This host's CPU, or its first device where JAX_PLATFORMS leaves the CPU out."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return jax.local_devices()[0]


def from_first_host(tree: Any) -> Any:
    """The first host's values, on every host. Each gives arrays of the same shapes."""
    return multihost_utils.broadcast_one_to_all(tree) if jax.process_count() > 1 else tree


def highest_on_any_host(value: int, mesh: Mesh) -> jax.Array | np.ndarray:
    """Queued behind the running steps, so asking does not make the host wait."""
    if jax.process_count() == 1:
        return np.array(value)
    sharding = NamedSharding(mesh, PartitionSpec(AXIS))
    return jax.make_array_from_callback((mesh.size,), sharding, lambda _: np.array([value], np.int32)).max()
