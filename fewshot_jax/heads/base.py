"""What training, `evaluate`, the classifier and export ask of a head."""

from typing import Any, ClassVar, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from fewshot_jax.config.parts import Part, supplied
from fewshot_jax.encoders.base import Block, Features
from fewshot_jax.losses.distances import similarities
from fewshot_jax.losses.episodic import Labels

State = Any  # Arrays, in tuples or dicts.
Logits = Float[Array, "queries ways"]

PADDING = -1  # The label of an example or query that only fills an array.
# Up to this many pairs of a class and an example, a matrix product is quicker than a scatter.
_LARGEST_ONE_HOT = 2**20


class Head(nn.Module, Part):
    """Learns classes from the features of examples, and scores queries against them.

    A subclass defines `fit` and `logits`. Its fields are its settings. Weights that training should
    learn are made in `setup`, as in any Flax module.

    Attributes:
        reads: `vectors` are [batch, features]. `maps` are [batch, rows, columns, channels]. `layers` are
            vectors that join all that the encoder offers, as `blocks` describes.
        transductive: whether a query's scores may depend on the other queries.
        pairwise: whether a class's logit depends on that class's examples alone, so that one threshold
            on it serves any set of classes.
        needs_training: whether its weights are useless until they are trained.
        compiled: False for a `fit` that works on the host, in NumPy. Such a head gets no padding, and
            cannot be trained through.
        reads_names: whether `fit` also takes `names`: a text tower's vector for each class, or None.

    Example:
        >>> class NearestMean(Head):
        ...     def fit(self, features, labels, ways, train=False):
        ...         return class_means(features, labels, ways)
        ...     def logits(self, means, queries, train=False):
        ...         return queries @ means.T
        >>> means = NearestMean().fit(jnp.eye(2), jnp.array([0, 1]), 2)
        >>> NearestMean().logits(means, jnp.array([[0.0, 3.0]])).tolist()
        [[0.0, 3.0]]
    """

    reads: ClassVar[Literal["vectors", "maps", "layers"]] = "vectors"
    transductive: ClassVar[bool] = False
    pairwise: ClassVar[bool] = False
    needs_training: ClassVar[bool] = False
    compiled: ClassVar[bool] = True
    reads_names: ClassVar[bool] = False

    blocks: tuple[Block, ...] = supplied(())

    @property
    def adapts_encoder(self) -> bool:
        """Whether fitting changes the encoder's weights too, as MAML's does."""
        return False

    def fit(self, features: Features, labels: Labels, ways: int, train: bool = False) -> State:
        """All that `logits` needs to know of the examples.

        Labels run from 0 to `ways - 1`, or are `PADDING`. Classes may differ in size. One may have no example:
        its logits must be finite, and the caller rules it out.
        """
        raise TypeError(f"{type(self).__name__} must define fit.")

    def logits(self, state: State, queries: Features, train: bool = False) -> Logits:
        """Each query's score for each class. Their softmax is the classes' probabilities."""
        raise TypeError(f"{type(self).__name__} must define logits.")


def class_counts(labels: Labels, ways: int) -> Int[Array, "ways"]:
    return jax.ops.segment_sum(jnp.ones(len(labels), jnp.int32), labels, ways, mode="drop")


def class_means(features: Features, labels: Labels, ways: int) -> Float[Array, "ways *features"]:
    """The mean of each class's features, without the padding, and zero for a class with no example.

    Args:
        features: [examples, ...].
        labels: each example's class, or `PADDING`.
        ways: the number of classes.

    Returns:
        [ways, ...].

    Example:
        >>> class_means(jnp.array([[1.0], [3.0], [9.0]]), jnp.array([0, 0, PADDING]), 2).tolist()
        [[2.0], [0.0]]
    """
    flat = features.reshape(len(features), -1)
    if ways * len(labels) <= _LARGEST_ONE_HOT:
        members = jax.nn.one_hot(labels, ways, dtype=flat.dtype, axis=0)
        means = similarities(members / jnp.maximum(members.sum(1, keepdims=True), 1), flat.T)
    else:
        means = jax.ops.segment_sum(flat, labels, ways, mode="drop") / class_counts(labels, ways).clip(1)[:, None]
    return means.reshape(ways, *features.shape[1:])
