"""Batch normalisation as a scale and a shift, which the next operation applies in passing."""

from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from fewshot_jax.layers.forms import Maps, PerChannel

Moments = tuple[PerChannel, PerChannel]  # mean, variance

EPSILON = 1e-5
SLOWEST_AVERAGING_RATE = 0.01


class BatchNorm(nn.Module):
    """Unlike Flax's, it takes the batch's moments and not the batch: they have short cuts."""

    features: int

    @nn.compact
    def __call__(self, measure: Callable[[], Moments], train: bool) -> tuple[PerChannel, PerChannel]:
        gain = self.param("scale", nn.initializers.ones, (self.features,))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        stored_mean = self.variable("batch_stats", "mean", jnp.zeros, self.features)
        stored_variance = self.variable("batch_stats", "variance", jnp.ones, self.features)
        batches = self.variable("batch_stats", "batches", jnp.zeros, ())

        mean, variance = measure() if train else (stored_mean.value, stored_variance.value)
        if train and self.is_mutable_collection("batch_stats") and not self.is_initializing():
            # The average spans about a tenth of the run so far, so a short run's is not stale.
            rate = jnp.maximum(10 / (batches.value + 10), SLOWEST_AVERAGING_RATE)
            stored_mean.value += rate * (mean - stored_mean.value)
            stored_variance.value += rate * (variance - stored_variance.value)
            batches.value += 1
        scale = gain * lax.rsqrt(jnp.maximum(variance, 0) + EPSILON)
        return scale, bias - mean * scale


def _widened(maps: Maps) -> Maps:
    return maps.astype(jnp.promote_types(maps.dtype, jnp.float32))


def moments(maps: Maps) -> Moments:
    maps, axes = _widened(maps), tuple(range(maps.ndim - 1))
    mean = maps.mean(axes)
    return mean, jnp.square(maps).mean(axes) - jnp.square(mean)


def pair_moments(left: Maps, right: Maps) -> Moments:
    """The moments of every sum of one map from each side, without forming the sums."""
    (left_mean, left_variance), (right_mean, right_variance) = moments(left), moments(right)
    # At one position the sides are independent, so they covary only through their mean maps.
    products = (_widened(left).mean(2) * _widened(right).mean(2)).mean((0, 1))
    return left_mean + right_mean, left_variance + right_variance + 2 * (products - left_mean * right_mean)


def patch_moments(
    patches_and_ones: Float[Array, "rows inputs+1 count"], weights: Float[Array, "inputs channels"]
) -> Moments:
    """The moments of a convolution's outputs, from the small covariance matrix of its patches."""
    products = (patches_and_ones @ patches_and_ones.mT).mean(0) / patches_and_ones.shape[2]
    mean = products[-1, :-1]
    covariance = products[:-1, :-1] - jnp.outer(mean, mean)
    return mean @ weights, (covariance @ weights * weights).sum(0)
