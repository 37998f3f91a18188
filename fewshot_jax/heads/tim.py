"""TIM: transductive information maximisation (Boudiaf, Ziko, Rony, Dolz, Piantanida and Ben Ayed 2020)."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat

from fewshot_jax.heads.base import Logits
from fewshot_jax.heads.descent import cross_entropy, descend
from fewshot_jax.heads.examples import Examples
from fewshot_jax.heads.normalizing import NormalizingHead, cosines
from fewshot_jax.losses.distances import Embeddings, similarities, unit_length
from fewshot_jax.losses.episodic import Scalar


class TimHead(NormalizingHead):
    """Moves the class means until the examples are right, each query is sure, and the queries spread evenly.

    Attributes:
        scale: multiplies the cosines, while it learns too.
        steps: of Adam.
        learning_rate: Adam's.
        cross_entropy_weight: of the examples' loss.
        conditional_entropy_weight: of the queries' doubt.
        marginal_entropy_weight: of the reward for an even spread. Lower it if some classes have far more queries.

    Example:
        >>> head = TimHead(steps=10)
        >>> head.logits(head.fit(jnp.eye(2), jnp.arange(2), 2), jnp.array([[1.0, 5.0], [3.0, 1.0]])).argmax(1).tolist()
        [1, 0]
    """

    transductive: ClassVar[bool] = True

    scale: PositiveFloat = 10.0
    steps: NonNegativeInt = 50
    learning_rate: PositiveFloat = 1e-3
    cross_entropy_weight: NonNegativeFloat = 1.0
    conditional_entropy_weight: NonNegativeFloat = 0.1
    marginal_entropy_weight: NonNegativeFloat = 1.0

    def logits(self, state: Examples, queries: Embeddings, train: bool = False) -> Logits:
        queries = unit_length(self.normalized(queries, state.centre))
        directions = state._replace(features=unit_length(state.features))

        def loss(prototypes: Array) -> Scalar:
            weights = self.scale * unit_length(prototypes)
            probabilities = jax.nn.softmax(state.among_present(similarities(queries, weights)))
            return (
                self.cross_entropy_weight * cross_entropy(lambda rows: similarities(rows, weights), directions)
                + self.conditional_entropy_weight * _entropy(probabilities).mean()
                - self.marginal_entropy_weight * _entropy(probabilities.mean(0))
            )

        return self.scale * cosines(queries, descend(loss, state.means, self.steps, self.learning_rate))


def _entropy(probabilities: Array) -> Array:
    return -(probabilities * jnp.log(probabilities + 1e-12)).sum(-1)
