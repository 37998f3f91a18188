"""Refusing settings that cannot fit in memory, before anything of that size is made."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from fewshot_jax.config import Config
from fewshot_jax.errors import UserError
from fewshot_jax.training.step import Advance, Batch, TrainState

# The state lies on the device, and on the host as it was at the start and while it is saved.
_COPIES_OF_THE_STATE = 4
_USABLE_SHARE = 0.9  # The system, and the program itself, take the rest.
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def device_memory(mesh: Mesh) -> float:
    if statistics := mesh.local_devices[0].memory_stats():
        return statistics["bytes_limit"]
    # CPU devices report nothing, and share the host's memory.
    return _host_memory() / len(mesh.local_devices)


def compile_within_memory(advance: Any, state: TrainState, batch: Batch, config: Config, mesh: Mesh) -> Advance:
    """`state` need only have shapes. The compiler says how much a step takes."""
    weights = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state))
    _refuse_excess(_COPIES_OF_THE_STATE * weights, _host_memory(), "model.width, model.depth or model.embedding")

    def described(leaf: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=NamedSharding(mesh, PartitionSpec()))

    compiled = advance.lower(*jax.tree.map(described, (state, batch)), np.int32(0)).compile()
    if usage := compiled.memory_analysis():
        episode = "train.episode" if config.train.episode else "episode"
        settings = f"data.size, model.width, {episode}.ways, {episode}.queries or train.episodes_per_step"
        _refuse_excess(usage.temp_size_in_bytes + usage.argument_size_in_bytes, device_memory(mesh), settings)
    return compiled


def _host_memory() -> int:
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    return min(psutil.virtual_memory().total, int(limit)) if limit.isdigit() else psutil.virtual_memory().total


def _refuse_excess(needed: float, memory: float, settings: str) -> None:
    if needed > _USABLE_SHARE * memory:
        raise UserError(
            f"Training with these settings needs {needed / 1e9:,.1f} GB of memory, and there are"
            f" {_USABLE_SHARE * memory / 1e9:,.1f} GB to use. Lower {settings}."
        )
