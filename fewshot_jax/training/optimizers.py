"""The optimiser and schedule that `train.*` names."""

from typing import Any

import jax
import optax

from fewshot_jax.config.schema import TrainConfig

_WARMUP_SHARE = 0.03


def build_optimizer(config: TrainConfig) -> optax.GradientTransformation:
    rate: optax.ScalarOrSchedule = config.learning_rate
    if config.schedule == "cosine":
        warmup = int(_WARMUP_SHARE * config.steps)
        rate = optax.warmup_cosine_decay_schedule(config.learning_rate / 25, config.learning_rate, warmup, config.steps)

    def is_matrix(params: Any) -> Any:
        """Gains, biases and gates are not decayed."""
        return jax.tree.map(lambda array: array.ndim > 1, params)

    if config.optimizer == "muon":
        optimizer = optax.contrib.muon(
            rate, weight_decay=config.weight_decay, muon_weight_dimension_numbers=_as_matrices, consistent_rms=0.2
        )
    else:
        adam = optax.adamaxw if config.optimizer == "adamax" else optax.adamw
        optimizer = adam(rate, weight_decay=config.weight_decay, mask=is_matrix)
    return optax.chain(optax.clip_by_global_norm(config.clip_norm) if config.clip_norm else optax.identity(), optimizer)


def _as_matrices(params: Any) -> Any:
    """Muon sees a kernel as inputs by outputs. It leaves vectors, marked None, to Adam."""

    def axes(array: jax.Array) -> Any:
        last = array.ndim - 1
        return optax.contrib.MuonDimensionNumbers(tuple(range(last)), last) if array.ndim > 1 else None

    return jax.tree.map(axes, params)
