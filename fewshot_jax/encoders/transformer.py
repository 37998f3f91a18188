"""The pre-norm transformer that the vision and text towers of DINOv2, SigLIP 2 and CLIP are all made of."""

import dataclasses
from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from fewshot_jax.layers import kernels

Tokens = Float[Array, "batch tokens width"]
Weights = Float[Array, "batch heads queries tokens"]


def _swiglu(hidden: Array) -> Array:
    gate, value = jnp.split(hidden, 2, axis=-1)
    return nn.silu(gate) * value


# By their names in a checkpoint's config.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": kernels.gelu,
    "gelu_pytorch_tanh": kernels.tanh_gelu,
    "quick_gelu": lambda hidden: hidden * nn.sigmoid(1.702 * hidden),
    "swiglu": _swiglu,
}


@dataclasses.dataclass(frozen=True)
class Layout:
    """The sizes of a stack of blocks."""

    width: int
    depth: int
    heads: int
    hidden: int
    activation: str = "gelu"
    epsilon: float = 1e-6


class Linear(nn.Module):
    """A dense layer that multiplies at its kernel's precision, and sums at its inputs'."""

    features: int

    @nn.compact
    def __call__(self, inputs: Array) -> Array:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (inputs.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        rows = inputs.reshape(-1, len(kernel))
        if kernel.dtype == jnp.int8:
            outputs = kernels.int8_dense(rows, **self.variables["params"])
        else:
            outputs = jnp.dot(rows.astype(kernel.dtype), kernel, preferred_element_type=inputs.dtype) + bias[None]
        return outputs.reshape(*inputs.shape[:-1], self.features)


class LayerNorm(nn.Module):
    """Flax's, as one of the `kernels`."""

    epsilon: float

    @nn.compact
    def __call__(self, tokens: Tokens) -> Tokens:
        scale = self.param("scale", nn.initializers.ones, tokens.shape[-1:])
        bias = self.param("bias", nn.initializers.zeros, tokens.shape[-1:])
        return kernels.layer_norm(tokens, scale, bias, self.epsilon)


class Attention(nn.Module):
    """Multi-head attention of some queries to all tokens. It also gives the weights."""

    heads: int
    causal: bool = False

    @nn.compact
    def __call__(self, queries: Tokens, tokens: Tokens) -> tuple[Tokens, Weights]:
        width = tokens.shape[-1]

        def by_head(name: str, inputs: Tokens) -> Array:
            return Linear(width, name=name)(inputs).reshape(*inputs.shape[:2], self.heads, -1).swapaxes(1, 2)

        queries = by_head("query", queries) * (width // self.heads) ** -0.5
        if queries.shape[2] == 1 < tokens.shape[1] and not self.is_initializing():
            attended, weights = self._attend_once(queries, tokens)
        else:
            scores = queries @ by_head("key", tokens).mT
            if self.causal:
                scores = jnp.where(jnp.tri(tokens.shape[1], dtype=bool)[None, None], scores, -jnp.inf)
            weights = kernels.softmax(scores)
            attended = (weights @ by_head("value", tokens)).swapaxes(1, 2)
        return Linear(width, name="out")(attended.reshape(*attended.shape[:2], width)), weights

    def _attend_once(self, query: Array, tokens: Tokens) -> tuple[Array, Weights]:
        """The same for one query, with no token's key or value formed. Fine-tuning a last block is mostly this.

        The query goes back through the keys' weights, and the tokens are mixed before the values' weights. The
        keys' bias moves all scores alike, so the softmax drops it.
        """
        key, value = self.variables["params"]["key"], self.variables["params"]["value"]
        by_head = tokens.shape[-1], self.heads, -1
        weights = nn.softmax(jnp.einsum("bhc,whc->bhw", query[:, :, 0], key["kernel"].reshape(by_head)) @ tokens.mT)
        attended = jnp.einsum("bhw,whc->bhc", weights @ tokens, value["kernel"].reshape(by_head))
        return (attended + value["bias"].reshape(1, self.heads, -1))[:, None], weights[:, :, None]


class FeedForward(nn.Module):
    """A block's second half, with its norm and its residual connection."""

    layout: Layout

    @nn.compact
    def __call__(self, tokens: Tokens) -> Tokens:
        hidden = Linear(self.layout.hidden, name="up")(LayerNorm(self.layout.epsilon, name="norm")(tokens))
        return tokens + Linear(self.layout.width, name="down")(ACTIVATIONS[self.layout.activation](hidden))


class TransformerBlock(nn.Module):
    """Attention and a feed-forward layer. DINOv2's layer scales are folded into the weights when they are read."""

    layout: Layout
    causal: bool = False

    @nn.compact
    def __call__(self, tokens: Tokens, first_token_only: bool = False) -> tuple[Tokens, Weights]:
        normal = LayerNorm(self.layout.epsilon, name="norm")(tokens)
        kept = slice(1 if first_token_only else None)
        attended, weights = Attention(self.layout.heads, self.causal, name="attention")(normal[:, kept], normal)
        return FeedForward(self.layout, name="feed_forward")(tokens[:, kept] + attended), weights


class AttentionPool(nn.Module):
    """SigLIP's summary: one learned query attends to all patches."""

    layout: Layout

    @nn.compact
    def __call__(self, tokens: Tokens) -> tuple[Tokens, Weights]:
        probe = self.param("probe", nn.initializers.zeros, (self.layout.width,))
        queries = jnp.broadcast_to(probe, (tokens.shape[0], 1, self.layout.width))
        attended, weights = Attention(self.layout.heads, name="attention")(queries, tokens)
        return FeedForward(self.layout, name="feed_forward")(attended), weights
