"""The text tower of SigLIP 2 (Tschannen et al. 2025) and of CLIP (Radford et al. 2021)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from fewshot_jax.encoders.transformer import Layout, Tokens, TransformerBlock


class TextTower(nn.Module):
    """It takes tokens that are already looked up: SigLIP 2's table is 786 MB, and a few names need a few rows of it.

    Attributes:
        length: the most tokens that it reads.
        causal: whether a token sees only those before it. Such a tower is read at the end of the text, and any
            other at the end of the padding.
    """

    layout: Layout
    length: int
    projection: int
    causal: bool

    @nn.compact
    def __call__(self, tokens: Tokens, lengths: Int[Array, "batch"]) -> Float[Array, "batch projection"]:
        positions = self.param("positions", nn.initializers.zeros, (self.length, self.layout.width))
        tokens += positions[None, : tokens.shape[1]]
        for index in range(self.layout.depth):
            tokens, _ = TransformerBlock(self.layout, self.causal, name=f"blocks_{index}")(tokens)
        last = tokens[jnp.arange(len(tokens)), lengths - 1] if self.causal else tokens[:, -1]
        return nn.Dense(self.projection, name="project")(nn.LayerNorm(self.layout.epsilon, name="norm")(last))
