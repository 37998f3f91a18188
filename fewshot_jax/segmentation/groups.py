"""Segmenting a whole group, in time that grows with its size and not with its pairs."""

import functools
from collections.abc import Callable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, UInt8

from fewshot_jax.encoders.base import Variables, infer
from fewshot_jax.encoders.transformer import PATCH, Dinov2
from fewshot_jax.losses.distances import unit_length
from fewshot_jax.models.batches import padded
from fewshot_jax.segmentation.masks import refine
from fewshot_jax.segmentation.network import BACKBONE_CUES, CoSegNet, Description, match
from fewshot_jax.threads import map_ahead

PARTNERS = 6
# A photo holds the group's object if it shares one with at least this share of its partners.
_QUORUM = 0.3


@functools.partial(jax.jit, static_argnums=0)
def backbone_patches(
    module: Dinov2, variables: Variables, pixels: UInt8[Array, "size size 3"]
) -> Float[Array, "grid grid channels"]:
    """Each patch's direction, then its cues: the class token's attention to it and likeness to it."""
    tokens, attention = jax.tree.map(lambda batch: batch[0], module.apply(variables, pixels[None]))
    summary, units = jnp.split(unit_length(tokens), [1])
    # Larger models' heads are averaged down to the small one's six.
    heads = jnp.stack([each.mean(0) for each in jnp.array_split(jnp.repeat(attention, 3, 0), BACKBONE_CUES - 2)])
    logs = jnp.log(len(units) * jnp.vstack([heads, heads.mean(0)]) + 0.01).T / 2
    patches = jnp.concatenate([units, logs, 4 * units @ summary.T - 1], -1)
    return patches.reshape(len(pixels) // PATCH, -1, patches.shape[-1]).astype(jnp.float16)


@functools.partial(jax.jit, static_argnums=0)
def describe(network: CoSegNet, variables: Variables, inputs: Array) -> Description:
    return jax.tree.map(lambda each: each[0], infer(network, variables, inputs[None], method="describe"))


@functools.partial(jax.jit, static_argnums=0)
def share_an_object(
    network: CoSegNet, variables: Variables, image: Description, partner: Description
) -> Bool[Array, ""]:
    return infer(network, variables, match(image, partner)[1], method="decide") > 0


@functools.partial(jax.jit, static_argnums=0)
def _segment(
    network: CoSegNet, variables: Variables, image: Description, partners: Description, present: Bool[Array, "partners"]
) -> tuple[Float[Array, "patches"], Bool[Array, ""]]:
    matches, evidence = jax.lax.map(functools.partial(match, image), partners)
    sharing = present * jax.nn.sigmoid(infer(network, variables, evidence, method="decide"))
    matches = jnp.tensordot(sharing / (sharing.sum() + 1e-9), matches, 1)
    logits = infer(network, variables, *jax.tree.map(lambda each: each[None], (image, matches)), method="segment")
    return jax.nn.sigmoid(logits[0]), (sharing > 0.5).sum() >= _QUORUM * present.sum()


def choose_partners(pooled: Float[np.ndarray, "images channels"]) -> np.ndarray:
    """A spread of the group's more typical photos, so that a few strangers cannot vouch for each other."""
    typical_first = np.argsort(-(pooled @ pooled.mean(0)), kind="stable")
    candidates = typical_first[: max(round(0.7 * len(pooled)), PARTNERS)]
    return candidates[np.unique(np.linspace(0, len(candidates) - 1, PARTNERS).round().astype(int))]


def segment_group(
    network: CoSegNet, variables: Variables, images: Sequence[Description], pixels: Callable[[int], np.ndarray]
) -> Iterator[tuple[Float[np.ndarray, "side side"], bool]]:
    """For each image, the object's probability at each place, and whether it holds the group's object."""
    chosen = choose_partners(np.stack([image.pooled for image in images]))
    slots = padded(chosen, PARTNERS)
    partners = jax.tree.map(lambda *parts: jnp.asarray(np.stack(parts)), *(images[index] for index in slots))

    def one(index: int) -> tuple[np.ndarray, bool]:
        present = (np.arange(PARTNERS) < len(chosen)) & (slots != index)
        probabilities, holds = _segment(network, variables, images[index], partners, present)
        return np.asarray(refine(probabilities, pixels(index))) * bool(holds), bool(holds)

    return map_ahead(one, range(len(images)))
