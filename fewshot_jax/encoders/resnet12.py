"""ResNet-12 (Oreshkin, Rodríguez and Lacoste 2018), at the widths of Lee et al. 2019."""

import flax.linen as nn

from fewshot_jax.config.parts import supplied
from fewshot_jax.encoders.convolutional import BlockEncoder
from fewshot_jax.layers import ConvBlock, MaxPool
from fewshot_jax.layers.blocks import he_normal
from fewshot_jax.layers.convolution import convolve
from fewshot_jax.layers.forms import Maps
from fewshot_jax.layers.fused_pooling import affine
from fewshot_jax.layers.normalization import BatchNorm, moments

_WIDTHS = 1, 2.5, 5, 10  # Times `model.width`: 64, 160, 320 and 640 by default.


class ResidualStage(nn.Module):
    """Three 3×3 convolutions beside a 1×1 shortcut, then ReLU and pooling."""

    features: int

    @nn.compact
    def __call__(self, maps: Maps, train: bool) -> Maps:
        inner = ConvBlock(self.features, name="second")(ConvBlock(self.features, name="first")(maps, train), train)
        inner = convolve(inner, self.param("kernel", he_normal, (3, 3, self.features, self.features)), padding=1)
        shortcut = nn.Dense(self.features, False, maps.dtype, kernel_init=he_normal, name="shortcut")(maps)
        scale, shift = BatchNorm(self.features, name="shortcut_norm")(lambda: moments(shortcut), train)
        total = affine(inner, *BatchNorm(self.features, name="norm")(lambda: moments(inner), train))
        return MaxPool(None)(total + affine(shortcut, scale, None), shift=shift, relu=True)


class ResNet12Encoder(BlockEncoder):
    """Four residual stages.

    Attributes:
        average: whether the last map is averaged over its positions.
    """

    average: bool = True
    pooling: str = supplied("plain")
    attention: bool = supplied(False)

    def stages(self, maps: Maps, train: bool) -> Maps:
        for number, factor in enumerate(_WIDTHS, start=1):
            maps = ResidualStage(round(factor * self.width), name=f"stage{number}")(maps, train)
        return maps.mean((0, 1), keepdims=True) if self.average else maps
