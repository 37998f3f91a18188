"""What ridge regression, linear discriminant analysis and logistic regression share."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import jax.scipy.linalg
from jaxtyping import Array, Float

from fewshot_jax.heads.base import Logits
from fewshot_jax.heads.examples import RULED_OUT, Centre, Examples
from fewshot_jax.heads.normalizing import Normalization, NormalizingHead
from fewshot_jax.losses.distances import Embeddings, similarities, squared_norms
from fewshot_jax.losses.episodic import Labels, Scalar

Weights = Float[Array, "ways features"]
Biases = Float[Array, "ways"]

# Examples that differ by less than this share of their squared length differ only by rounding.
_LEAST_VARIANCE = 1e-10
# In logits: the lead with two classes, and its growth with their logarithm. docs/heads.md says how they were set.
_LEAD_OF_TWO, _LEAD_GROWTH = 5.5, 1.5


class Linear(NamedTuple):
    centre: Centre
    weights: Weights
    biases: Biases


class LinearHead(NormalizingHead):
    """A head whose logits are one matrix product. A subclass defines `solve`.

    Example:
        >>> class Means(LinearHead):
        ...     def solve(self, examples):
        ...         return examples.means, jnp.zeros(len(examples.means))
        >>> Means().logits(Means().fit(jnp.eye(2), jnp.arange(2), 2), jnp.array([[0.0, 3.0]])).round().tolist()
        [[-1.0, 1.0]]
    """

    normalize: Normalization = "l2"  # `fit` centres the features itself, after this.

    @nn.nowrap
    def solve(self, examples: Examples) -> tuple[Weights, Biases]:
        """The classifier for examples with a mean of 0 and a mean squared length of 1, if each class counts equally."""
        raise TypeError(f"{type(self).__name__} must define solve.")

    def fit(self, features: Embeddings, labels: Labels, ways: int, train: bool = False) -> Linear:
        examples = self.examples(features, labels, ways)
        mean = examples.mean_of_classes()[None]

        def squared_offsets(batch: Examples) -> Scalar:
            return (batch.importance() * squared_norms(batch.features - mean)).sum()

        variance = examples.sum_in_batches(squared_offsets) / examples.total
        spread = jnp.sqrt(variance + _LEAST_VARIANCE * squared_norms(mean[0]) + 1e-20)
        standard = examples._replace(
            features=jnp.where(examples.real[:, None], (examples.features - mean) / spread, 0),
            means=jnp.where(examples.present[:, None], (examples.means - mean) / spread, 0),
        )
        weights, biases = self.solve(standard)
        weights = weights / spread
        return Linear(examples.centre, weights, biases - similarities(mean, weights)[0])

    def logits(self, state: Linear, queries: Embeddings, train: bool = False) -> Logits:
        return similarities(self.normalized(queries, state.centre), state.weights) + state.biases[None]


def solve_penalized(products: Float[Array, "size size"], penalty: Scalar | float, targets: Array) -> Array:
    """`targets` times the inverse of (`products` + `penalty` × the identity)."""
    # Under this, rounding can leave the matrix without a Cholesky factor.
    penalty = jnp.maximum(penalty, 1e-6 * jnp.trace(products))
    return jax.scipy.linalg.solve(products + penalty * jnp.eye(len(products)), targets.T, assume_a="pos").T


def scatter(rows: Embeddings) -> Float[Array, "features features"]:
    """The sum of each row's outer product with itself."""
    return similarities(rows.T, rows.T)


def sharpened(weights: Weights, biases: Biases, examples: Examples, scale: Scalar | float) -> tuple[Weights, Biases]:
    """The same classifier, multiplied by `scale` and by what makes its softmax about as sure as it is right.

    A few examples are fitted perfectly whatever they show, so their scores cannot tell how sure to be. A class's
    mean then gets a set lead over its nearest rival. Where many examples overlap, their own scatter asks for less.
    """
    present, means = examples.present, examples.means
    ways = present.sum().clip(2)
    scores = similarities(means, weights) + biases[None]
    rivals = examples.among_present(jnp.where(jnp.eye(len(means), dtype=bool), RULED_OUT, scores)).max(1)
    lead = jnp.where(present, (scores.diagonal() - rivals).clip(0), 0).sum() / ways
    by_lead = (_LEAD_OF_TWO + _LEAD_GROWTH * jnp.log(ways / 2)) / lead.clip(1e-6)

    def squared_deviations(batch: Examples) -> Scalar:
        return squared_norms((batch.residuals() * weights[batch.labels]).sum(1))

    variance = examples.sum_in_batches(squared_deviations) / examples.total
    # Bayes' rule for normal scores: the right class's mean advantage, over their variance.
    by_scatter = (weights * means).sum() / ways / (variance + 1e-12)

    factor = scale * jnp.minimum(by_lead, by_scatter)
    return factor * weights, factor * biases
