"""MAML (Finn, Abbeel and Levine 2017): a few gradient steps on the examples, from weights trained for that."""

from collections.abc import Callable
from typing import Annotated, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float
from pydantic import Field, PositiveFloat

from fewshot_jax.config.parts import setting
from fewshot_jax.heads.base import PADDING, Head, Logits
from fewshot_jax.losses.distances import Embeddings
from fewshot_jax.losses.episodic import Labels, Scalar

_USUAL_WIDTH = 64  # Of the paper's features.

Steps = Annotated[int, Field(ge=1, le=100)]


class Classifier(NamedTuple):
    kernel: Float[Array, "features ways"]
    bias: Float[Array, "ways"]


class MamlHead(Head):
    """A linear classifier. Unless `head_only`, the network adapts its encoder in the same steps.

    Attributes:
        rate: the size of each step.
        steps, test_steps: how many are taken in training, and afterwards.
        first_order: whether training ignores how the steps' gradients depend on the weights, which is cheaper.
        head_only: whether only this classifier is adapted, as in ANIL (Raghu et al. 2020).
    """

    needs_training: ClassVar[bool] = True

    rate: PositiveFloat = 0.4
    steps: Steps = 1
    test_steps: Steps = 3
    first_order: bool = False
    head_only: bool = False
    trained_ways: int = setting("training_episode.ways")

    @property
    def adapts_encoder(self) -> bool:
        return not self.head_only

    @nn.compact
    def initial(self, features: int, ways: int) -> Classifier:
        """With more classes than in training, the learned starts repeat. The first step tells them apart."""
        kernel = self.param("kernel", nn.initializers.zeros, (features, self.trained_ways))
        bias = self.param("bias", nn.initializers.zeros, (self.trained_ways,))
        columns = jnp.arange(ways) % self.trained_ways
        return Classifier(kernel, bias) if ways == self.trained_ways else Classifier(kernel[:, columns], bias[columns])

    @nn.nowrap
    def adapted[Weights](
        self, logits: Callable[[Weights], Logits], weights: Weights, labels: Labels, train: bool
    ) -> Weights:
        """`weights` after the steps on the cross-entropy of the examples, whose `logits` they give."""

        def loss(weights: Weights) -> Scalar:
            losses = optax.softmax_cross_entropy_with_integer_labels(logits(weights), labels.clip(0))
            return losses.mean(where=labels != PADDING)

        for _ in range(self.steps if train else self.test_steps):
            gradient = jax.grad(loss)(jax.lax.stop_gradient(weights) if self.first_order else weights)
            gradient = jax.lax.stop_gradient(gradient) if self.first_order else gradient
            weights = jax.tree.map(lambda weight, slope: weight - self.rate * slope, weights, gradient)
        return weights

    def fit(self, features: Embeddings, labels: Labels, ways: int, train: bool = False) -> Classifier:
        start = self.initial(features.shape[1], ways)
        return self.adapted(lambda classifier: self.logits(classifier, features), start, labels, train)

    @nn.nowrap
    def logits(self, classifier: Classifier, queries: Embeddings, train: bool = False) -> Logits:
        # Scaled so that one step size serves features of any width.
        return queries @ classifier.kernel * (_USUAL_WIDTH / len(classifier.kernel)) ** 0.5 + classifier.bias[None]
