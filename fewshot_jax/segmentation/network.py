"""CoSegNet (after Banerjee et al. 2019): siamese encoder and decoder, metric network, decision network.

With a few dozen subjects to learn from, a decoder that sees the encoder's features learns them by
heart. So it sees only cues that know no class: how alike patches are, within and between images.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fewshot_jax.config.parts import Part, build, setting, supplied
from fewshot_jax.config.schema import Config
from fewshot_jax.encoders.base import Encoder, Images
from fewshot_jax.encoders.building import build_encoder, in_unit_range
from fewshot_jax.losses.distances import unit_length

PerPatch = Float[Array, "*batch patches"]
Cues = Float[Array, "*batch patches cues"]

# A frozen backbone's patches end with this many cues from its class token.
BACKBONE_CUES = 8
_TEMPERATURE = 0.07


class Description(NamedTuple):
    """What one image gives before it meets a partner."""

    units: Float[Array, "*batch patches channels"]
    cues: Cues
    saliency: PerPatch  # Logits for "part of some object".
    pooled: Float[Array, "*batch channels"]  # The salient patches' mean direction.
    embedding: Float[Array, "*batch channels"]  # The metric network's output.


def _positions(patches: int) -> Float[np.ndarray, "patches 2"]:
    """Row and column, from -1 to 1."""
    side = round(patches**0.5)
    return np.stack(np.meshgrid(*[np.linspace(-1, 1, side, dtype=np.float32)] * 2, indexing="ij"), -1).reshape(-1, 2)


def _direction(units: Array, weights: PerPatch) -> Array:
    return unit_length(jnp.einsum("...p,...pc->...c", weights, units))


def _likeness(units: Array, direction: Array) -> PerPatch:
    return jnp.einsum("...pc,...c->...p", units, direction)


class Decoder(nn.Module):
    """From cues to a logit for each patch. Each round shares evidence among similar and nearby patches."""

    width: int
    depth: int

    @nn.compact
    def __call__(self, cues: Cues, units: Float[Array, "batch patches channels"]) -> PerPatch:
        width, positions = self.width, jnp.asarray(_positions(units.shape[1]))
        likeness = units @ units.mT
        closeness = -jnp.square(positions[:, None] - positions[None]).sum(-1)[None] / 0.02
        mixers = nn.softmax(likeness / _TEMPERATURE), nn.softmax(likeness / (2 * _TEMPERATURE) + closeness)
        hidden = nn.gelu(nn.Dense(width)(cues))
        for _ in range(self.depth):
            guess = nn.sigmoid(nn.Dense(1)(hidden)[..., 0])
            contrast = _likeness(units, _direction(units, guess) - _direction(units, 1 - guess))
            context = jnp.concatenate([hidden, *(mixer @ hidden for mixer in mixers), 4 * contrast[..., None]], -1)
            hidden += nn.Dense(width)(nn.gelu(nn.Dense(width)(context)))
        return nn.Dense(1)(hidden)[..., 0]


class CoSegNet(nn.Module, Part):
    encoder: Encoder = supplied()
    width: int = setting("model.width")
    depth: int = setting("model.depth")
    hidden: int = setting("model.hidden")

    def setup(self) -> None:
        self.objects, self.decoder = Decoder(self.width, self.depth), Decoder(self.width, self.depth)
        self.metric = MetricNetwork(self.width)
        self.decision = nn.Sequential([nn.Dense(self.hidden), nn.gelu, nn.Dense(1)])

    def describe(self, inputs: Images, train: bool = False) -> Description:
        """`inputs` are pixels, or a frozen backbone's patches."""
        if self.encoder.is_frozen:
            patches = inputs.reshape(len(inputs), -1, inputs.shape[-1]).astype(jnp.float32)
            features, given = jnp.split(patches, [patches.shape[-1] - BACKBONE_CUES], -1)
        else:
            maps = self.encoder(in_unit_range(inputs, self.encoder.dtype), train=train)
            features = maps.reshape(len(maps), -1, maps.shape[-1]).astype(jnp.float32)
            # Centred, or all that a ReLU gives looks alike. Strength stands in for a backbone's attention.
            given, features = features.mean(-1, keepdims=True), features - features.mean(-1, keepdims=True)
        units, from_centre = unit_length(features), np.abs(_positions(features.shape[1]))
        to_border = units @ units[:, np.flatnonzero(from_centre.max(1) == 1)].mT
        to_all = _likeness(units, units.mean(1))
        own = 4 * jnp.stack([to_border.max(-1), to_border.mean(-1), to_all], -1) - 2
        cues = jnp.concatenate([given, own, jnp.broadcast_to(from_centre, (len(units), *from_centre.shape))], -1)
        saliency = self.objects(cues, units)
        pooled = _direction(units, nn.sigmoid(saliency))
        return Description(units, cues, saliency, pooled, self.metric(pooled))

    def decide(self, evidence: Float[Array, "*pairs statistics"]) -> Float[Array, "*pairs"]:
        """The logit that two images share an object."""
        return self.decision(4 * evidence - 2)[..., 0]

    def segment(self, images: Description, matches: Cues) -> PerPatch:
        """Mask logits, from each image's `match` cues averaged over its partners."""
        objects = nn.sigmoid(images.saliency)[..., None]
        # Against the image's best match, so that of two objects the less alike one loses.
        relative = matches - matches.max(1, keepdims=True)
        return self.decoder(
            jnp.concatenate([images.cues, 2 * objects - 1, 4 * matches - 2, 4 * relative], -1), images.units
        )

    def __call__(self, inputs: Images, train: bool = False) -> tuple[PerPatch, Float[Array, "batch"]]:
        """Mask and decision logits of each image, with the next one as its partner."""
        images = self.describe(inputs, train)
        matches, evidence = jax.vmap(match)(images, jax.tree.map(lambda each: jnp.roll(each, -1, 0), images))
        return self.segment(images, matches), self.decide(evidence)


def build_cosegnet(config: Config, dtype: Any = jnp.float32) -> CoSegNet:
    return build(CoSegNet, config.method, config, encoder=build_encoder(config, dtype=dtype))


class MetricNetwork(nn.Module):
    """A residual layer that starts as the identity, which keeps what the encoder knows of unseen subjects."""

    width: int

    @nn.compact
    def __call__(self, pooled: Float[Array, "batch channels"]) -> Float[Array, "batch channels"]:
        hidden = nn.gelu(nn.Dense(self.width)(pooled))
        return pooled + nn.Dense(pooled.shape[-1], use_bias=False, kernel_init=nn.initializers.zeros)(hidden)


def match(image: Description, partner: Description) -> tuple[Cues, Float[Array, "statistics"]]:
    """For one pair: how each of the image's patches fares in the partner, and evidence for the decision."""
    likeness = image.units @ partner.units.T
    own, other = (jax.lax.stop_gradient(nn.sigmoid(each.saliency)) for each in (image, partner))
    to_any, to_object = likeness.max(1), (likeness * other[None]).max(1)
    cues = [
        to_any,
        to_object,
        (likeness * (1 - other[None])).max(1),
        nn.softmax(likeness / _TEMPERATURE) @ other,
        _likeness(image.units, partner.pooled),
        _likeness(image.units, _direction(partner.units, 1 - other)),
    ]

    def overall(weights: PerPatch, best: PerPatch) -> Array:
        """How well an object is found: on average, and in its best parts, for it may be one of several."""
        return jnp.stack([weights @ best / (weights.sum() + 1e-6), nn.softmax(weights * best / _TEMPERATURE) @ best])

    # Each side's object is sought anywhere in the other, where it may not be what stands out.
    found = overall(own, to_any), overall(other, likeness.max(0))
    cosines = [image.pooled @ partner.pooled, unit_length(image.embedding) @ unit_length(partner.embedding)]
    return jnp.stack(cues, -1), jnp.concatenate([jnp.minimum(*found), jnp.maximum(*found), jnp.stack(cosines)])
