"""Prototypical networks (Snell, Swersky and Zemel 2017)."""

from fewshot_jax.config import Config
from fewshot_jax.errors import UserError
from fewshot_jax.losses.episodic import Labels, Scalar, neighbour_loss, softmax_loss
from fewshot_jax.methods.episodic import EpisodicMethod
from fewshot_jax.models.network import Features, Logits
from fewshot_jax.models.prototype import PrototypeNetwork


class PrototypeMethod(EpisodicMethod):
    def __init__(self, config: Config) -> None:
        needs_cosines = config.loss.prototype == "neighbours" or config.loss.margin or config.model.all_orientations
        if needs_cosines and config.model.metric != "cosine":
            raise UserError(
                "loss.prototype=neighbours, loss.margin and model.all_orientations need model.metric=cosine."
            )
        super().__init__(config, PrototypeNetwork(config.model, scale=config.loss.scale), config.triplet.weight)

    def episode_loss(self, logits: Logits, query_labels: Labels, features: Features, labels: Labels) -> Scalar:
        config = self.config.loss
        if config.prototype == "neighbours":
            return neighbour_loss(features, labels, config.scale, config.margin)
        return softmax_loss(logits, query_labels, config.scale * config.margin)
