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

from fewshot_jax.layers import plain_forms
from fewshot_jax.methods.base import Method
from fewshot_jax.models.network import Variables
from fewshot_jax.training.devices import AXIS
from fewshot_jax.training.optimizers import build_optimizer

Rows = Int[Array, "steps episodes ways images"]
Images = Shaped[Array, "rows height width channels"]
# For each step: the loss, the gradient's norm, then the method's figures.
History = Float[Array, "steps figures"]

INIT_STREAM, DRAW_STREAM, LOSS_STREAM = range(3)


class TrainState(NamedTuple):
    step: Int[Array, ""]
    seed: Int[Array, ""]  # As a value and not a constant, all seeds share one compilation.
    variables: Variables
    optimizer: optax.OptState


def derive_key(seed: Array | np.ndarray, *path: Array | int) -> PRNGKeyArray:
    """All randomness is a function of the seed and a path: a stream, a step, an episode."""
    return functools.reduce(jax.random.fold_in, path, jax.random.key(seed))


def figure_names(method: Method) -> tuple[str, ...]:
    return ("loss", "gradient_norm", *method.figure_names)


def takes_accelerator_path(method: Method) -> bool:
    return method.config.train.path == "accelerator" or jax.default_backend() != "cpu"


def init_state(method: Method, images: np.ndarray) -> TrainState:
    shape = method.config.training_episode

    @jax.jit
    def init(seed: Array) -> TrainState:
        episode = jnp.zeros((shape.ways, shape.images_per_class, *images.shape[1:]), images.dtype)
        variables = method.init(derive_key(seed, INIT_STREAM), episode)
        optimizer = build_optimizer(method.config.train).init(variables["params"])
        return TrainState(jnp.zeros((), jnp.int32), seed, variables, optimizer)

    with plain_forms():  # The weights are the same, and these are quicker to trace.
        return init(np.uint32(method.config.seed))


def build_advance(method: Method, mesh: Mesh) -> Callable[[TrainState, Images, Rows, Any], tuple[TrainState, History]]:
    """`advance(state, images, rows, count)` takes `count` steps on the episodes `images[rows]`.

    The count is a value, so a run has one compiled step wherever it is stopped and resumed.
    """
    optimizer, names = build_optimizer(method.config.train), figure_names(method)
    episodes = method.config.train.episodes_per_step
    per_device = math.ceil(episodes / mesh.size)
    accelerator = takes_accelerator_path(method)

    def gradients(state: TrainState, images: Images, rows: Array) -> Any:
        """This device's share of the means over episodes: of the gradients, the state and the figures."""

        def one_episode(params: Variables, slot: Array) -> tuple[Array, Any]:
            # A device with slots to spare repeats an episode, at no weight.
            index, weight = slot % episodes, (slot < episodes) / episodes
            key = derive_key(state.seed, LOSS_STREAM, state.step, index)
            loss, next_state, figures = method.loss(state.variables | {"params": params}, images[rows[index]], key)
            return jax.tree.map(lambda value: weight * value, (loss, (next_state, figures | {"loss": loss})))

        def all_episodes(params: Variables, slots: Array) -> tuple[Array, Any]:
            return _sum_episodes(jax.vmap(one_episode, (None, 0))(params, slots))

        params, slots = state.variables["params"], jax.lax.axis_index(AXIS) * per_device + jnp.arange(per_device)
        if accelerator:
            return jax.grad(all_episodes, has_aux=True)(params, slots)
        # On a CPU one episode fills the cache, and several at once are slower than one by one.
        return _sum_episodes(jax.lax.map(functools.partial(jax.grad(one_episode, has_aux=True), params), slots))

    def advance(state: TrainState, images: Images, rows: Rows, count: Array) -> tuple[TrainState, History]:
        def step(index: Array, carry: tuple[TrainState, History]) -> tuple[TrainState, History]:
            state, history = carry
            with plain_forms(accelerator):
                shares = gradients(state, images, rows[index])
            gradient, (next_state, figures) = jax.lax.psum(shares, AXIS) if mesh.size > 1 else shares
            updates, optimizer_state = optimizer.update(gradient, state.optimizer, state.variables["params"])
            variables = next_state | {"params": optax.apply_updates(state.variables["params"], updates)}
            figures["gradient_norm"] = optax.tree.norm(gradient)
            history = history.at[index].set(jnp.stack([figures[name] for name in names]))
            return TrainState(state.step + 1, state.seed, variables, optimizer_state), history

        return jax.lax.fori_loop(0, count, step, (state, jnp.zeros((len(rows), len(names)))))

    everywhere = PartitionSpec()
    sharded = jax.shard_map(advance, mesh=mesh, in_specs=everywhere, out_specs=everywhere, check_vma=False)
    # XLA keeps to 256-bit vectors by default, even where the CPU has wider ones.
    options = {} if accelerator else {"xla_cpu_prefer_vector_width": 512}
    return jax.jit(sharded, donate_argnums=0, compiler_options=options)


def _sum_episodes(tree: Any) -> Any:
    return jax.tree.map(lambda values: values.sum(0), tree)
