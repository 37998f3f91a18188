"""The Robust Compare Network (Yang et al. 2020), and Relation Net (Sung et al. 2018) with its three switches off."""

from fewshot_jax.config import Config
from fewshot_jax.losses.episodic import Labels, Scalar, compare_loss, softmax_loss
from fewshot_jax.methods.episodic import EpisodicMethod
from fewshot_jax.models.compare import CompareNetwork
from fewshot_jax.models.network import Features, Logits


class CompareMethod(EpisodicMethod):
    def __init__(self, config: Config) -> None:
        super().__init__(config, CompareNetwork(config.model), config.triplet.weight)

    def episode_loss(self, logits: Logits, query_labels: Labels, features: Features, labels: Labels) -> Scalar:
        config = self.config.loss
        if config.compare == "softmax":
            return softmax_loss(logits, query_labels)
        return compare_loss(logits, query_labels, config.delta if config.compare == "huber" else None)
