"""2×2 max pooling at stride 2, plain or anti-aliased (Zhang 2019)."""

import functools
import math

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from fewshot_jax.layers.forms import Maps, use_cpu_forms
from fewshot_jax.layers.fused_pooling import PoolingAxis, affine, fused_pool


class MaxPool(nn.Module):
    """Halves height and width.

    With a `blur_size`, the maximum is taken at stride 1, blurred by the binomial filter of that
    size (3 is 1-2-1) with reflection at the border, and subsampled: n becomes ceil(n / 2).
    With None it is the usual strided maximum: n becomes floor(n / 2), and 1 stays 1.
    It takes maps of [height, width, batch, channels], and returns the same layout.

    Example:
        >>> import jax
        >>> key, maps = jax.random.key(0), jax.numpy.ones((6, 6, 2, 8))
        >>> jax.eval_shape(lambda: MaxPool(5).init_with_output(key, maps))[0].shape
        (3, 3, 2, 8)
    """

    blur_size: int | None = 3

    def __call__(self, maps: Maps, scale: Array | None = None, shift: Array | None = None, relu: bool = False) -> Maps:
        """Pools `maps * scale + shift`, after a ReLU if asked, without storing either on a CPU."""
        down, across = (pooling_axis(length, self.blur_size) for length in maps.shape[:2])
        if use_cpu_forms(maps):
            return fused_pool(down, across, relu, maps, scale, shift)
        maps = affine(maps, scale, shift)
        stride, ones = 2 if self.blur_size is None else 1, (1,) * (maps.ndim - 2)
        padding = [(0, int(stride == 1 or length == 1)) for length in maps.shape[:2]] + [(0, 0)] * len(ones)
        maxima = lax.reduce_window(maps, -np.inf, lax.max, (2, 2, *ones), (stride, stride, *ones), padding)
        maxima = nn.relu(maxima) if relu else maxima
        if self.blur_size is None:
            return maxima
        blurs = (axis.blur.astype(maps.dtype) for axis in (down, across))
        return jnp.einsum("ih,jw,hw...->ij...", *blurs, maxima)


@functools.cache
def pooling_axis(length: int, blur_size: int | None) -> PoolingAxis:
    if blur_size is None:
        return PoolingAxis(length, stride=2, blur=np.eye(max(length // 2, 1)))
    taps = [math.comb(blur_size - 1, index) / 2 ** (blur_size - 1) for index in range(blur_size)]
    reflected = np.pad(np.arange(length), ((blur_size - 1) // 2, blur_size // 2), mode="reflect")
    blur = np.zeros((math.ceil(length / 2), length))
    for output, row in enumerate(blur):
        np.add.at(row, reflected[2 * output : 2 * output + blur_size], taps)
    return PoolingAxis(length, stride=1, blur=blur)
