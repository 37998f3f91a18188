"""Training pictures in which only the partners can tell what is meant: with two objects, or with an unusual mask."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from fewshot_jax.data.augment import Episode
from fewshot_jax.losses.distances import unit_length
from fewshot_jax.segmentation.likeness import COLOURS
from fewshot_jax.segmentation.patches import BACKBONE_CUES

CROWDED = 1
_TWIN_SHARE, _TWIN_DISTANCE, _SHARPNESS = 0.5, 0.5, 30
_DISTRACTED_SHARE, _OVERLOOKED_SHARE = 0.8, 0.5
_GROUND_SHARE, _PART_SHARE = 0.3, 0.4


class MaskedBatch(NamedTuple):
    inputs: Float[Array, "batch side side channels"]
    objects: Float[Array, "batch side side"]  # Whatever stands out, from 0 to 1.
    targets: Float[Array, "batch side side"]  # The group's own object.


def with_distractors(
    key: PRNGKeyArray, episode: Episode, attention_channels: int, twins: bool = False, throughout: bool = False
) -> MaskedBatch:
    """Pastes the next group's object beside the object of most groups' first image.

    The last channel is the mask, from 0 to 255, and the `attention_channels` before it say where a
    backbone looked. In a real photo it often looks at one object only, so for some images the
    group's own object is given the attention of the background.

    With `twins`, which needs patches with their appearance, some get a changed copy of their own object instead.
    With `throughout`, all images of the group `CROWDED` get one, so that only a given mask can tell which is meant.
    """
    episode, (ways, each, side) = episode.astype(jnp.float32), episode.shape[:3]
    chances, twin_key = jax.random.uniform(key, (3, ways, 1, 1, 1)), jax.random.fold_in(key, 1)
    distracted, sideways = chances[0] < _DISTRACTED_SHARE, chances[1] < 0.5
    distracted = distracted.at[CROWDED].set(True) if throughout else distracted
    overlooked = distracted & (chances[2] < _OVERLOOKED_SHARE) & (attention_channels > 0)
    dimmed = jnp.arange(episode.shape[-1]).reshape(1, 1, -1) >= episode.shape[-1] - 1 - attention_channels

    def pasted(group: int, position: int) -> Array:
        image, donor = episode[group, position], episode[(group + 1) % ways, position]
        own = image[..., -1:] >= 32
        if twins:
            donor = _twin_or_donor(jax.random.fold_in(twin_key, group), episode[group], position, donor)
        donor = jnp.where(sideways[group], jnp.roll(donor, side // 3, 1), jnp.roll(donor, side // 3, 0))
        if position == 0:
            image = jnp.where(overlooked[group] & own & dimmed, _mean_over(image, ~own), image)
        return jnp.where(distracted[group] & (donor[..., -1:] > 64) & ~own, donor, image)

    mixed = jnp.stack(
        [
            pasted(group, position) if position == 0 or (throughout and group == CROWDED) else episode[group, position]
            for group, position in np.ndindex(ways, each)
        ]
    )
    return MaskedBatch(mixed[..., :-1], mixed[..., -1] / 255, episode[..., -1].reshape(-1, side, side) / 255)


def _mean_over(image: Array, weights: Array) -> Array:
    return (image * weights).sum((0, 1), keepdims=True) / jnp.maximum(weights.sum(), 1)


def _twin_or_donor(key: PRNGKeyArray, group: Array, position: int, donor: Array) -> Array:
    """A twin is an image's own object with one part in other colours and a little like the donor: the other team."""
    kind_key, part_key, colour_key = jax.random.split(key, 3)
    image, first = group[position], group[0].reshape(-1, group.shape[-1])
    width = (image.shape[-1] - COLOURS - BACKBONE_CUES - 1) // 2
    one, other = _two_patches(part_key, first[:, :width], first[:, -1] / 255)
    changed = 0.3 + 0.7 * jax.nn.sigmoid(_SHARPNESS * image[..., :width] @ (one - other))[..., None]
    towards = _mean_over(donor, donor[..., -1:] / 255) - _mean_over(image, image[..., -1:] / 255)
    units, inner, _ = jnp.split(image + _TWIN_DISTANCE * changed * towards, [width, 2 * width], -1)
    _, own_inner, colours, rest = jnp.split(image, [width, 2 * width, 2 * width + COLOURS], -1)
    others = jnp.roll(colours, jax.random.randint(colour_key, (), 8, COLOURS - 8), -1)
    colours = jnp.sqrt((1 - changed) * colours**2 + changed * others**2)
    twin = jnp.dstack([unit_length(units), unit_length(inner) * jnp.linalg.norm(own_inner[0, 0]), colours, rest])
    return jnp.where(jax.random.uniform(kind_key) < _TWIN_SHARE, twin, donor)


def _two_patches(key: PRNGKeyArray, features: Float[Array, "patches channels"], mask: Float[Array, "patches"]) -> Array:
    """Two random patches of an object. What looks more like the first than like the second is a part of it."""
    return features[jax.random.categorical(key, 4 * jnp.log(mask + 1e-6), shape=(2,))]


def unusual_targets(
    key: PRNGKeyArray, features: Float[Array, "images patches channels"], masks: Float[Array, "images patches"]
) -> tuple[Float[Array, "images patches"], Bool[Array, ""], Bool[Array, ""]]:
    """What else an example of one group may ask for: the ground, or one part of the object.

    Returns the new masks, whether they are the ground, and whether they are a part.
    """
    kind_key, patch_key = jax.random.split(key)
    kind = jax.random.uniform(kind_key)
    is_ground, is_part = kind < _GROUND_SHARE, kind > 1 - _PART_SHARE
    one, other = _two_patches(patch_key, features[-1], masks[-1])
    part = masks * jax.nn.sigmoid(_SHARPNESS * jax.lax.stop_gradient(features @ (one - other)))
    return jnp.where(is_ground, 1 - masks, jnp.where(is_part, part, masks)), is_ground, is_part
