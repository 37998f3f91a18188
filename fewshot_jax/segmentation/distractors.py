"""Training pictures with two objects, in which only the partners can tell which one is meant."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from fewshot_jax.data.augment import Episode

_DISTRACTED_SHARE, _OVERLOOKED_SHARE = 0.8, 0.5


class MaskedBatch(NamedTuple):
    inputs: Float[Array, "batch side side channels"]
    objects: Float[Array, "batch side side"]  # Whatever stands out, from 0 to 1.
    targets: Float[Array, "batch side side"]  # The group's own object.


def with_distractors(key: PRNGKeyArray, episode: Episode, attention_channels: int) -> MaskedBatch:
    """Pastes the next group's object beside the object of most groups' first image.

    The last channel is the mask, from 0 to 255, and the `attention_channels` before it say where a
    backbone looked. In a real photo it often looks at one object only, so for some images the
    group's own object is given the attention of the background.
    """
    episode, side = episode.astype(jnp.float32), episode.shape[2]
    first, chances = episode[:, 0], jax.random.uniform(key, (3, len(episode), 1, 1, 1))
    distracted, sideways = chances[0] < _DISTRACTED_SHARE, chances[1] < 0.5
    overlooked = distracted & (chances[2] < _OVERLOOKED_SHARE) & (attention_channels > 0)

    own = first[..., -1:] >= 32
    background = (first * ~own).sum((1, 2), keepdims=True) / jnp.maximum((~own).sum((1, 2), keepdims=True), 1)
    dimmed = jnp.arange(first.shape[-1]).reshape(1, 1, 1, -1) >= first.shape[-1] - 1 - attention_channels
    donors = jnp.roll(first, -1, 0)
    donors = jnp.where(sideways, jnp.roll(donors, side // 3, 2), jnp.roll(donors, side // 3, 1))
    first = jnp.where(overlooked & own & dimmed, background, first)
    mixed = episode.at[:, 0].set(jnp.where(distracted & (donors[..., -1:] > 64) & ~own, donors, first))
    parts = mixed[..., :-1], mixed[..., -1] / 255, episode[..., -1] / 255
    return MaskedBatch(*(part.reshape(-1, *part.shape[2:]) for part in parts))
