"""Matching Networks: attention over the examples (Vinyals, Blundell, Lillicrap, Kavukcuoglu and Wierstra 2016)."""

import jax
import jax.numpy as jnp
from pydantic import PositiveFloat

from fewshot_jax.heads.base import Logits, class_means
from fewshot_jax.heads.examples import RULED_OUT, Examples
from fewshot_jax.heads.normalizing import TINY, Normalization, NormalizingHead
from fewshot_jax.losses.distances import Embeddings, similarities, unit_length


class MatchingHead(NormalizingHead):
    """A class's probability is the attention that the query pays to its examples: a softmax over their cosines.

    This is the paper's plain form, without the LSTMs of its full context embeddings.

    Attributes:
        scale: multiplies the cosines. The larger it is, the more the nearest example decides alone.

    Example:
        >>> head = MatchingHead()
        >>> state = head.fit(jnp.eye(3), jnp.array([0, 1, 1]), 2)
        >>> [round(each, 2) for each in jnp.exp(head.logits(state, jnp.ones((1, 3))))[0].tolist()]
        [0.33, 0.67]
    """

    normalize: Normalization = "l2"
    scale: PositiveFloat = 20.0

    def logits(self, state: Examples, queries: Embeddings, train: bool = False) -> Logits:
        keys = unit_length(state.features) if self.normalize == "none" else state.features
        scores = self.scale * similarities(keys, self.normalized(queries, state.centre))
        attention = jax.nn.softmax(jnp.where(state.real[:, None], scores, RULED_OUT), axis=0)
        totals = class_means(attention, state.labels, state.ways) * state.counts[:, None]
        return jnp.log(totals.T + TINY)
