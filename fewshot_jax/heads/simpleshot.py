"""SimpleShot: the nearest class mean of normalised features (Wang, Chao, Weinberger and van der Maaten 2019)."""

from typing import NamedTuple

from jaxtyping import Array, Float
from pydantic import PositiveFloat

from fewshot_jax.heads.base import Logits
from fewshot_jax.heads.examples import Centre
from fewshot_jax.heads.normalizing import NormalizingHead, cosines
from fewshot_jax.losses.distances import Embeddings
from fewshot_jax.losses.episodic import Labels


class Prototypes(NamedTuple):
    centre: Centre
    prototypes: Float[Array, "ways features"]


class SimpleShotHead(NormalizingHead):
    """Scores a query by its cosine with each class's mean.

    Attributes:
        scale: multiplies the cosines. It changes the probabilities, and no prediction.

    Example:
        >>> import jax.numpy as jnp
        >>> head = SimpleShotHead()
        >>> head.logits(head.fit(jnp.eye(3), jnp.arange(3), 3), jnp.array([[0.0, 5.0, 1.0]])).argmax(1).tolist()
        [1]
    """

    scale: PositiveFloat = 10.0

    def fit(self, features: Embeddings, labels: Labels, ways: int, train: bool = False) -> Prototypes:
        examples = self.examples(features, labels, ways)
        return Prototypes(examples.centre, examples.means)

    def logits(self, state: Prototypes, queries: Embeddings, train: bool = False) -> Logits:
        return self.scale * cosines(self.normalized(queries, state.centre), state.prototypes)
