"""The examples as the standard heads hold them, and sums over them in bounded memory."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from fewshot_jax.heads.base import PADDING, Logits
from fewshot_jax.losses.distances import Embeddings
from fewshot_jax.losses.episodic import Labels

Centre = Float[Array, "features"]

RULED_OUT = -1e9  # A logit that a softmax turns into exactly zero.
_NUMBERS_AT_ONCE = 2**22


class Examples(NamedTuple):
    """Normalised examples, with zeros for the padding, and what every head first asks about them."""

    features: Embeddings
    labels: Labels
    centre: Centre  # What `centred_l2` subtracts.
    means: Float[Array, "ways features"]
    counts: Int[Array, "ways"]

    @property
    def ways(self) -> int:
        return len(self.counts)

    @property
    def present(self) -> Bool[Array, "ways"]:
        return self.counts > 0

    @property
    def real(self) -> Bool[Array, "examples"]:
        return self.labels != PADDING

    @property
    def total(self) -> Int[Array, ""]:
        """How many are not padding, but at least 1, to divide by."""
        return self.counts.sum().clip(1)

    def mean_of_classes(self) -> Centre:
        """Their mean when each class counts equally, so that a large class does not become the origin."""
        return self.means.sum(0) / self.present.sum().clip(1)

    def importance(self) -> Float[Array, "examples"]:
        """1 on average, the same in sum for each class, and 0 for the padding.

        How many photos of a class someone had at hand says little about how often it will come up.
        """
        mean_count = self.total / self.present.sum().clip(1)
        return jnp.where(self.real, mean_count / self.counts.clip(1)[self.labels], 0)

    def residuals(self) -> Embeddings:
        """Each example less its class's mean, and zeros for the padding."""
        return jnp.where(self.real[:, None], self.features - self.means[self.labels], 0)

    def among_present(self, logits: Logits) -> Logits:
        """The logits, with the classes that have no example ruled out."""
        return jnp.where(self.present[None], logits, RULED_OUT)

    def sum_in_batches(self, function: Callable[["Examples"], Array]) -> Array:
        """`function(self)`, for a sum over the examples to which those labelled `PADDING` add nothing.

        Many examples go a batch at a time, since the logits of 100,000 in 5,000 classes would take 2 GB.
        """
        length, width = self.features.shape
        size = max(_NUMBERS_AT_ONCE // max(width, self.ways), 1)
        if length <= size:
            return function(self)

        @jax.checkpoint  # Or a gradient would keep all that each batch computed.
        def of_batch(start: Array) -> Array:
            # The last batch reaches back into the one before, which saves a padded copy of all the features.
            first = jnp.minimum(start, length - size)
            features, labels = (jax.lax.dynamic_slice_in_dim(each, first, size) for each in self[:2])
            labels = jnp.where(first + jnp.arange(size) < start, PADDING, labels)
            return function(self._replace(features=features, labels=labels))

        zero = jnp.zeros_like(jax.eval_shape(function, self))
        return jax.lax.scan(lambda sum_, start: (sum_ + of_batch(start), None), zero, jnp.arange(0, length, size))[0]
