"""From the settings to a network."""

from typing import Any

import jax.numpy as jnp

from fewshot_jax.config import parts, registry
from fewshot_jax.config.schema import Config
from fewshot_jax.encoders.building import build_encoder
from fewshot_jax.errors import UserError
from fewshot_jax.models.adapting import AdaptingNetwork
from fewshot_jax.models.network import FewShotNetwork


def build_network(config: Config, dtype: Any = jnp.float32) -> FewShotNetwork:
    """The encoder and the head that the settings name.

    Args:
        config: the settings. Without a `head`, the method's own is taken.
        dtype: the precision of the encoder's activations.

    Returns:
        The network, without weights.

    Example:
        >>> build_network(Config(method="prototype")).head_name
        'prototype'
    """
    if not (own_head := registry.objective_class(config.method).default_head):
        raise UserError(f"A {config.method} model does not classify images.")
    name = config.head or own_head
    kind = registry.head_class(name)
    # A learned projection stands on the summary alone.
    encoder = build_encoder(config, dtype=dtype, inner_layers=kind.reads == "layers" and not config.model.embedding)
    head = parts.build(kind, name, config)
    network = AdaptingNetwork if head.adapts_encoder else FewShotNetwork
    return parts.build(network, "", config, encoder=encoder, head=head, head_name=name)
