"""What the trainer asks of a method."""

import abc
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from fewshot_jax.config.schema import Config, EvalConfig
from fewshot_jax.data.augment import Episode
from fewshot_jax.data.image_set import ImageSet, Splits
from fewshot_jax.encoders.transformer import PATCH
from fewshot_jax.errors import UserError
from fewshot_jax.losses.episodic import Scalar
from fewshot_jax.models.encoders import encoder_class
from fewshot_jax.models.network import Variables

Figures = dict[str, Scalar]
Result = dict[str, Any]


class Method(abc.ABC):
    """Variables hold `params`, which the optimiser changes, and any state that the loss updates.

    The state must be floating-point: the trainer averages it over the episodes of a step.
    """

    figure_names: tuple[str, ...] = ()  # What `loss` reports for the logs.

    def __init__(self, config: Config) -> None:
        encoder_class(config.model)  # Refuses an unknown name before any data is read.
        if config.model.has_frozen_backbone and config.data.size % PATCH:
            raise UserError(f"DINOv2 needs a size that is a multiple of {PATCH}, not {config.data.size}.")
        self.config = config
        self.dtype = jnp.dtype(config.train.precision)

    @abc.abstractmethod
    def load_splits(self, ways: int) -> Splits:
        """Held-out parts are sized for `ways` where the source allows."""

    def prepare(self, image_set: ImageSet) -> ImageSet:
        """A part of the data as the network reads it. This may take long, so it comes after all checks."""
        return image_set

    @abc.abstractmethod
    def init(self, key: PRNGKeyArray, episode: Episode) -> Variables: ...

    @abc.abstractmethod
    def loss(self, variables: Variables, episode: Episode, key: PRNGKeyArray) -> tuple[Scalar, Variables, Figures]:
        """One episode's loss, the next state (all variables but `params`), and the named figures."""

    @abc.abstractmethod
    def evaluator(self, image_set: ImageSet, config: EvalConfig, quick: bool = False) -> Callable[[Variables], Result]:
        """Checks the set now, before any training, and returns the function that scores a model on it.

        `quick` is for validation during training, and may use a part of the set.
        """

    def threshold(self, variables: Variables, image_set: ImageSet) -> float | None:
        """The score to store for telling a known class from none."""
        return None

    def check_progress(self, figures: Mapping[str, float]) -> None:  # noqa: B027
        """Raises `TrainingError` if recent figures show that training has failed."""

    def plot(self, folder: Path, untrained: Variables, trained: Variables, image_set: ImageSet) -> None:  # noqa: B027
        """Draws the method's own pictures at the end of a run."""
