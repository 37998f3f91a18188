"""For the heads that learn by gradient descent: the examples' loss, and the loop of Adam."""

from collections.abc import Callable

import jax
import optax
from jaxtyping import Array

from fewshot_jax.heads.base import Logits
from fewshot_jax.heads.examples import Examples
from fewshot_jax.losses.distances import Embeddings
from fewshot_jax.losses.episodic import Scalar


def cross_entropy(score: Callable[[Embeddings], Logits], examples: Examples, balanced: bool = False) -> Scalar:
    """The examples' mean loss when `score` gives their logits. If `balanced`, each class counts equally."""

    def summed(batch: Examples) -> Scalar:
        targets = jax.nn.one_hot(batch.labels, batch.ways)  # All zeros for the padding.
        losses = optax.softmax_cross_entropy(batch.among_present(score(batch.features)), targets)
        return (losses * batch.importance() if balanced else losses).sum()

    return examples.sum_in_batches(summed) / examples.total


def descend(loss: Callable[[Array], Scalar], start: Array, steps: int, learning_rate: float) -> Array:
    """Where so many steps of Adam lead."""
    # The root's slope at zero is infinite, which would make a gradient through these steps NaN.
    adam = optax.adam(learning_rate, eps_root=1e-24)

    def step(_: int, carry: tuple[Array, optax.OptState]) -> tuple[Array, optax.OptState]:
        weights, state = carry
        change, state = adam.update(jax.grad(loss)(weights), state)
        return weights + change, state

    return jax.lax.fori_loop(0, steps, step, (start, adam.init(start)))[0]
