"""Linear discriminant analysis with a shrunk covariance (Friedman 1989)."""

from typing import Annotated

import jax.numpy as jnp
from jaxtyping import Array
from pydantic import Field, PositiveFloat

from fewshot_jax.heads.examples import Examples
from fewshot_jax.heads.linear import Biases, LinearHead, Weights, scatter, sharpened, solve_penalized
from fewshot_jax.losses.distances import similarities
from fewshot_jax.losses.episodic import Scalar


class LdaHead(LinearHead):
    """The nearest class mean, after discounting the directions in which the examples of one class vary.

    With one example a class nothing varies, and it is the plain nearest mean.

    Attributes:
        shrinkage: how far the covariance is drawn towards a multiple of the identity, as in scikit-learn.
        scale: multiplies the logits. It changes the probabilities, and no prediction.

    Example:
        >>> head = LdaHead(normalize="none", shrinkage=0.01)
        >>> state = head.fit(jnp.array([[0.0, 0.0], [8.0, 0.0], [4.0, 1.0], [12.0, 1.0]]), jnp.array([0, 0, 1, 1]), 2)
        >>> head.logits(state, jnp.array([[9.0, 0.0]])).argmax(1).tolist()
        [0]
    """

    shrinkage: Annotated[float, Field(gt=0, le=1)] = 0.5
    scale: PositiveFloat = 0.75

    def solve(self, examples: Examples) -> tuple[Weights, Biases]:
        means, (length, width) = examples.means, examples.features.shape

        def share(products: Array) -> Scalar:
            """The covariance is a multiple of (the identity + this × the scatter), even where nothing varies."""
            return (1 / self.shrinkage - 1) * width / (jnp.trace(products) + 1e-6 * examples.total)

        if length <= width:  # Woodbury's identity.
            rows = examples.residuals()
            products = similarities(rows, rows)
            along_rows = solve_penalized(share(products) * products, 1.0, similarities(means, rows))
            weights = means - share(products) * similarities(along_rows, rows.T)
        else:
            products = examples.sum_in_batches(lambda batch: scatter(batch.residuals()))
            weights = solve_penalized(share(products) * products, 1.0, means)
        return sharpened(weights, -(weights * means).sum(1) / 2, examples, self.scale)
