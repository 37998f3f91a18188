"""Position and channel attention, equations 6 and 7 of the Robust Compare Network."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from fewshot_jax.layers.blocks import he_normal
from fewshot_jax.layers.forms import Maps

Tokens = Float[Array, "batch positions channels"]


def _tokens(maps: Maps) -> Tokens:
    return jnp.swapaxes(maps.reshape(-1, *maps.shape[2:]), 0, 1)


def _gated(maps: Maps, gate: Float[Array, ""], attended: Tokens) -> Maps:
    return maps + gate.astype(maps.dtype) * jnp.swapaxes(attended, 0, 1).reshape(maps.shape)


class PositionAttention(nn.Module):
    """Each position gains a mix of similar positions. One projection is query, key and value."""

    @nn.compact
    def __call__(self, maps: Maps) -> Maps:
        project = nn.Dense(maps.shape[-1], kernel_init=he_normal, dtype=maps.dtype, name="project")
        projected = project(_tokens(maps))
        attended = nn.softmax(projected @ projected.mT) @ projected
        return _gated(maps, self.param("gate", nn.initializers.zeros, ()), attended)


class ChannelAttention(nn.Module):
    """Each channel gains a mix of similar channels, by the softmax of their Gram matrix."""

    @nn.compact
    def __call__(self, maps: Maps) -> Maps:
        tokens = _tokens(maps)
        attended = tokens @ nn.softmax(tokens.mT @ tokens).mT
        return _gated(maps, self.param("gate", nn.initializers.zeros, ()), attended)


class DualAttention(nn.Module):
    """The sum of both. The gates start at zero, so it starts as twice its input."""

    @nn.compact
    def __call__(self, maps: Maps) -> Maps:
        return PositionAttention(name="position")(maps) + ChannelAttention(name="channel")(maps)
