"""What the frozen part of one or several vision towers gives for an image: one vector, in which all has its place.

For each tower come its summary and the statistics of its inner layers. Where the last blocks are fine-tuned, each
tower's tokens follow, as they go into those blocks.
"""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fewshot_jax.encoders.base import Variables, infer
from fewshot_jax.encoders.selection import middle, telling_patches
from fewshot_jax.encoders.transformer import Tokens
from fewshot_jax.encoders.vision import Pixels, Summary, VisionTower
from fewshot_jax.losses.distances import unit_length

# Raise this when the vector or a tower's arithmetic changes, so that no cache serves the old code's features or graphs.
VERSION = 1

# Blocks of a tower of twelve, each with a statistic of its patches. Other depths take the blocks at the same shares.
_WITH_CLASS_TOKEN = ((7, "centre"), (9, "centre"), (11, "centre"), (7, "spread"), (10, "spread"))
_WITH_POOL = ((8, "centre"), (10, "centre"))
# Joined summaries get this one length, so that each has an equal say and their entries stay near 1.
_JOINED_LENGTH = 32.0


def inner_layers(tower: VisionTower) -> list[tuple[int, str]]:
    """Each statistic, with the number of blocks that come before it. The last block's patches are never computed."""
    depth, layers = tower.layout.depth, _WITH_CLASS_TOKEN if tower.embedding.leading else _WITH_POOL
    return list(dict.fromkeys((block * depth // 12, statistic) for block, statistic in layers))


def on_one_scale(summaries: Sequence[Summary]) -> list[Summary]:
    return [_JOINED_LENGTH * unit_length(each) if len(summaries) > 1 else each for each in summaries]


@dataclasses.dataclass(frozen=True)
class FrozenPass:
    """A compiled function of the towers' variables, each under its position as text, and of pixels.

    Attributes:
        patch_share: of each image's patches, which the towers see.
    """

    towers: tuple[VisionTower, ...]
    tuned_blocks: int = 0
    patch_share: float = 1.0

    @functools.partial(jax.jit, static_argnums=0)
    def __call__(self, variables: Variables, pixels: Pixels) -> Float[Array, "batch features"]:
        passes = (self._run(tower, variables[str(index)], pixels) for index, tower in enumerate(self.towers))
        summaries, statistics, states = zip(*passes, strict=True)
        blocks = [[summary, *inner] for summary, inner in zip(on_one_scale(summaries), statistics, strict=True)]
        tokens = [each[-self.tuned_blocks].reshape(pixels.shape[0], -1) for each in states if self.tuned_blocks]
        return jnp.concatenate([*itertools.chain(*blocks), *tokens], 1)

    def _run(
        self, tower: VisionTower, variables: Variables, pixels: Pixels
    ) -> tuple[Summary, list[Summary], list[Tokens]]:
        kept = telling_patches(pixels, tower.patch, self.patch_share) if self.patch_share < 1 else None
        summary, states = infer(
            tower, variables, infer(tower, variables, pixels, kept, method="tokens"), method="finish"
        )
        central = jnp.asarray(middle(pixels.shape[1] // tower.patch), jnp.float32)
        central = central[None] if kept is None else central[kept]

        def statistic(layer: int, kind: str) -> Summary:
            patches = nn.standardize(states[layer][:, tower.embedding.leading :], epsilon=1e-6)
            if kind == "spread":
                return patches.std(1)
            return (patches * central[..., None]).sum(1) / central.sum(1, keepdims=True).clip(1)

        return summary, list(itertools.starmap(statistic, inner_layers(tower))), states
