"""The loss of the Robust Compare Network (Yang et al. 2020), and that of Relation Net (Sung et al. 2018)."""

from collections.abc import Mapping
from typing import ClassVar

from fewshot_jax.config.parts import setting
from fewshot_jax.data.tasks import Task
from fewshot_jax.encoders.base import Features
from fewshot_jax.heads.base import Logits
from fewshot_jax.losses.episodic import Scalar, compare_loss, softmax_loss
from fewshot_jax.objectives.episodic import EpisodicObjective


class CompareObjective(EpisodicObjective):
    default_head: ClassVar[str] = "compare"

    kind: str = setting("loss.compare")
    delta: float = setting("loss.delta")

    def episode_loss(self, logits: Logits, features: Features, task: Task) -> Scalar:
        if self.kind == "softmax":
            return softmax_loss(logits, task.query_labels)
        return compare_loss(logits, task.query_labels, self.delta if self.kind == "huber" else None)

    def idle_settings(self) -> Mapping[str, str]:
        idle = {} if self.kind == "huber" else {"loss.delta": f"it is the Huber loss's, and loss.compare={self.kind}"}
        return {**super().idle_settings(), **idle}
