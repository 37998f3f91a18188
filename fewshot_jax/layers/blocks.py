"""Convolution, batch normalisation, ReLU and pooling as one block, for maps and for pairs of maps."""

import chex
import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from fewshot_jax.layers.convolution import convolve, patches_and_ones
from fewshot_jax.layers.forms import LAYOUT, Maps, use_cpu_forms
from fewshot_jax.layers.fused_pooling import affine
from fewshot_jax.layers.normalization import BatchNorm, moments, pair_moments, patch_moments
from fewshot_jax.layers.pooling import MaxPool

he_normal = nn.initializers.variance_scaling(2.0, "fan_out", "normal")

# With no more channels than an image has, the patches are smaller than the block's output.
_IMAGE_CHANNELS = 3


class ConvBlock(nn.Module):
    """3×3 convolution, batch normalisation, ReLU and, if given, pooling.

    With `train`, it normalises by the batch's own statistics; otherwise by the stored ones.
    It takes maps of [height, width, batch, channels], and returns the same layout.

    Attributes:
        features: the channels of the result.
        padding: the zeros added on each side.
        pool: the pooling, or None.

    Example:
        >>> import jax
        >>> key, maps = jax.random.key(0), jax.numpy.ones((6, 6, 2, 8))
        >>> jax.eval_shape(lambda: ConvBlock(4, pool=MaxPool()).init_with_output(key, maps, True))[0].shape
        (3, 3, 2, 4)
    """

    features: int
    padding: int = 1
    pool: MaxPool | None = None

    @nn.compact
    def __call__(self, maps: Maps, train: bool) -> Maps:
        chex.assert_rank(maps, 4, custom_message=LAYOUT)
        kernel = self.param("kernel", he_normal, (3, 3, maps.shape[-1], self.features))
        norm = BatchNorm(self.features, name="norm")
        scale: Array | None = None
        shift: Array | None = None
        if use_cpu_forms(maps) and maps.shape[-1] <= _IMAGE_CHANNELS:
            # Folding the normalisation into the weights saves five passes over the largest array.
            patches = patches_and_ones(maps, self.padding)
            columns, weights = patches.reshape(*patches.shape[:2], -1), kernel.reshape(-1, self.features)
            gain, bias = norm(lambda: patch_moments(columns, weights), train)
            folded = jnp.broadcast_to(jnp.vstack([weights * gain[None], bias]), (*patches.shape[:2], self.features))
            maps = jnp.einsum("rip,rif->rpf", columns, folded).reshape(len(patches), *patches.shape[2:], -1)
        else:
            maps = convolve(maps, kernel, self.padding)
            scale, shift = norm(lambda: moments(maps), train)
        if self.pool is None:
            return nn.relu(affine(maps, scale, shift))
        return self.pool(maps, scale, shift, relu=True)


class PairBlock(nn.Module):
    """A padded `ConvBlock` on every class's map joined by channel with every query's.

    The convolution of joined maps is the sum of two convolutions, so each side is convolved once.
    It returns maps of [rows, columns, queries, ways, features].

    Attributes:
        features: the channels of the result.
        pool: the pooling.

    Example:
        >>> import jax
        >>> key, maps = jax.random.key(0), jax.numpy.ones((6, 6, 2, 8))
        >>> jax.eval_shape(lambda: PairBlock(4, MaxPool()).init_with_output(key, maps, maps, True))[0].shape
        (3, 3, 2, 2, 4)
    """

    features: int
    pool: MaxPool

    @nn.compact
    def __call__(
        self,
        classes: Float[Array, "height width ways channels"],
        queries: Float[Array, "height width queries channels"],
        train: bool,
    ) -> Float[Array, "rows columns queries ways features"]:
        chex.assert_shape([classes, queries], (*classes.shape[:2], None, classes.shape[-1]), custom_message=LAYOUT)
        kernel = self.param("kernel", he_normal, (3, 3, 2 * classes.shape[-1], self.features))
        class_kernel, query_kernel = jnp.split(kernel, 2, axis=2)
        classes, queries = convolve(classes, class_kernel, 1), convolve(queries, query_kernel, 1)
        scale, shift = BatchNorm(self.features, name="norm")(lambda: pair_moments(classes, queries), train)
        classes, queries = affine(classes, scale, shift), affine(queries, scale, None)
        return self.pool(queries[:, :, :, None], shift=classes[:, :, None], relu=True)
