"""The papers' two networks from their `model.*` settings alone, for use in other Flax code."""

from typing import Any

import jax.numpy as jnp

from fewshot_jax.config.schema import Config, EpisodeConfig, LossConfig, ModelConfig
from fewshot_jax.models.building import build_network
from fewshot_jax.models.network import FewShotNetwork


def CompareNetwork(config: ModelConfig, dtype: Any = jnp.float32, shots: int = 1) -> FewShotNetwork:
    """The Robust Compare Network. With plain pooling and no attention it is Relation Net.

    Args:
        config: the encoder's and the compare module's settings.
        dtype: the precision of the activations.
        shots: the shots that it is trained with, to which a class's sum is scaled.

    Returns:
        A Flax module from examples [ways, shots, height, width, channels] and queries to logits and features.

    Example:
        >>> import jax
        >>> support, queries = jnp.zeros((5, 1, 28, 28, 1)), jnp.zeros((3, 28, 28, 1))
        >>> network = CompareNetwork(ModelConfig())
        >>> (logits, _), _ = jax.eval_shape(network.init_with_output, jax.random.key(0), support, queries)
        >>> logits.shape
        (3, 5)
    """
    return build_network(Config(method="compare", model=config, episode=EpisodeConfig(shots=shots)), dtype)


def PrototypeNetwork(config: ModelConfig, dtype: Any = jnp.float32, scale: float = 16.0) -> FewShotNetwork:
    """An embedding, and the nearest class mean in it.

    Args:
        config: the encoder's settings, the embedding's size and the metric.
        dtype: the precision of the activations.
        scale: what cosines are multiplied by.

    Returns:
        A Flax module that is called as `CompareNetwork` is.

    Example:
        >>> PrototypeNetwork(ModelConfig(metric="cosine"), scale=10).head.scale
        10.0
    """
    return build_network(Config(method="prototype", model=config, loss=LossConfig(scale=scale)), dtype)
