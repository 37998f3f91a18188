"""Linear discriminant analysis with a shrunk covariance (Friedman 1989)."""

from typing import Annotated

import jax.numpy as jnp
from pydantic import Field, PositiveFloat

from fewshot_jax.heads.base import PADDING
from fewshot_jax.heads.linear import Biases, LinearHead, Weights, residuals, sharpened, solve_penalized
from fewshot_jax.heads.normalizing import Examples
from fewshot_jax.losses.distances import similarities, squared_norms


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
        rows, means = residuals(examples), examples.means
        count, width = rows.shape
        # Scaled so that the identity's share is 1. The floor leaves the identity alone where nothing varies.
        mean_variance = (squared_norms(rows).sum() + 1e-6 * (examples.labels != PADDING).sum().clip(1)) / width
        rows = rows * jnp.sqrt((1 / self.shrinkage - 1) / mean_variance)
        if count <= width:  # Woodbury's identity.
            weights = means - similarities(solve_penalized(rows, 1.0, similarities(means, rows)), rows.T)
        else:
            weights = solve_penalized(rows.T, 1.0, means)
        return sharpened(weights, -(weights * means).sum(1) / 2, examples, self.scale)
