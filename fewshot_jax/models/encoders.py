"""Trainable encoders: from normalised images to feature maps, both [height, width, batch, channels]."""

import flax.linen as nn

from fewshot_jax.config.loading import suggestion
from fewshot_jax.config.schema import ModelConfig
from fewshot_jax.errors import UserError
from fewshot_jax.layers import ConvBlock, DualAttention, MaxPool
from fewshot_jax.layers.forms import Maps


def pooling(config: ModelConfig) -> MaxPool:
    return MaxPool(config.blur_size if config.pooling == "antialiased" else None, parent=None)


class ConvEncoder(nn.Module):
    """Relation Net's four blocks (Sung et al. 2018), with RCN's pooling and attention as switches."""

    config: ModelConfig

    @nn.compact
    def __call__(self, images: Maps, train: bool) -> Maps:
        width, pool = self.config.width, pooling(self.config)
        maps = ConvBlock(width, padding=0, pool=pool, name="block1")(images, train)
        maps = ConvBlock(width, padding=0, pool=pool, name="block2")(maps, train)
        maps = ConvBlock(width, name="block3")(maps, train)
        maps = ConvBlock(width, name="block4")(maps, train)
        return DualAttention(name="attention")(maps) if self.config.attention else maps


class ThreeStackEncoder(nn.Module):
    """The triplet paper's three stacks of convolution and pooling. Channels double up to `width`."""

    config: ModelConfig

    @nn.compact
    def __call__(self, maps: Maps, train: bool) -> Maps:
        for number, (divisor, padding) in enumerate([(4, 0), (2, 0), (1, 1)], start=1):
            features = max(self.config.width // divisor, 1)
            maps = ConvBlock(features, padding, pooling(self.config), name=f"block{number}")(maps, train)
        return DualAttention(name="attention")(maps) if self.config.attention else maps


class ResidualEncoder(nn.Module):
    """Two thin pooled blocks, `depth` wide residual pairs, and a last pooled block.

    The width sits on the small maps, where Winograd's algorithm saves the most.
    """

    config: ModelConfig

    @nn.compact
    def __call__(self, images: Maps, train: bool) -> Maps:
        width, pool = self.config.width, pooling(self.config)
        maps = ConvBlock(max(width // 3, 1), padding=0, pool=pool, name="block1")(images, train)
        maps = ConvBlock(width, padding=0, pool=pool, name="block2")(maps, train)
        for number in range(1, self.config.depth + 1):
            inner = ConvBlock(width, name=f"residual{number}a")(maps, train)
            maps += ConvBlock(width, name=f"residual{number}b")(inner, train)
        maps = ConvBlock(width, pool=pool, name="last")(maps, train)
        return DualAttention(name="attention")(maps) if self.config.attention else maps


class FeatureAdapter(nn.Module):
    """`depth` residual layers on top of a frozen backbone's features. It starts as the identity."""

    config: ModelConfig

    @nn.compact
    def __call__(self, features: Maps, train: bool) -> Maps:
        for number in range(1, self.config.depth + 1):
            hidden = nn.gelu(nn.Dense(self.config.width, dtype=features.dtype, name=f"down{number}")(features))
            zeros = nn.initializers.zeros
            features += nn.Dense(features.shape[-1], kernel_init=zeros, dtype=features.dtype, name=f"up{number}")(
                hidden
            )
        return features


ENCODERS: dict[str, type[nn.Module]] = {
    "conv4": ConvEncoder,
    "conv3": ThreeStackEncoder,
    "residual": ResidualEncoder,
}


def encoder_class(config: ModelConfig) -> type[nn.Module]:
    if config.has_frozen_backbone:
        return FeatureAdapter
    if config.encoder not in ENCODERS:
        raise UserError(
            f"There is no encoder {config.encoder}.{suggestion(config.encoder, [*ENCODERS, 'dinov2-small'])}"
        )
    return ENCODERS[config.encoder]
