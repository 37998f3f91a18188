"""LaplacianShot: neighbouring queries should share a class (Ziko, Dolz, Granger and Ben Ayed 2020)."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from fewshot_jax.heads.base import Logits
from fewshot_jax.heads.bd_cspn import rectified_prototypes
from fewshot_jax.heads.examples import Examples
from fewshot_jax.heads.normalizing import NormalizingHead
from fewshot_jax.losses.distances import Embeddings, similarities, squared_distances, squared_norms

_QUERIES_AT_ONCE = 512


class LaplacianShotHead(NormalizingHead):
    """Scores a query by its distance to BD-CSPN's prototypes, and by the classes of the queries nearest to it.

    Attributes:
        neighbours: how many other queries have a say.
        weight: of each neighbour's say, against the squared distance.
        steps: how often the queries hear their neighbours.
        scale: multiplies the last logits. It changes the probabilities, and no prediction.

    Example:
        >>> head = LaplacianShotHead(neighbours=1)
        >>> queries = jnp.array([[1.0, 5.0], [1.0, 4.0], [3.0, 1.0], [4.0, 1.0]])
        >>> head.logits(head.fit(jnp.eye(2), jnp.arange(2), 2), queries).argmax(1).tolist()
        [1, 1, 0, 0]
    """

    transductive: ClassVar[bool] = True

    neighbours: PositiveInt = 2
    weight: NonNegativeFloat = 0.3
    steps: NonNegativeInt = 20
    scale: PositiveFloat = 4.0

    def logits(self, state: Examples, queries: Embeddings, train: bool = False) -> Logits:
        queries = self.normalized(queries, state.centre)
        alone = state.among_present(-squared_distances(queries, rectified_prototypes(state, queries)))
        neighbours = _nearest_others(queries, min(self.neighbours, len(queries) - 1))

        def step(_: int, logits: Logits) -> Logits:
            return alone + self.weight * jax.nn.softmax(logits)[neighbours].sum(1)

        return self.scale * jax.lax.fori_loop(0, self.steps, step, alone)


def _nearest_others(queries: Embeddings, count: int) -> Int[Array, "queries count"]:
    places, half_norms = jnp.arange(len(queries)), squared_norms(queries) / 2

    def nearest(row: tuple[Array, Array]) -> Array:
        place, query = row
        nearness = similarities(query[None], queries)[0] - half_norms
        return jax.lax.top_k(jnp.where(places == place, -jnp.inf, nearness), count)[1]

    return jax.lax.map(nearest, (places, queries), batch_size=_QUERIES_AT_ONCE)
