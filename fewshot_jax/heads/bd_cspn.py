"""BD-CSPN: prototypes rectified by the queries (Liu, Song and Qin 2020)."""

from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float
from pydantic import PositiveFloat

from fewshot_jax.heads.base import Logits, class_means
from fewshot_jax.heads.examples import Examples
from fewshot_jax.heads.normalizing import TINY, NormalizingHead, cosines
from fewshot_jax.losses.distances import Embeddings


class BdCspnHead(NormalizingHead):
    """Lets each query join the class that it is nearest to, and scores it by its cosine with the new prototypes.

    Attributes:
        scale: multiplies the last cosines. It changes the probabilities, and no prediction.

    Example:
        >>> head = BdCspnHead()
        >>> head.logits(head.fit(jnp.eye(2), jnp.arange(2), 2), jnp.array([[1.0, 5.0], [3.0, 1.0]])).argmax(1).tolist()
        [1, 0]
    """

    transductive: ClassVar[bool] = True

    scale: PositiveFloat = 6.0

    def logits(self, state: Examples, queries: Embeddings, train: bool = False) -> Logits:
        queries = self.normalized(queries, state.centre)
        return self.scale * cosines(queries, rectified_prototypes(state, queries))


def rectified_prototypes(examples: Examples, queries: Embeddings) -> Float[Array, "ways features"]:
    """Each class's mean over its examples and its nearest queries, where those nearer the old mean weigh more.

    The queries are first shifted so that their mean is the examples'.
    """
    ways = examples.ways
    shift = examples.features.sum(0) / examples.total - queries.mean(0)
    features = jnp.concatenate([examples.features, queries + shift[None]])
    nearness = examples.among_present(cosines(features, examples.means))
    labels = jnp.concatenate([examples.labels, nearness[len(examples.labels) :].argmax(1)])
    weights = jnp.exp(jnp.take_along_axis(nearness, labels[:, None], axis=1))
    return class_means(weights * features, labels, ways) / class_means(weights, labels, ways).clip(TINY)
