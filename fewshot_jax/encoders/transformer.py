"""DINOv2 (Oquab et al. 2023): a vision transformer with 14×14 patches, for inference."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

PATCH = 14
_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32).reshape(1, 1, 1, 3)
_IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32).reshape(1, 1, 1, 3)

Tokens = Float[Array, "batch tokens width"]
Attention = Float[Array, "batch heads queries tokens"]


class Block(nn.Module):
    """The checkpoint's layer scales are folded into the `out` and `down` weights when it is read."""

    heads: int
    hidden: int
    gated: bool

    @nn.compact
    def __call__(self, tokens: Tokens, class_token_only: bool) -> tuple[Tokens, Attention]:
        width, normal = tokens.shape[-1], nn.LayerNorm(name="norm1")(tokens)
        kept = slice(1 if class_token_only else None)

        def by_head(name: str, inputs: Tokens) -> Array:
            return nn.Dense(width, name=name)(inputs).reshape(*inputs.shape[:2], self.heads, -1).swapaxes(1, 2)

        queries = by_head("query", normal[:, kept]) * (width // self.heads) ** -0.5
        attention = nn.softmax(queries @ by_head("key", normal).mT)
        attended = (attention @ by_head("value", normal)).swapaxes(1, 2)
        tokens = tokens[:, kept] + nn.Dense(width, name="out")(attended.reshape(*attended.shape[:2], width))

        hidden = nn.Dense(self.hidden, name="up")(nn.LayerNorm(name="norm2")(tokens))
        if self.gated:  # The giant model's SwiGLU.
            gate, value = jnp.split(hidden, 2, axis=-1)
            hidden = nn.silu(gate) * value
        else:  # GELU through erf: the library's exact form uses erfc, which is slower on a CPU.
            hidden = hidden * (0.5 + 0.5 * jax.lax.erf(hidden * 0.5**0.5))
        return tokens + nn.Dense(width, name="down")(hidden), attention


class Dinov2(nn.Module):
    width: int = 384
    depth: int = 12
    heads: int = 6
    hidden: int = 1536
    gated: bool = False
    grid: int = 37  # Patches along a side of the images that it was trained on.

    @nn.compact
    def __call__(
        self, pixels: Shaped[Array, "batch height width 3"], class_token_only: bool = False
    ) -> tuple[Tokens, Float[Array, "batch heads patches"]]:
        """The class token and then the patches, row by row; and the last block's attention to each patch.

        Pixels run from 0 to 255. `class_token_only` spares most of the last block.
        """
        batch, rows, columns = pixels.shape[0], pixels.shape[1] // PATCH, pixels.shape[2] // PATCH
        normal = (pixels[:, : rows * PATCH, : columns * PATCH] / 255 - _IMAGENET_MEAN) / _IMAGENET_STD
        patches = normal.reshape(batch, rows, PATCH, columns, PATCH * 3).swapaxes(2, 3)
        tokens = nn.Dense(self.width, name="patches")(patches.reshape(batch, rows * columns, -1))

        positions = self.param("positions", nn.initializers.zeros, (self.grid, self.grid, self.width))
        positions = jnp.einsum("ih,jw,hwc->ijc", _bicubic(self.grid, rows), _bicubic(self.grid, columns), positions)
        class_token = self.param("class_token", nn.initializers.zeros, (self.width,))
        tokens = jnp.concatenate(
            [jnp.broadcast_to(class_token, (batch, 1, self.width)), tokens + positions.reshape(1, -1, self.width)], 1
        )
        for index in range(self.depth):
            block = Block(self.heads, self.hidden, self.gated, name=f"block{index}")
            tokens, attention = block(tokens, class_token_only and index == self.depth - 1)
        return nn.LayerNorm(name="norm")(tokens), attention[:, :, 0, 1:]


def _bicubic(old: int, new: int) -> Float[np.ndarray, "new old"]:
    """Keys' kernel with a = -0.75 and repeated edges, as the weights were trained with. JAX's has a = -0.5."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    x, a = np.abs(taps - centres[:, None]), -0.75
    weights = np.where(x <= 1, (a + 2) * x**3 - (a + 3) * x**2 + 1, a * (x**3 - 5 * x**2 + 8 * x - 4))
    matrix = np.zeros((new, old), np.float32)
    np.add.at(matrix, (np.arange(new)[:, None], taps.clip(0, old - 1)), weights)
    return matrix
