"""What the frozen part of one or several vision towers gives for an image: one vector, in which all has its place.

For each tower come its summary and the statistics of its inner layers. Where the last blocks are fine-tuned, each
tower's tokens follow, as they go into those blocks.
"""

import functools
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fewshot_jax.encoders.base import Variables, infer
from fewshot_jax.encoders.transformer import Tokens
from fewshot_jax.encoders.vision import Patches, Pixels, Summary, VisionTower
from fewshot_jax.losses.distances import unit_length

# Raise this when the vector's meaning changes, so that no one is served cached features of the old code.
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


def _centre(patches: Patches) -> Summary:
    """The mean over the middle half of each side, where people put what a photo is of."""
    rows, columns = (slice(side // 4, side - side // 4) for side in patches.shape[1:3])
    return patches[:, rows, columns].mean((1, 2))


def _spread(patches: Patches) -> Summary:
    return patches.std((1, 2))


_STATISTICS = {"centre": _centre, "spread": _spread}


def on_one_scale(summaries: Sequence[Summary]) -> list[Summary]:
    return [_JOINED_LENGTH * unit_length(each) if len(summaries) > 1 else each for each in summaries]


@functools.partial(jax.jit, static_argnums=(0, 1))
def frozen_pass(
    towers: tuple[VisionTower, ...], tuned_blocks: int, variables: Variables, pixels: Pixels
) -> Float[Array, "batch features"]:
    """`variables` holds each tower's under its position, as text."""
    passes = [_run(tower, variables[str(index)], pixels) for index, tower in enumerate(towers)]
    blocks, tokens = [], []
    for tower, summary, (_, states) in zip(towers, on_one_scale([each[0] for each in passes]), passes, strict=True):
        blocks.append(summary)
        for layer, statistic in inner_layers(tower):
            patches = nn.standardize(tower.on_grid(states[layer], pixels), epsilon=1e-6)
            blocks.append(_STATISTICS[statistic](patches))
        if tuned_blocks:
            tokens.append(states[-tuned_blocks].reshape(pixels.shape[0], -1))
    return jnp.concatenate(blocks + tokens, 1)


def _run(tower: VisionTower, variables: Variables, pixels: Pixels) -> tuple[Summary, list[Tokens]]:
    return infer(tower, variables, infer(tower, variables, pixels, method="tokens"), method="finish")
