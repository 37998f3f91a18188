"""An embedding trained by the triplet loss alone."""

from collections.abc import Mapping
from typing import ClassVar

import jax.numpy as jnp

from fewshot_jax.config.schema import Config
from fewshot_jax.data.tasks import Task
from fewshot_jax.encoders.base import Features
from fewshot_jax.errors import UserError
from fewshot_jax.evaluation.protocols import PairProtocol, Protocol
from fewshot_jax.heads.base import Logits
from fewshot_jax.losses.episodic import Scalar
from fewshot_jax.objectives.episodic import EpisodicObjective


class TripletObjective(EpisodicObjective):
    """A batch is an episode whose shots and queries count alike."""

    default_head: ClassVar[str] = "cosine"
    protocol: ClassVar[type[Protocol]] = PairProtocol

    @property
    def triplet_weight(self) -> float:
        return 1

    def episode_loss(self, logits: Logits, features: Features, task: Task) -> Scalar:
        return jnp.zeros(())

    def check(self, config: Config) -> None:
        super().check(config)
        if self.network.head.needs_training:
            raise UserError(f"The triplet loss would leave the head {self.network.head_name} untrained.")

    def idle_settings(self) -> Mapping[str, str]:
        return {**super().idle_settings(), "triplet.weight": "the triplet loss is this method's only one"}
