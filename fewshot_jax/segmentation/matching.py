"""An image meets a partner: how each of its patches fares there, and whether the two share an object."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fewshot_jax.losses.distances import unit_length
from fewshot_jax.segmentation.likeness import (
    COLOURS,
    TEMPERATURE,
    Cues,
    Features,
    PerPatch,
    along,
    direction,
    regression,
)

_APPEARANCE_SHARE = 0.7


class Description(NamedTuple):
    """What one image gives before it meets a partner."""

    units: Features  # The encoder's last layer.
    appearance: Features | None  # Any inner layer, and then colours.
    cues: Cues
    saliency: PerPatch  # Logits for "part of some object".
    objectness: PerPatch | None  # A linear layer's logits for the same.

    @property
    def features(self) -> Features:
        return join(self.units, self.appearance)


class Marking(NamedTuple):
    """An image's object, as its partners look for it."""

    mask: PerPatch  # From 0 to 1.
    pooled: Float[Array, "*batch channels"]  # The object's mean direction.
    embedding: Float[Array, "*batch channels"]  # The metric network's output.
    weights: Float[Array, "*batch channels 2"] | None  # Of regressions onto the object and onto its ground.


class Marked(NamedTuple):
    """An image with its object."""

    image: Description
    marking: Marking


def join(units: Features, appearance: Features | None) -> Features:
    """Both as one vector of unit length."""
    if appearance is None:
        return units
    return jnp.concatenate([(1 - _APPEARANCE_SHARE) ** 0.5 * units, _APPEARANCE_SHARE**0.5 * appearance], -1)


def mark(images: Description, masks: PerPatch, pooled: Array, embedding: Array) -> Marking:
    """The marking of images by these masks. Partners do not train each other's masks."""
    masks = jax.lax.stop_gradient(masks)
    weights = None if images.appearance is None else regression(images.features, jnp.stack([masks, 1 - masks], -1))
    return Marking(masks, pooled, embedding, weights)


def match(one: Marked, other: Marked) -> tuple[Cues, Float[Array, "statistics"]]:
    """For one pair: cues for each patch of `one`, and evidence for the decision."""
    (image, own), (partner, wanted) = one, other
    by_kind = likeness = image.units @ partner.units.T
    if image.appearance is not None and partner.appearance is not None:
        likeness = (1 - _APPEARANCE_SHARE) * by_kind + _APPEARANCE_SHARE * image.appearance @ partner.appearance.T
    nearest = jax.nn.softmax(likeness / TEMPERATURE)
    cues = [
        likeness.max(1),
        (likeness * wanted.mask[None]).max(1),
        (likeness * (1 - wanted.mask[None])).max(1),
        nearest @ wanted.mask,
        along(image.units, wanted.pooled),
        along(image.units, direction(partner.units, 1 - wanted.mask)),
    ]
    # Each side's object is sought anywhere in the other, where it may not be what stands out.
    found = _how_well(own.mask, by_kind.max(1)), _how_well(wanted.mask, by_kind.max(0))
    cosines = [own.pooled @ wanted.pooled, unit_length(own.embedding) @ unit_length(wanted.embedding)]
    evidence = [jnp.minimum(*found), jnp.maximum(*found), jnp.stack(cosines)]

    if wanted.weights is not None:
        fitted, ground = (image.features @ wanted.weights).T
        unwanted = jax.lax.stop_gradient(jax.nn.sigmoid(partner.saliency)) - wanted.mask
        overlooked = -unwanted @ wanted.mask / (wanted.mask.sum() + 1e-6)
        cues += [fitted, fitted / fitted.max().clip(0.15), ground, _by_colour(image, partner, wanted.mask)]
        cues += [0.5 + nearest @ unwanted / 2, jnp.full_like(fitted, overlooked)]
        evidence += [found[1], _how_well(wanted.mask, likeness.max(0)), _how_well(own.mask, fitted)]
        evidence.append(jnp.stack([fitted.max(), cues[4].max()]))
    return jnp.stack(cues, -1), jnp.concatenate(evidence)


def _how_well(weights: PerPatch, best: PerPatch) -> Float[Array, "2"]:
    """How well an object is found: on average, and in its best parts, for it may be one of several."""
    return jnp.stack([weights @ best / (weights.sum() + 1e-6), jax.nn.softmax(weights * best / TEMPERATURE) @ best])


def _by_colour(image: Description, partner: Description, mask: PerPatch) -> PerPatch:
    """How much more often each patch's colours occur in the partner's object than in its ground, from 0 to 1."""
    own, other = (jnp.square(unit_length(each.features[:, -COLOURS:])) for each in (image, partner))
    inside, outside = (weights @ other / (weights.sum() + 1e-6) + 1e-3 for weights in (mask, 1 - mask))
    return own @ (inside / (inside + outside))
