"""A second, closer look at the window about a first mask, for small and thin objects."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fewshot_jax.segmentation.decoder import Decoder, Objectness
from fewshot_jax.segmentation.likeness import Features, PerPatch, positions, regression


class CloseUpNetwork(nn.Module):
    """Draws the mask again on the window's own patches, with the first mask as its guide."""

    width: int
    depth: int

    @nn.compact
    def __call__(
        self, first: PerPatch, windows: Float[Array, "batch 4"], appearance: Features, train: bool = False
    ) -> tuple[PerPatch, PerPatch]:
        """The logits of the mask and of objectness. `first` is the whole photo's mask, from 0 to 1."""
        guide = jax.vmap(enlarge_window)(first, windows)
        objectness = Objectness()(appearance, train)
        standing_out = jax.lax.stop_gradient(nn.sigmoid(objectness))
        # An example may ask for the sky or for a part, and then what stands out says nothing, or the opposite.
        agreement = (nn.standardize(guide) * nn.standardize(standing_out)).mean(1, keepdims=True)
        fitted = (appearance @ regression(appearance, guide[..., None]))[..., 0]
        area = (windows[:, 2:] - windows[:, :2]).prod(1, keepdims=True)
        shares = [guide, fitted, standing_out * agreement, agreement, area, guide.max(1, keepdims=True)]
        shares.append(jnp.abs(positions(guide.shape[1])).max(1)[None])
        odds = jnp.log((guide + 0.005) / (1.005 - guide))
        cues = jnp.stack(jnp.broadcast_arrays(odds / 3, *(4 * share - 2 for share in shares)), -1)
        return odds / 2 + Decoder(self.width, self.depth, regress=True)(cues, appearance), objectness


def enlarge_window(mask: Float[Array, "patches"], window: Float[Array, "4"]) -> Float[Array, "patches"]:
    """The window's part of a mask, enlarged to as many patches."""
    grid, corners = round(len(mask) ** 0.5), window.reshape(2, 2)[:, ::-1]
    scale = 1 / (corners[1] - corners[0])
    enlarged = jax.image.scale_and_translate(
        mask.reshape(grid, grid), (grid, grid), (0, 1), scale, -corners[0] * grid * scale, "linear"
    )
    return enlarged.ravel().clip(0, 1)
