"""All that the trainer knows of a method."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self, dataclass_transform

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from fewshot_jax.config import parts, registry
from fewshot_jax.config.parts import Part, setting, supplied
from fewshot_jax.config.schema import AugmentConfig, Config
from fewshot_jax.data.tasks import Task
from fewshot_jax.encoders.base import Variables
from fewshot_jax.evaluation.protocols import EpisodeProtocol, Protocol
from fewshot_jax.losses.episodic import Scalar
from fewshot_jax.models.building import build_network
from fewshot_jax.models.independence import refuse_dependence

Figures = dict[str, Scalar]


@dataclass_transform(kw_only_default=True, frozen_default=True)
class _Fields:
    """Makes each subclass a dataclass, as Flax does for modules."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)


class Objective(_Fields, Part, abc.ABC):
    """What training minimises. Its fields are its settings.

    Variables hold `params`, which the optimiser changes, and any state that the loss updates. The state
    must be floating-point: the trainer averages it over the episodes of a step.

    Attributes:
        default_head: the head that it trains unless `head` names another.
        default_input: any `data.*` settings that it needs, if none are given.
        protocol: how its models are validated and tested.
        network: what it trains.
        classes: the number of classes in the training data.
        augment: the random changes that the trainer makes to each task's images.

    Example:
        >>> build_objective(Config(method="triplet")).figure_names[:2]
        ('accuracy', 'triplet_loss')
    """

    default_head: ClassVar[str | None] = "prototype"
    default_input: ClassVar[Mapping[str, Any]] = {}
    protocol: ClassVar[type[Protocol]] = EpisodeProtocol

    network: Any = supplied()
    classes: int = supplied(0)
    augment: AugmentConfig = setting("augment")

    @classmethod
    def from_config(cls, config: Config, classes: int = 0) -> Self:
        network = cls.build_network(config, jnp.dtype(config.train.precision))
        return parts.build(cls, config.method, config, network=network, classes=classes)

    @classmethod
    def build_network(cls, config: Config, dtype: Any) -> Any:
        return build_network(config, dtype)

    @abc.abstractmethod
    def init(self, key: PRNGKeyArray, task: Task) -> Variables: ...

    @abc.abstractmethod
    def loss(self, variables: Variables, task: Task, key: PRNGKeyArray) -> tuple[Scalar, Variables, Figures]:
        """One task's loss, the next state (all variables but `params`), and the figures of `figure_names`."""

    @property
    def figure_names(self) -> tuple[str, ...]:
        """What `loss` reports for the logs."""
        return ()

    def check(self, config: Config) -> None:
        """Raises a `UserError` if it cannot train under these settings. No data has been read yet."""
        refuse_dependence(config)

    def check_progress(self, figures: Mapping[str, float]) -> None:
        """Raises a `TrainingError` if recent figures show that training has failed."""

    def idle_settings(self) -> Mapping[str, str]:
        if self.network.encoder.is_frozen:
            return {"augment": "a frozen encoder's features are computed once, from the image as it is"}
        return {}


def build_objective(config: Config, classes: int = 0) -> Objective:
    return registry.objective_class(config.method).from_config(config, classes)
