"""PT-MAP: a power transform, then class means by optimal transport (Hu, Gripon and Pateux 2021)."""

from typing import Annotated, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float
from pydantic import Field, NonNegativeInt, PositiveFloat

from fewshot_jax.heads.base import Logits
from fewshot_jax.heads.examples import Examples
from fewshot_jax.heads.normalizing import TINY, NormalizingHead
from fewshot_jax.losses.distances import Embeddings, similarities, squared_distances
from fewshot_jax.losses.episodic import Labels

Offsets = Float[Array, "ways"]

_MOST_SINKHORN_STEPS = 1000
_TOLERANCE = 1e-5  # On each class's share of the queries, as a ratio.


class PtMapHead(NormalizingHead):
    """Deals the queries out to the classes in equal shares, moves the class means towards them, and repeats.

    It is right only where each class has about as many queries as any other.

    Attributes:
        power: each feature's size is raised to it, and its sign is kept.
        scale: multiplies the squared distances, while it learns too.
        steps: how often the means move.
        learning_rate: the share of the way that they move each time.

    Example:
        >>> head = PtMapHead()
        >>> head.logits(head.fit(jnp.eye(2), jnp.arange(2), 2), jnp.array([[1.0, 5.0], [1.0, 2.0]])).argmax(1).tolist()
        [1, 0]
    """

    transductive: ClassVar[bool] = True

    power: Annotated[float, Field(gt=0, le=1)] = 0.5
    scale: PositiveFloat = 10.0
    steps: NonNegativeInt = 10
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.2

    def fit(self, features: Embeddings, labels: Labels, ways: int, train: bool = False) -> Examples:
        return self.examples(self._transformed(features), labels, ways)

    def logits(self, state: Examples, queries: Embeddings, train: bool = False) -> Logits:
        queries = self._transformed(queries)
        queries = self.normalized(queries, queries.mean(0))  # On their own mean, as the authors do.
        counts = state.counts[:, None]

        def transport(means: Array, offsets: Offsets) -> tuple[Logits, Offsets]:
            logits = state.among_present(-self.scale * squared_distances(queries, means))
            offsets = _even_out(logits, state.present, offsets)
            return logits + offsets[None], offsets

        def step(_: int, carry: tuple[Array, Offsets]) -> tuple[Array, Offsets]:
            logits, offsets = transport(*carry)
            means, shares = carry[0], jax.nn.softmax(logits).T
            sums = counts * state.means + similarities(shares, queries.T)
            target = sums / (counts + shares.sum(1, keepdims=True)).clip(1)
            return means + self.learning_rate * (target - means), offsets

        return transport(*jax.lax.fori_loop(0, self.steps, step, (state.means, jnp.zeros(len(counts)))))[0]

    @nn.nowrap
    def _transformed(self, features: Embeddings) -> Embeddings:
        features = jnp.asarray(features, jnp.float32)
        return self.scaled(jnp.sign(features) * jnp.abs(features) ** self.power)


def _even_out(logits: Logits, present: Bool[Array, "ways"], start: Offsets) -> Offsets:
    """What to add to each class's logits so that all get the same share of the queries: Sinkhorn's algorithm.

    It works on logarithms, since the exponential of a long distance is zero in float32.
    """
    by_class, fair_share = logits.T, len(logits) / present.sum().clip(1)

    def step(carry: tuple[Offsets, Array, int]) -> tuple[Offsets, Array, int]:
        offsets, _, count = carry
        shares = jax.nn.softmax(by_class + offsets[:, None], axis=0).sum(1)
        excess = jnp.where(present, jnp.log(shares / fair_share + TINY), 0)
        return offsets - excess, jnp.abs(excess).max(), count + 1

    def goes_on(carry: tuple[Offsets, Array, int]) -> Array:
        _, error, count = carry
        return (error > _TOLERANCE) & (count < _MOST_SINKHORN_STEPS)

    return jax.lax.while_loop(goes_on, step, (start, jnp.float32(jnp.inf), 0))[0]
