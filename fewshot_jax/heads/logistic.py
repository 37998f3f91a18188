"""Multinomial logistic regression on frozen features (Tian, Wang, Krishnan, Tenenbaum and Isola 2020)."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array
from pydantic import PositiveFloat, PositiveInt

from fewshot_jax.heads.descent import cross_entropy
from fewshot_jax.heads.examples import Examples
from fewshot_jax.heads.linear import Biases, LinearHead, Weights, sharpened
from fewshot_jax.losses.distances import similarities, squared_norms
from fewshot_jax.losses.episodic import Scalar

_TOLERANCE = 1e-6  # The search ends when a step lowers the loss by less than this share.


class LogisticHead(LinearHead):
    """Minimises the examples' summed cross-entropy and a penalty on the weights, by L-BFGS.

    Attributes:
        penalty: on half the squared weights, for features whose variances sum to 1. It is scikit-learn's 1 / C.
        steps: the most steps that the search may take.
        scale: multiplies the logits. It changes the probabilities, and no prediction.

    Example:
        >>> head = LogisticHead()
        >>> head.logits(head.fit(jnp.eye(3), jnp.arange(3), 3), jnp.array([[0.0, 5.0, 1.0]])).argmax(1).tolist()
        [1]
    """

    penalty: PositiveFloat = 0.01
    steps: PositiveInt = 100
    scale: PositiveFloat = 1.0

    def solve(self, examples: Examples) -> tuple[Weights, Biases]:
        features, ways = examples.features, examples.ways
        # The best weights lie in the span of the examples, so a basis of that span loses nothing.
        basis = jnp.linalg.qr(features.T)[0] if len(features) < features.shape[1] else None
        reduced = examples if basis is None else examples._replace(features=similarities(features, basis.T))

        def loss(unknowns: Array) -> Scalar:
            weights, biases = unknowns[:, 1:], unknowns[:, 0]
            mean = cross_entropy(lambda rows: similarities(rows, weights) + biases[None], reduced, balanced=True)
            return examples.total * mean + self.penalty / 2 * squared_norms(weights).sum()

        best = _minimize(loss, jnp.zeros((ways, 1 + min(features.shape))), self.steps)
        weights = best[:, 1:] if basis is None else similarities(best[:, 1:], basis)
        return sharpened(weights, best[:, 0], examples, self.scale)


def _minimize(loss: Callable[[Array], Scalar], start: Array, steps: int) -> Array:
    search = optax.scale_by_backtracking_linesearch(20, decrease_factor=0.5, increase_factor=jnp.inf, store_grad=True)
    solver = optax.lbfgs(memory_size=5, linesearch=search)

    def step(carry: Any) -> Any:
        unknowns, state, _ = carry
        value, gradient = optax.value_and_grad_from_state(loss)(unknowns, state=state)
        change, state = solver.update(gradient, state, unknowns, value=value, grad=gradient, value_fn=loss)
        return unknowns + change, state, optax.tree.get(state, "value") < value * (1 - _TOLERANCE)

    def goes_on(carry: Any) -> Array:
        _, state, improved = carry
        return improved & (optax.tree.get(state, "count") < steps)

    return jax.lax.while_loop(goes_on, step, (start, solver.init(start), True))[0]
