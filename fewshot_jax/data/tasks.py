"""One few-shot problem, as objectives and networks take it."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Int, Shaped


class Task(NamedTuple):
    """Examples and queries with explicit labels, so that classes may differ in size.

    Attributes:
        support: the examples, batch first: pixels from 0 to 255, or what a frozen backbone gave for them.
        support_labels: their classes, from 0 to `ways - 1`, or `PADDING` for one that only fills the array.
        queries: the images to classify, in the same form.
        query_labels: their classes.
        classes: for each of the task's classes, its number among those of the training data.

    Example:
        >>> task = Task.of(jnp.zeros((3, 2, 8, 8, 1)), jnp.zeros((3, 1, 8, 8, 1)))
        >>> task.ways, task.support_labels.tolist(), task.queries.shape
        (3, [0, 0, 1, 1, 2, 2], (3, 8, 8, 1))
    """

    support: Shaped[Array, "examples *inputs"]
    support_labels: Int[Array, "examples"]
    queries: Shaped[Array, "queries *inputs"]
    query_labels: Int[Array, "queries"]
    classes: Int[Array, "ways"]

    @classmethod
    def of(
        cls,
        support: Shaped[Array, "ways shots *inputs"],
        queries: Shaped[Array, "ways count *inputs"],
        classes: Int[Array, "ways"] | None = None,
    ) -> Self:
        """The task of an episode that has a row for each class."""
        numbers = jnp.arange(len(support))
        examples, others = (part.reshape(-1, *part.shape[2:]) for part in (support, queries))
        labels = (numbers.repeat(part.shape[1]) for part in (support, queries))
        return cls(examples, next(labels), others, next(labels), numbers if classes is None else classes)

    @property
    def ways(self) -> int:
        return len(self.classes)

    @property
    def inputs(self) -> Shaped[Array, "examples+queries *inputs"]:
        # Joined flat: with a last axis of one channel, XLA copies pixel by pixel.
        return jnp.concatenate([self.support.ravel(), self.queries.ravel()]).reshape(-1, *self.queries.shape[1:])

    @property
    def labels(self) -> Int[Array, "examples+queries"]:
        return jnp.concatenate([self.support_labels, self.query_labels])
