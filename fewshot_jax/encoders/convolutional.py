"""The papers' convolutional encoders, which train from pixels."""

from collections.abc import Mapping

import flax.linen as nn
import jax.numpy as jnp

from fewshot_jax.config.parts import Part, setting
from fewshot_jax.encoders.base import Encoder, Features, Images
from fewshot_jax.layers import ConvBlock, DualAttention, MaxPool
from fewshot_jax.layers.forms import Maps


class PooledBlocks(nn.Module, Part):
    """The settings that the convolutional encoders share with the compare head."""

    width: int = setting("model.width")
    pooling: str = setting("model.pooling")
    blur_size: int = setting("model.blur_size")

    @nn.nowrap
    def idle_settings(self) -> Mapping[str, str]:
        return {"model.blur_size": "plain pooling does not blur"} if self.pooling == "plain" else {}

    @nn.nowrap
    def pool(self) -> MaxPool:
        return MaxPool(self.blur_size if self.pooling == "antialiased" else None, parent=None)


class BlockEncoder(PooledBlocks, Encoder):
    """Batch first outside. Inside, `stages` works on the layers' own layout, which is faster on a CPU."""

    attention: bool = setting("model.attention")
    pixel_mean: float = setting("model.pixel_mean")
    pixel_std: float = setting("model.pixel_std")
    strokes: bool = setting("model.strokes")

    @nn.compact
    def __call__(self, images: Images, train: bool = False) -> Features:
        images = ((_dark_on_white(images) if self.strokes else images) - self.pixel_mean) / self.pixel_std
        maps = self.stages(jnp.moveaxis(images, 0, 2).astype(self.dtype), train)
        return jnp.moveaxis(DualAttention(name="attention")(maps) if self.attention else maps, 2, 0)

    def stages(self, maps: Maps, train: bool) -> Maps:
        raise TypeError(f"{type(self).__name__} must define stages.")


class ConvEncoder(BlockEncoder):
    """Relation Net's four blocks (Sung et al. 2018), with RCN's pooling and attention as switches."""

    def stages(self, maps: Maps, train: bool) -> Maps:
        maps = ConvBlock(self.width, padding=0, pool=self.pool(), name="block1")(maps, train)
        maps = ConvBlock(self.width, padding=0, pool=self.pool(), name="block2")(maps, train)
        maps = ConvBlock(self.width, name="block3")(maps, train)
        return ConvBlock(self.width, name="block4")(maps, train)


class ThreeStackEncoder(BlockEncoder):
    """The triplet paper's three stacks of convolution and pooling. Channels double up to `width`."""

    def stages(self, maps: Maps, train: bool) -> Maps:
        for number, (divisor, padding) in enumerate([(4, 0), (2, 0), (1, 1)], start=1):
            maps = ConvBlock(max(self.width // divisor, 1), padding, self.pool(), name=f"block{number}")(maps, train)
        return maps


class ResidualEncoder(BlockEncoder):
    """Two thin pooled blocks, `depth` wide residual pairs, and a last pooled block.

    The width sits on the small maps, where Winograd's algorithm saves the most.
    """

    depth: int = setting("model.depth")

    def stages(self, maps: Maps, train: bool) -> Maps:
        maps = ConvBlock(max(self.width // 3, 1), padding=0, pool=self.pool(), name="block1")(maps, train)
        maps = ConvBlock(self.width, padding=0, pool=self.pool(), name="block2")(maps, train)
        for number in range(1, self.depth + 1):
            inner = ConvBlock(self.width, name=f"residual{number}a")(maps, train)
            maps += ConvBlock(self.width, name=f"residual{number}b")(inner, train)
        return ConvBlock(self.width, pool=self.pool(), name="last")(maps, train)


def _dark_on_white(images: Images) -> Images:
    """Stretches each drawing to full contrast, and inverts it if its ground, the larger part, is dark."""
    darkest, lightest = images.min((1, 2, 3), keepdims=True), images.max((1, 2, 3), keepdims=True)
    images = (images - darkest) / jnp.maximum(lightest - darkest, 1 / 255)
    return jnp.where(images.mean((1, 2, 3), keepdims=True) < 0.5, 1 - images, images)
