"""Ridge regression, the head of R2D2 (Bertinetto, Henriques, Torr and Vedaldi 2019)."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from pydantic import PositiveFloat

from fewshot_jax.heads.examples import Examples
from fewshot_jax.heads.linear import Biases, LinearHead, Weights, scatter, sharpened, solve_penalized
from fewshot_jax.losses.distances import Embeddings, similarities


class RidgeHead(LinearHead):
    """Regresses one-hot labels on the features, in closed form, so that an encoder can be trained through it.

    Training starts from the three settings and learns them.

    Attributes:
        penalty: on the squared weights, for features whose variances sum to 1.
        scale: multiplies the logits. It changes the probabilities, and no prediction.
        bias: is added to every logit, which matters only to a loss that is not a softmax.

    Example:
        >>> def classify(head, queries):
        ...     return head.logits(head.fit(jnp.eye(3), jnp.arange(3), 3), queries).argmax(1)
        >>> RidgeHead().init_with_output(jax.random.key(0), jnp.array([[0.0, 5.0, 1.0]]), method=classify)[0].tolist()
        [1]
    """

    penalty: PositiveFloat = 0.3
    scale: PositiveFloat = 1.0
    bias: float = 0.0

    def setup(self) -> None:
        # Logarithms stay positive, and change in proportion at any learning rate.
        self.log_penalty = self.param("log_penalty", nn.initializers.constant(math.log(self.penalty)), ())
        self.log_scale = self.param("log_scale", nn.initializers.constant(math.log(self.scale)), ())
        self.learned_bias = self.param("bias", nn.initializers.constant(self.bias), ())

    def solve(self, examples: Examples) -> tuple[Weights, Biases]:
        ways, penalty = examples.ways, jnp.exp(self.log_penalty)

        def weighted(batch: Examples) -> Embeddings:
            return batch.features * jnp.sqrt(batch.importance())[:, None]

        length, width = examples.features.shape
        if length <= width:
            rows = weighted(examples)
            targets = jax.nn.one_hot(examples.labels, ways, axis=0) * jnp.sqrt(examples.importance())[None]
            weights = similarities(solve_penalized(similarities(rows, rows), penalty, targets), rows.T)
        else:
            # The features' products with one-hot targets are the class means, but for a factor that `sharpened` undoes.
            products = examples.sum_in_batches(lambda batch: scatter(weighted(batch)))
            weights = solve_penalized(products, penalty, examples.means)
        weights, biases = sharpened(weights, jnp.zeros(ways), examples, jnp.exp(self.log_scale))
        return weights, biases + self.learned_bias
