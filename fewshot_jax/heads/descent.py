"""For the heads that learn by gradient descent: the examples' loss in bounded memory, and the loop of Adam."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from fewshot_jax.heads.base import PADDING, Logits
from fewshot_jax.heads.normalizing import Examples, among_present
from fewshot_jax.losses.distances import Embeddings
from fewshot_jax.losses.episodic import Scalar

_LOGITS_AT_ONCE = 2**22


def cross_entropies(score: Callable[[Embeddings], Logits], examples: Examples) -> Float[Array, "examples"]:
    """Each example's loss when `score` gives its logits, and 0 for the padding."""
    ways = len(examples.present)

    def loss(example: tuple[Array, Array]) -> Scalar:
        features, label = example
        logits = among_present(score(features[None]), examples.present)[0]
        return jnp.where(label == PADDING, 0, optax.softmax_cross_entropy(logits, jax.nn.one_hot(label, ways)))

    rows = examples.features, examples.labels
    if len(examples.labels) * ways <= _LOGITS_AT_ONCE:
        return jax.vmap(loss)(rows)
    # The gradient computes each batch's logits again: 100,000 examples of 5,000 classes would keep 2 GB of them.
    return jax.lax.map(jax.checkpoint(loss), rows, batch_size=max(_LOGITS_AT_ONCE // ways, 1))


def mean_cross_entropy(score: Callable[[Embeddings], Logits], examples: Examples) -> Scalar:
    return cross_entropies(score, examples).sum() / (examples.labels != PADDING).sum().clip(1)


def descend(loss: Callable[[Array], Scalar], start: Array, steps: int, learning_rate: float) -> Array:
    """Where so many steps of Adam lead."""
    # The root's slope at zero is infinite, which would make a gradient through these steps NaN.
    adam = optax.adam(learning_rate, eps_root=1e-24)

    def step(_: int, carry: tuple[Array, optax.OptState]) -> tuple[Array, optax.OptState]:
        weights, state = carry
        change, state = adam.update(jax.grad(loss)(weights), state)
        return weights + change, state

    return jax.lax.fori_loop(0, steps, step, (start, adam.init(start)))[0]
