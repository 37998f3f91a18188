"""CoSegNet (after Banerjee et al. 2019): siamese encoder and decoder, metric network, decision network.

With a few dozen subjects to learn from, a decoder that sees the encoder's features learns them by
heart. So it sees only cues that know no class: how alike patches are, within and between images.
"""

from collections.abc import Mapping
from typing import Annotated, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped
from pydantic import Field

from fewshot_jax.config.parts import Part, build, setting, supplied
from fewshot_jax.config.schema import Config
from fewshot_jax.encoders.base import Encoder, Images
from fewshot_jax.encoders.building import build_encoder, in_unit_range
from fewshot_jax.losses.distances import unit_length
from fewshot_jax.segmentation.close_up import CloseUpNetwork
from fewshot_jax.segmentation.decoder import Decoder, Objectness
from fewshot_jax.segmentation.edges import EdgeNetwork
from fewshot_jax.segmentation.likeness import (
    COLOURS,
    Cues,
    Features,
    PerPatch,
    along,
    colour_histograms,
    direction,
    positions,
)
from fewshot_jax.segmentation.matching import Description, Marking, join, mark
from fewshot_jax.segmentation.patches import BACKBONE_CUES, PatchReader


class CoSegNet(nn.Module, Part):
    """The whole network. Its last four fields are the settings `cosegment.*`, which the presets turn on.

    Attributes:
        appearance: whether patches are also compared by colour and by a frozen backbone's inner layer.
        examples: whether it has a decoder and a decision of their own for partners whose masks are given.
        close_up: whether a second look and a learned network draw the edges, or a fixed filter does.
        scenes: how many made-up groups it is trained on, beside the real ones.
    """

    encoder: Encoder = supplied()
    checkpoint: str = setting("model.encoder")
    precision: str = setting("model.precision")
    width: int = setting("model.width")
    depth: int = setting("model.depth")
    hidden: int = setting("model.hidden")
    appearance: bool = False
    examples: bool = False
    close_up: bool = False
    scenes: Annotated[int, Field(ge=0, le=5000)] = 0

    def setup(self) -> None:
        # Flax makes no weights for a part that is never called.
        self.objects, self.decoder, self.example_decoder = (
            Decoder(self.width, self.depth, self.appearance) for _ in range(3)
        )
        self.decision, self.example_decision = (
            nn.Sequential([nn.Dense(self.hidden), nn.gelu, nn.Dense(1)]) for _ in range(2)
        )
        self.metric, self.objectness = MetricNetwork(self.width), Objectness()
        self.closer, self.edges = CloseUpNetwork(self.width, self.depth), EdgeNetwork()

    @nn.nowrap
    def idle_settings(self) -> Mapping[str, str]:
        return {} if self.encoder.is_frozen else {"model.precision": "it is that of a frozen encoder"}

    @nn.nowrap
    def reader(self, cached: bool = False) -> PatchReader | None:
        """What turns pixels into its inputs, or None if it reads the pixels themselves."""
        return PatchReader(self.checkpoint, self.precision, self.appearance, cached) if self.encoder.is_frozen else None

    def describe(self, inputs: Images, train: bool = False) -> Description:
        """What each image gives before it meets a partner. `inputs` are pixels, or what `reader` gave."""
        units, appearance, given = self._encode(inputs, train)
        from_centre = np.abs(positions(units.shape[1]))
        to_border = units @ units[:, np.flatnonzero(from_centre.max(1) == 1)].mT
        own = 4 * jnp.stack([to_border.max(-1), to_border.mean(-1), along(units, units.mean(1))], -1) - 2
        cues = [given, own, jnp.broadcast_to(from_centre, (len(units), *from_centre.shape))]
        features, objectness = join(units, appearance), None
        if self.appearance:
            objectness = self.objectness(features, train)
            cues.append(jax.lax.stop_gradient(objectness)[..., None] / 2)
        all_cues = jnp.concatenate(cues, -1)
        return Description(units, appearance, all_cues, self.objects(all_cues, features), objectness)

    def _encode(self, inputs: Images, train: bool) -> tuple[Features, Features | None, Cues]:
        if self.encoder.is_frozen:
            patches = inputs.reshape(len(inputs), -1, inputs.shape[-1]).astype(jnp.float32)
            features, given = jnp.split(patches, [patches.shape[-1] - BACKBONE_CUES], -1)
            if not self.appearance:
                return unit_length(features), None, given
            units, appearance = jnp.split(features, [(features.shape[-1] - COLOURS) // 2], -1)
            return units, appearance, given
        maps = self.encoder(in_unit_range(inputs, self.encoder.dtype), train=train)
        features = maps.reshape(len(maps), -1, maps.shape[-1]).astype(jnp.float32)
        # Centred, or all that a ReLU gives looks alike. Strength stands in for a backbone's attention.
        strength = features.mean(-1, keepdims=True)
        colours = colour_histograms(inputs, maps.shape[1]) if self.appearance else None
        return unit_length(features - strength), colours, strength

    def mark(self, images: Description, masks: PerPatch | None = None) -> Marking:
        """Each image's object: the given mask, from 0 to 1, or else whatever stands out."""
        masks = nn.sigmoid(images.saliency) if masks is None else masks
        pooled = direction(images.units, masks)
        return mark(images, masks, pooled, self.metric(pooled))

    def decide(self, evidence: Float[Array, "*pairs statistics"], given: bool = False) -> Float[Array, "*pairs"]:
        """The logit that an image holds its partner's object. `given` says that the partner's mask was."""
        return (self.example_decision if given and self.examples else self.decision)(4 * evidence - 2)[..., 0]

    def segment(self, images: Description, matches: Cues, given: bool = False) -> PerPatch:
        """Mask logits, from each image's `match` cues averaged over its partners."""
        objects = nn.sigmoid(images.saliency)[..., None]
        # Against the image's best match, so that of two objects the less alike one loses.
        relative = matches - matches.max(1, keepdims=True)
        cues = jnp.concatenate([images.cues, 2 * objects - 1, 4 * matches - 2, 4 * relative], -1)
        return (self.example_decoder if given and self.examples else self.decoder)(cues, images.features)

    def look_closer(
        self, first: PerPatch, windows: Float[Array, "batch 4"], appearance: Features, train: bool = False
    ) -> tuple[PerPatch, PerPatch]:
        """As `CloseUpNetwork`."""
        return self.closer(first, windows, appearance, train)

    def draw_edges(
        self, coverage: Float[Array, "batch grid grid"], pixels: Shaped[Array, "batch size size 3"]
    ) -> list[Float[Array, "batch size size"]]:
        """As `EdgeNetwork`."""
        return self.edges(coverage, pixels)


def build_cosegnet(config: Config, dtype: Any = jnp.float32) -> CoSegNet:
    """The network that a config names."""
    return build(CoSegNet, config.method, config, encoder=build_encoder(config, dtype=dtype))


class MetricNetwork(nn.Module):
    """A residual layer that starts as the identity, which keeps what the encoder knows of unseen subjects."""

    width: int

    @nn.compact
    def __call__(self, pooled: Float[Array, "batch channels"]) -> Float[Array, "batch channels"]:
        hidden = nn.gelu(nn.Dense(self.width)(pooled))
        return pooled + nn.Dense(pooled.shape[-1], use_bias=False, kernel_init=nn.initializers.zeros)(hidden)
