"""Classifying among all the training classes at once, with a cosine classifier (Chen et al. 2019)."""

from typing import ClassVar

import flax.linen as nn
import jax
from jaxtyping import PRNGKeyArray

from fewshot_jax.config.parts import setting
from fewshot_jax.config.schema import Config
from fewshot_jax.data.tasks import Task
from fewshot_jax.encoders.base import Variables
from fewshot_jax.errors import UserError
from fewshot_jax.losses.distances import similarities, unit_length
from fewshot_jax.losses.episodic import Scalar, softmax_loss
from fewshot_jax.objectives.base import Figures, Objective

_CLASS_VECTORS = "training_classes"


class PretrainObjective(Objective):
    """A batch is an episode whose shots and queries count alike. The classifier serves only training."""

    default_head: ClassVar[str] = "cosine"

    scale: float = setting("loss.scale")
    margin: float = setting("loss.margin")

    @property
    def figure_names(self) -> tuple[str, ...]:
        return ("accuracy",)

    def check(self, config: Config) -> None:
        if self.network.head.needs_training:
            raise UserError(f"Pretraining would leave the head {self.network.head_name} untrained.")
        super().check(config)

    def init(self, key: PRNGKeyArray, task: Task) -> Variables:
        features, variables = self.network.init_with_output(key, task.inputs, train=True, method="embed")
        vectors = nn.initializers.normal(0.1)(jax.random.fold_in(key, 1), (self.classes, features[0].size))
        return {**variables, "params": {**variables.get("params", {}), _CLASS_VECTORS: vectors}}

    def loss(self, variables: Variables, task: Task, key: PRNGKeyArray) -> tuple[Scalar, Variables, Figures]:
        changing = [name for name in variables if name != "params"]
        features, state = self.network.apply(
            variables, task.inputs, train=True, method="embed", mutable=changing, rngs=key
        )
        units, classes = unit_length(features.reshape(len(features), -1)), task.classes[task.labels]
        logits = self.scale * similarities(units, unit_length(variables["params"][_CLASS_VECTORS]))
        loss = softmax_loss(logits, classes, self.scale * self.margin)
        return loss, dict(state), {"accuracy": (logits.argmax(1) == classes).mean()}
