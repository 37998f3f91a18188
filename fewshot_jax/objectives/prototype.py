"""The loss of prototypical networks (Snell, Swersky and Zemel 2017), with a margin or against all neighbours."""

from collections.abc import Mapping

from fewshot_jax.config.parts import setting
from fewshot_jax.config.schema import Config
from fewshot_jax.data.tasks import Task
from fewshot_jax.encoders.base import Features
from fewshot_jax.errors import UserError
from fewshot_jax.heads.base import Logits
from fewshot_jax.losses.episodic import Scalar, neighbour_loss, softmax_loss
from fewshot_jax.objectives.episodic import EpisodicObjective


class PrototypeObjective(EpisodicObjective):
    kind: str = setting("loss.prototype")
    scale: float = setting("loss.scale")
    margin: float = setting("loss.margin")

    def episode_loss(self, logits: Logits, features: Features, task: Task) -> Scalar:
        if self.kind == "neighbours":
            return neighbour_loss(features, task.labels, self.scale, self.margin)
        return softmax_loss(logits, task.query_labels, self.scale * self.margin)

    def check(self, config: Config) -> None:
        super().check(config)
        needs_cosines = self.kind == "neighbours" or self.margin or config.model.all_orientations
        if needs_cosines and getattr(self.network.head, "metric", "cosine") != "cosine":
            raise UserError(
                "loss.prototype=neighbours, loss.margin and model.all_orientations need model.metric=cosine."
            )

    def idle_settings(self) -> Mapping[str, str]:
        scaled = self.kind == "neighbours" or self.margin
        return {**super().idle_settings(), **({} if scaled else {"loss.scale": "it scales only cosines"})}
