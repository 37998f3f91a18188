"""Layers. Feature maps are laid out [height, width, batch, channels] throughout.

With positions first, anything linear along height or width is a matrix product with no transpose,
and a shifted window is a few long contiguous reads.
"""

from fewshot_jax.layers.attention import ChannelAttention, DualAttention, PositionAttention
from fewshot_jax.layers.blocks import ConvBlock, PairBlock
from fewshot_jax.layers.forms import plain_forms
from fewshot_jax.layers.pooling import MaxPool

__all__ = [
    "ChannelAttention",
    "ConvBlock",
    "DualAttention",
    "MaxPool",
    "PairBlock",
    "PositionAttention",
    "plain_forms",
]
