"""The triplet loss as `triplet.*` sets it, for every method that uses it."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from fewshot_jax import losses
from fewshot_jax.config.schema import TripletConfig
from fewshot_jax.encoders.base import Variables
from fewshot_jax.errors import TrainingError
from fewshot_jax.losses.distances import Embeddings
from fewshot_jax.losses.episodic import Labels, Scalar
from fewshot_jax.objectives.base import Figures

MEMORY = "margin"  # The collection of variables that holds the adaptive margin's memory.

_ADAPTIVE_SETTINGS = ("alpha", "beta", "k", "kl", "penalty", "reward")
_ADAPTIVE_FIGURES = ("margin", "kl", "kl_margin_share", "worst_share", "best_share", "active_share")
# The summed variance of unit embeddings is near 1 when healthy, and about 0.1 before any training.
_COLLAPSED_SPREAD = 1e-5


def figure_names(config: TripletConfig) -> tuple[str, ...]:
    return ("triplet_loss", "spread", *(_ADAPTIVE_FIGURES if config.margin is None else ()))


def idle_settings(config: TripletConfig, weight: float) -> dict[str, str]:
    if not weight:
        return {"triplet": "triplet.weight is 0"}
    if config.margin is not None:
        return {f"triplet.{name}": "triplet.margin fixes the margin" for name in _ADAPTIVE_SETTINGS}
    idle = {}
    if not config.reward:
        idle["triplet.k"] = "it bounds the reward, and triplet.reward is false"
    if not (config.reward or config.penalty):
        idle["triplet.beta"] = "it weighs the penalty and the reward, and both are off"
    return idle


def init_state(batch_size: int) -> Variables:
    return {MEMORY: losses.init_margin_memory(batch_size)._asdict()}


def triplet_term(
    config: TripletConfig, variables: Variables, embeddings: Embeddings, labels: Labels, ways: int, key: PRNGKeyArray
) -> tuple[Scalar, Variables, Figures]:
    """For a batch with equally many images of each of `ways` classes."""
    embeddings = embeddings.reshape(len(labels), -1).astype(jnp.float32)
    triplets = losses.mine_triplets(embeddings, labels, config.mining, key, len(labels) // ways)
    memory, figures = losses.MarginMemory(**variables[MEMORY]), dict[str, Scalar]()
    if config.margin is None:
        settings = config.model_dump(include=set(_ADAPTIVE_SETTINGS))
        loss, memory, figures = losses.adaptive_triplet_loss(triplets, embeddings, labels, memory, **settings)
    else:
        loss = losses.triplet_loss(triplets, config.margin)
    spread = losses.unit_length(jax.lax.stop_gradient(embeddings)).var(0).sum()
    return loss, {MEMORY: memory._asdict()}, {"triplet_loss": loss, "spread": spread, **figures}


def refuse_collapse(figures: Mapping[str, float]) -> None:
    if figures.get("spread", 1) < _COLLAPSED_SPREAD:
        raise TrainingError(
            "The embedding has collapsed: all images map to one point. Try a lower train.learning_rate,"
            " a smaller margin or easier triplets, and check that the images differ."
        )
