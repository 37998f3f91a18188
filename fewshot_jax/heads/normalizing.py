"""The base of the standard heads, which brings any encoder's features to one scale."""

from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from fewshot_jax.heads.base import PADDING, Head, State, class_counts, class_means
from fewshot_jax.heads.examples import Centre, Examples
from fewshot_jax.losses.distances import Embeddings, similarities, unit_length
from fewshot_jax.losses.episodic import Labels

Normalization = Literal["none", "l2", "centred_l2"]

TINY = 1e-30  # Keeps a logarithm or a quotient finite.


class NormalizingHead(Head):
    """A head that reads features as SimpleShot does (Wang et al. 2019), so that its settings suit any encoder.

    Attributes:
        normalize: `l2` scales each feature vector to length 1. `centred_l2` first subtracts the examples' mean.

    Example:
        >>> examples = NormalizingHead(normalize="l2").examples(4 * jnp.eye(2), jnp.array([0, PADDING]), 2)
        >>> examples.means.round(3).tolist(), examples.present.tolist()
        ([[1.0, 0.0], [0.0, 0.0]], [True, False])
    """

    normalize: Normalization = "centred_l2"

    @nn.nowrap
    def normalized(self, features: Embeddings, centre: Centre) -> Embeddings:
        """`features` in float32, as `normalize` asks, given the `centre` that `examples` found."""
        features = jnp.asarray(features, jnp.float32)
        return self.scaled(features - centre[None] if self.normalize == "centred_l2" else features)

    @nn.nowrap
    def scaled(self, features: Embeddings) -> Embeddings:
        """`features` at the length that `normalize` asks for, without centring."""
        return features if self.normalize == "none" else unit_length(features)

    @nn.nowrap
    def examples(self, features: Embeddings, labels: Labels, ways: int) -> Examples:
        """The arguments of `fit`, normalised, with each class's mean and size."""
        real = (labels != PADDING)[:, None]
        features = jnp.where(real, jnp.asarray(features, jnp.float32), 0)
        counts = class_counts(labels, ways)
        centre = jnp.zeros(features.shape[1])
        if self.normalize == "centred_l2":
            centre = Examples(features, labels, centre, class_means(features, labels, ways), counts).mean_of_classes()
            features = jnp.where(real, features - centre[None], 0)
        features = self.scaled(features)
        return Examples(features, labels, centre, class_means(features, labels, ways), counts)

    def fit(self, features: Embeddings, labels: Labels, ways: int, train: bool = False) -> State:
        """Keeps the examples, for a head that does its work once it has the queries."""
        return self.examples(features, labels, ways)


def cosines(left: Embeddings, right: Embeddings) -> Float[Array, "left right"]:
    """Of each vector of `left` with each of `right`, and 0 for a vector of zeros."""
    return similarities(unit_length(left), unit_length(right))
