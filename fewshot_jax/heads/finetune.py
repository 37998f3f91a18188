"""A cosine classifier fine-tuned on the examples: Baseline++ (Chen, Liu, Kira, Wang and Huang 2019)."""

from jaxtyping import Array
from pydantic import NonNegativeInt, PositiveFloat

from fewshot_jax.heads.descent import cross_entropy, descend
from fewshot_jax.heads.simpleshot import Prototypes, SimpleShotHead
from fewshot_jax.losses.distances import Embeddings, similarities, unit_length
from fewshot_jax.losses.episodic import Labels, Scalar


class FinetuneHead(SimpleShotHead):
    """Starts from the class means, and moves them to lower the examples' cross-entropy. The encoder stays as it is.

    Attributes:
        scale: multiplies the cosines, while it learns too.
        steps: of Adam, each on all the examples.
        learning_rate: Adam's.

    Example:
        >>> import jax.numpy as jnp
        >>> head = FinetuneHead(steps=10)
        >>> head.logits(head.fit(jnp.eye(3), jnp.arange(3), 3), jnp.array([[0.0, 5.0, 1.0]])).argmax(1).tolist()
        [1]
    """

    steps: NonNegativeInt = 100
    learning_rate: PositiveFloat = 1e-3

    def fit(self, features: Embeddings, labels: Labels, ways: int, train: bool = False) -> Prototypes:
        examples = self.examples(features, labels, ways)
        directions = examples._replace(features=unit_length(examples.features))

        def loss(prototypes: Array) -> Scalar:
            weights = self.scale * unit_length(prototypes)
            return cross_entropy(lambda rows: similarities(rows, weights), directions)

        return Prototypes(examples.centre, descend(loss, examples.means, self.steps, self.learning_rate))
