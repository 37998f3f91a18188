"""Our side of `benchmarks.accelerator`: each job on made-up inputs, on JAX's default device."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fewshot_jax.config import Config
from fewshot_jax.data.tasks import Task
from fewshot_jax.encoders.checkpoints import Checkpoint
from fewshot_jax.encoders.frozen_pass import FrozenPass
from fewshot_jax.encoders.hub import Folder
from fewshot_jax.encoders.precision import at_precision
from fewshot_jax.encoders.transformer import Layout
from fewshot_jax.encoders.vision import PatchEmbedding, VisionTower
from fewshot_jax.models.batches import compiled
from fewshot_jax.objectives.base import build_objective
from fewshot_jax.training import devices
from fewshot_jax.training.step import Batch, build_advance, build_init

Work = Callable[[], Any]

CLASSES = 64


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def gradient(config: Config) -> Work:
    """The loss and its gradient on one episode, from the initial weights of seed 0."""
    objective, shape, data = build_objective(config, CLASSES), config.training_episode, config.data
    channels = data.channels + (config.method == "cosegment")  # The mask.
    episode = noise(shape.ways, shape.images_per_class, data.size, data.size, channels)
    task = Task.of(episode[:, : shape.shots], episode[:, shape.shots :], np.arange(shape.ways))
    variables = jax.device_get(build_init(config, objective, episode[0])(np.uint32(0)).variables)

    def loss(params: Any, variables: Any, task: Task) -> jax.Array:
        return objective.loss(variables | {"params": params}, task, jax.random.key(0))[0]

    return lambda: jax.jit(jax.value_and_grad(loss))(variables["params"], variables, task)


def training(config: Config, steps: int) -> Work:
    """One call of the trainer's own compiled loop."""
    objective, shape, data = build_objective(config, CLASSES), config.training_episode, config.data
    mesh, images = (
        devices.episode_mesh(config.train.episodes_per_step),
        noise(1000, data.size, data.size, data.channels),
    )
    sizes = steps, config.train.episodes_per_step, shape.ways, shape.images_per_class
    rows = np.random.default_rng(0).integers(0, len(images), sizes, np.int32)
    batch = devices.replicate(Batch(images, rows, rows[..., 0] % CLASSES), mesh)
    state = devices.replicate(build_init(config, objective, images)(np.uint32(0)), mesh)
    advance = build_advance(config, objective, mesh)

    def work() -> Any:
        nonlocal state
        state, history = advance(state, batch, np.int32(steps))
        return history

    return work


def embedding(count: int, depth: int, precision: str) -> Work:
    """Images of 224×224 through a tower of DINOv2-small's sizes, with random weights."""
    patches = PatchEmbedding(384, patch=14, grid=16, leading=1, mean=(0.5,) * 3, deviation=(0.25,) * 3)
    tower, pixels = VisionTower(Layout(384, depth, heads=6, hidden=1536), patches), noise(count, 224, 224, 3)
    weights = jax.jit(lambda: tower.init(jax.random.key(0), pixels[:1], method="describe"))()
    variables = {"0": at_precision(Checkpoint(tower, lambda: weights, "", False, Folder(Path())), precision)}
    return lambda: compiled(FrozenPass((tower,)))(jax.device_put(variables, jax.config.jax_default_device), pixels)
