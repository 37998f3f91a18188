"""The compiled part of training: many optimiser steps in one call, over all devices."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped

from fewshot_jax.config import Config
from fewshot_jax.data.augment import Episode, augment
from fewshot_jax.data.tasks import Task
from fewshot_jax.encoders.base import Variables
from fewshot_jax.errors import UserError
from fewshot_jax.layers import plain_forms
from fewshot_jax.models.batches import compiler_options
from fewshot_jax.objectives.base import Objective
from fewshot_jax.training.devices import AXIS
from fewshot_jax.training.optimizers import build_optimizer

# For each step: the loss, the gradient's norm, then the objective's figures.
History = Float[Array, "steps figures"]

INIT_STREAM, DRAW_STREAM, LOSS_STREAM = range(3)


class Batch(NamedTuple):
    """The episodes of the next steps."""

    inputs: Shaped[Array | np.ndarray, "rows *inputs"]
    rows: Int[Array | np.ndarray, "steps episodes ways images"]
    classes: Int[Array, "steps episodes ways"]


class TrainState(NamedTuple):
    step: Int[Array, ""]
    seed: Int[Array, ""]  # As a value and not a constant, all seeds share one compilation.
    variables: Variables
    optimizer: optax.OptState


def derive_key(seed: Array | np.ndarray, *path: Array | int) -> PRNGKeyArray:
    """All randomness is a function of the seed and a path: a stream, a step, an episode."""
    return functools.reduce(jax.random.fold_in, path, jax.random.key(seed))


Advance = Callable[[TrainState, Batch, Any], tuple[TrainState, History]]


def figure_names(objective: Objective) -> tuple[str, ...]:
    return ("loss", "gradient_norm", *objective.figure_names)


def _task(config: Config, episode: Episode, classes: Array | None = None) -> Task:
    shots = config.training_episode.shots
    return Task.of(episode[:, :shots], episode[:, shots:], classes)


def build_init(config: Config, objective: Objective, inputs: np.ndarray) -> Callable[[np.uint32], TrainState]:
    """From the seed to the first state, for inputs of this shape and type."""
    shape = config.training_episode

    @jax.jit
    def init(seed: Array) -> TrainState:
        episode = jnp.zeros((shape.ways, shape.images_per_class, *inputs.shape[1:]), inputs.dtype)
        with plain_forms():  # The weights are the same, and these are quicker to trace.
            variables = objective.init(derive_key(seed, INIT_STREAM), _task(config, episode))
        if not jax.tree.leaves(variables.get("params")):
            raise UserError(
                "There is nothing to train: neither the encoder nor the head has weights that may change. On a"
                " pretrained encoder, raise model.depth or model.tuned_blocks, or use it as it is with evaluate."
            )
        optimizer = build_optimizer(config.train).init(variables["params"])
        return TrainState(jnp.zeros((), jnp.int32), seed, variables, optimizer)

    return init


def suits_loops(objective: Objective, init: Callable[[np.uint32], TrainState]) -> bool:
    """Within a compiled loop, a CPU takes 25 times as long over the gradient of a user's `nn.Conv`."""
    is_users = not type(objective).__module__.startswith("fewshot_jax.")
    if jax.default_backend() != "cpu" or not (is_users or getattr(objective.network, "has_users_parts", False)):
        return True
    return "conv_general_dilated" not in str(jax.make_jaxpr(init)(np.uint32(0)))


def build_advance(config: Config, objective: Objective, mesh: Mesh, loops: bool = True) -> Any:
    """The compiled function `advance(state, batch, count)`, which takes `count` steps.

    The count is a value, so a run has one compiled step wherever it is stopped and resumed.
    Without `loops`, the count must be 1.
    """
    optimizer, names = build_optimizer(config.train), figure_names(objective)
    episodes = config.train.episodes_per_step
    per_device = math.ceil(episodes / mesh.size)
    accelerator = config.train.path == "accelerator" or jax.default_backend() != "cpu"

    def gradients(state: TrainState, inputs: Any, rows: Any, classes: Array) -> Any:
        """This device's share of the means over episodes: of the gradients, the state and the figures."""

        def one_episode(params: Variables, slot: Array) -> tuple[Array, Any]:
            # A device with slots to spare repeats an episode, at no weight.
            index, weight = slot % episodes, (slot < episodes) / episodes
            augment_key, key = jax.random.split(derive_key(state.seed, LOSS_STREAM, state.step, index))
            episode = inputs[rows[index]]
            if "augment" not in objective.idle_settings():
                episode = augment(augment_key, episode, objective.augment, config.training_episode.groups)
            task = _task(config, episode, classes[index])
            loss, next_state, figures = objective.loss(state.variables | {"params": params}, task, key)
            return jax.tree.map(lambda value: weight * value, (loss, (next_state, figures | {"loss": loss})))

        def all_episodes(params: Variables, slots: Array) -> tuple[Array, Any]:
            return _sum_episodes(jax.vmap(one_episode, (None, 0))(params, slots))

        params, slots = state.variables["params"], jax.lax.axis_index(AXIS) * per_device + jnp.arange(per_device)
        if accelerator or not loops:
            return jax.grad(all_episodes, has_aux=True)(params, slots)
        # On a CPU one episode fills the cache, and several at once are slower than one by one.
        return _sum_episodes(jax.lax.map(functools.partial(jax.grad(one_episode, has_aux=True), params), slots))

    def advance(state: TrainState, batch: Batch, count: Array) -> tuple[TrainState, History]:
        def step(index: Array, carry: tuple[TrainState, History]) -> tuple[TrainState, History]:
            state, history = carry
            with plain_forms(accelerator):
                shares = gradients(state, batch.inputs, batch.rows[index], batch.classes[index])
            gradient, (next_state, figures) = jax.lax.psum(shares, AXIS) if mesh.size > 1 else shares
            updates, optimizer_state = optimizer.update(gradient, state.optimizer, state.variables["params"])
            variables = next_state | {"params": optax.apply_updates(state.variables["params"], updates)}
            figures["gradient_norm"] = optax.tree.norm(gradient)
            history = history.at[index].set(jnp.stack([figures[name] for name in names]))
            return TrainState(state.step + 1, state.seed, variables, optimizer_state), history

        start = state, jnp.zeros((len(batch.rows), len(names)))
        return jax.lax.fori_loop(0, count, step, start) if loops else step(count - 1, start)

    everywhere = PartitionSpec()
    sharded = jax.shard_map(advance, mesh=mesh, in_specs=everywhere, out_specs=everywhere, check_vma=False)
    return jax.jit(sharded, donate_argnums=0, compiler_options=compiler_options())


def _sum_episodes(tree: Any) -> Any:
    return jax.tree.map(lambda values: values.sum(0), tree)
