"""The nearest class mean (Snell, Swersky and Zemel 2017)."""

from collections.abc import Mapping
from typing import ClassVar

import flax.linen as nn

from fewshot_jax.config.parts import setting, supplied
from fewshot_jax.encoders.base import Features
from fewshot_jax.heads.base import Head, Logits, class_means
from fewshot_jax.losses.distances import similarities, squared_distances, unit_length
from fewshot_jax.losses.episodic import Labels


class PrototypeHead(Head):
    """Logits are negative squared distances, or cosines times `scale`."""

    pairwise: ClassVar[bool] = True

    metric: str = setting("model.metric")
    scale: float = setting("loss.scale")

    def fit(self, features: Features, labels: Labels, ways: int, train: bool = False) -> Features:
        return class_means(unit_length(features) if self.metric == "cosine" else features, labels, ways)

    def logits(self, prototypes: Features, queries: Features, train: bool = False) -> Logits:
        if self.metric == "cosine":
            return self.scale * similarities(unit_length(queries), unit_length(prototypes))
        return -squared_distances(queries, prototypes)

    @nn.nowrap
    def idle_settings(self) -> Mapping[str, str]:
        return {} if self.metric == "cosine" else {"loss.scale": "it scales cosines, and model.metric is euclidean"}


class CosineHead(PrototypeHead):
    """For losses that work at unit length, where classes must be compared too."""

    metric: str = supplied("cosine")
