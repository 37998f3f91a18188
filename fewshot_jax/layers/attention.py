"""Position and channel attention, equations 6 and 7 of the Robust Compare Network."""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fewshot_jax.layers.blocks import he_normal
from fewshot_jax.layers.forms import LAYOUT, Maps

Tokens = Float[Array, "batch positions channels"]


def _tokens(maps: Maps) -> Tokens:
    chex.assert_rank(maps, 4, custom_message=LAYOUT)
    return jnp.swapaxes(maps.reshape(-1, *maps.shape[2:]), 0, 1)


@jax.custom_jvp
def _gram(vectors: Tokens) -> Float[Array, "batch positions positions"]:
    return vectors @ vectors.mT


@_gram.defjvp
def _gram_slope(primals: tuple[Tokens], tangents: tuple[Tokens]) -> tuple[Array, Array]:
    """The result is symmetric, so its gradient takes one product and not two."""
    half = tangents[0] @ primals[0].mT
    return _gram(*primals), half + half.mT


def _gated(maps: Maps, gate: Float[Array, ""], attended: Tokens) -> Maps:
    return maps + gate.astype(maps.dtype) * jnp.swapaxes(attended, 0, 1).reshape(maps.shape)


class PositionAttention(nn.Module):
    """Each position gains a mix of similar positions. One projection is query, key and value.

    It takes maps of [height, width, batch, channels], and returns maps of the same shape.

    Example:
        >>> import jax
        >>> key, maps = jax.random.key(0), jax.numpy.ones((6, 6, 2, 8))
        >>> jax.eval_shape(lambda: PositionAttention().init_with_output(key, maps))[0].shape
        (6, 6, 2, 8)
    """

    @nn.compact
    def __call__(self, maps: Maps) -> Maps:
        project = nn.Dense(maps.shape[-1], kernel_init=he_normal, dtype=maps.dtype, name="project")
        projected = project(_tokens(maps))
        attended = nn.softmax(_gram(projected)) @ projected
        return _gated(maps, self.param("gate", nn.initializers.zeros, ()), attended)


class ChannelAttention(nn.Module):
    """Each channel gains a mix of similar channels, by the softmax of their Gram matrix.

    It takes maps of [height, width, batch, channels], and returns maps of the same shape.

    Example:
        >>> import jax
        >>> key, maps = jax.random.key(0), jax.numpy.ones((6, 6, 2, 8))
        >>> jax.eval_shape(lambda: ChannelAttention().init_with_output(key, maps))[0].shape
        (6, 6, 2, 8)
    """

    @nn.compact
    def __call__(self, maps: Maps) -> Maps:
        tokens = _tokens(maps)
        attended = tokens @ nn.softmax(tokens.mT @ tokens).mT
        return _gated(maps, self.param("gate", nn.initializers.zeros, ()), attended)


class DualAttention(nn.Module):
    """The sum of both. The gates start at zero, so it starts as twice its input.

    It takes maps of [height, width, batch, channels], and returns maps of the same shape.

    Example:
        >>> import jax
        >>> key, maps = jax.random.key(0), jax.numpy.ones((6, 6, 2, 8))
        >>> jax.eval_shape(lambda: DualAttention().init_with_output(key, maps))[0].shape
        (6, 6, 2, 8)
    """

    @nn.compact
    def __call__(self, maps: Maps) -> Maps:
        return PositionAttention(name="position")(maps) + ChannelAttention(name="channel")(maps)
