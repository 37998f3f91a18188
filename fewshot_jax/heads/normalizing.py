"""What the standard heads share: features brought to one scale, and classes with no example ruled out."""

from typing import Literal, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from fewshot_jax.heads.base import PADDING, Head, Logits, State, class_counts, class_means
from fewshot_jax.losses.distances import Embeddings, similarities, unit_length
from fewshot_jax.losses.episodic import Labels

Normalization = Literal["none", "l2", "centred_l2"]
Centre = Float[Array, "features"]
Present = Bool[Array, "ways"]

TINY = 1e-30  # Keeps a logarithm or a quotient finite.
RULED_OUT = -1e9  # A logit that a softmax turns into exactly zero.


class Examples(NamedTuple):
    """Normalised examples, with zeros for the padding, and what every head first asks about them."""

    features: Embeddings
    labels: Labels
    centre: Centre
    means: Float[Array, "ways features"]
    present: Present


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
        if self.normalize == "centred_l2":
            features = features - centre[None]
        return features if self.normalize == "none" else unit_length(features)

    @nn.nowrap
    def examples(self, features: Embeddings, labels: Labels, ways: int) -> Examples:
        """The arguments of `fit`, normalised."""
        real = (labels != PADDING)[:, None]
        features = jnp.where(real, jnp.asarray(features, jnp.float32), 0)
        present = class_counts(labels, ways) > 0
        centre = mean_of_classes(class_means(features, labels, ways), present)
        features = jnp.where(real, self.normalized(features, centre), 0)
        return Examples(features, labels, centre, class_means(features, labels, ways), present)

    def fit(self, features: Embeddings, labels: Labels, ways: int, train: bool = False) -> State:
        """Keeps the examples, for a head that does its work once it has the queries."""
        return self.examples(features, labels, ways)


def mean_of_classes(means: Float[Array, "ways features"], present: Present) -> Centre:
    """The examples' mean when each class counts equally, so that a large class does not become the origin."""
    return means.sum(0) / present.sum().clip(1)


def cosines(left: Embeddings, right: Embeddings) -> Float[Array, "left right"]:
    return similarities(unit_length(left), unit_length(right))


def among_present(logits: Logits, present: Present) -> Logits:
    return jnp.where(present[None], logits, RULED_OUT)
