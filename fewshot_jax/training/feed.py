"""The episodes of the next steps: rows of a dataset on the devices, or images streamed from disk."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Int

from fewshot_jax.config.schema import Config, EpisodeConfig
from fewshot_jax.data.episodes import ClassTable, class_table, draw_episode
from fewshot_jax.data.image_set import ImageSet
from fewshot_jax.training.devices import host_device, replicate
from fewshot_jax.training.memory import device_memory
from fewshot_jax.training.step import DRAW_STREAM, Batch, derive_key

_STREAMED_BYTES_IN_A_CALL = 2**26
_SHARE_OF_DEVICE_FOR_DATA = 0.4


@functools.partial(jax.jit, static_argnums=(3, 4, 5))
def draw_rows(
    seed: np.ndarray, first: np.ndarray, table: ClassTable, shape: EpisodeConfig, steps: int, episodes: int
) -> tuple[Int[Array, "steps episodes ways images"], Int[Array, "steps episodes ways"]]:
    """The episodes' rows, and their classes numbered in the order of the array."""

    def draw(step: jax.Array, episode: jax.Array) -> jax.Array:
        return draw_episode(derive_key(seed, DRAW_STREAM, step, episode), table, shape)

    rows = jax.vmap(jax.vmap(draw, (None, 0)), (0, None))(first + jnp.arange(steps), jnp.arange(episodes))
    return rows, jnp.searchsorted(jnp.sort(table.classes.starts), rows[..., 0], side="right") - 1


class Feed:
    """Both ways give the same episodes. `steps` is the most that one call can serve."""

    def __init__(self, config: Config, image_set: ImageSet, mesh: Mesh, loops: bool = True) -> None:
        self._config, self._mesh, self._images = config, mesh, image_set.images
        shape, self.steps = config.training_episode, config.train.log_every if loops else 1
        table = class_table(image_set, shape, "training")
        self.streams = not _fits(image_set.images, mesh) if config.data.stream is None else config.data.stream
        if self.streams:
            images_in_a_step = config.train.episodes_per_step * shape.ways * shape.images_per_class
            room = _STREAMED_BYTES_IN_A_CALL // (images_in_a_step * image_set.images[0].nbytes)
            self.steps = min(max(room, 1), self.steps)
            # Drawn on the host's CPU, or each draw would wait for the accelerator's queue to empty.
            self._table = jax.device_put(table, host_device())
        else:
            self._table, self._resident = replicate((table, image_set.images), mesh)

    def take(self, first_step: int, count: int) -> Batch:
        config = self._config
        sizes = config.training_episode, self.steps, config.train.episodes_per_step
        rows, classes = draw_rows(np.uint32(config.seed), np.int32(first_step), self._table, *sizes)
        if not self.streams:
            return Batch(self._resident, rows, classes)
        needed = np.asarray(rows)[:count].ravel()
        images = np.zeros((rows.size, *self._images.shape[1:]), self._images.dtype)
        images[: len(needed)] = self._images[needed]
        return replicate(Batch(images, np.arange(rows.size, dtype=np.int32).reshape(rows.shape), classes), self._mesh)


def _fits(images: np.ndarray, mesh: Mesh) -> bool:
    return images.nbytes <= _SHARE_OF_DEVICE_FOR_DATA * device_memory(mesh)
