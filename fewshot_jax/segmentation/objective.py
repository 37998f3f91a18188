"""CoSegNet's loss: masks, triplets and decisions together."""

from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from fewshot_jax.config.parts import setting
from fewshot_jax.config.schema import Config, TripletConfig
from fewshot_jax.data.augment import Episode
from fewshot_jax.data.tasks import Task
from fewshot_jax.encoders.base import Variables
from fewshot_jax.errors import UserError
from fewshot_jax.evaluation.protocols import Protocol
from fewshot_jax.losses.episodic import Scalar
from fewshot_jax.objectives import triplet_term
from fewshot_jax.objectives.base import Figures, Objective
from fewshot_jax.segmentation.distractors import with_distractors
from fewshot_jax.segmentation.network import BACKBONE_CUES, CoSegNet, build_cosegnet, match
from fewshot_jax.segmentation.protocol import MaskProtocol


class CosegmentObjective(Objective):
    """An episode is `ways` groups of different subjects. Each image's last channel is its mask, from 0 to 255."""

    default_head: ClassVar[None] = None
    default_input: ClassVar[Mapping[str, Any]] = {"channels": 3, "pad": False}  # Masks are stretched with their photos.
    protocol: ClassVar[type[Protocol]] = MaskProtocol

    triplet: TripletConfig = setting("triplet")

    @classmethod
    def build_network(cls, config: Config, dtype: Any) -> CoSegNet:
        return build_cosegnet(config, dtype)

    @property
    def figure_names(self) -> tuple[str, ...]:
        return ("mask_loss", "decision_loss", *triplet_term.figure_names(self.triplet))

    def check(self, config: Config) -> None:
        shape = config.training_episode
        if shape.ways < 4 or shape.groups != shape.ways or config.data.split != "shuffled":
            raise UserError("Co-segmentation splits by subject, and trains on at least 4 ways in as many groups.")

    def check_progress(self, figures: Mapping[str, float]) -> None:
        triplet_term.refuse_collapse(figures)

    def idle_settings(self) -> Mapping[str, str]:
        return {**super().idle_settings(), **triplet_term.idle_settings(self.triplet, self.triplet.weight)}

    def init(self, key: PRNGKeyArray, task: Task) -> Variables:
        variables = dict(self.network.init(key, _by_group(task)[0, ..., :-1], train=True))
        return variables | triplet_term.init_state(len(task.labels))

    def loss(self, variables: Variables, task: Task, key: PRNGKeyArray) -> tuple[Scalar, Variables, Figures]:
        network, episode, triplet_key = self.network, _by_group(task), jax.random.fold_in(key, 2)
        ways, each = episode.shape[:2]
        inputs, objects, targets = with_distractors(key, episode, BACKBONE_CUES if network.encoder.is_frozen else 0)
        images, state = network.apply(variables, inputs, train=True, method="describe", mutable=["batch_stats"])

        def meet(partners: np.ndarray) -> tuple[Array, Array]:
            return jax.vmap(match)(images, jax.tree.map(lambda part: part[partners.ravel()], images))

        order = np.arange(ways * each).reshape(ways, each)
        matches, same = jax.tree.map(
            lambda *parts: jnp.stack(parts), *(meet(np.roll(order, n, 1)) for n in range(1, each))
        )
        # Distractors come from the next group, so negatives are two groups away and hold none of each other.
        _, different = meet(np.roll(order, (2, 1), (0, 1)))
        logits = network.apply(variables, images, matches.mean(0), method="segment")
        mask_loss = _mask_loss(logits, targets) + _mask_loss(images.saliency, objects)
        decisions = network.apply(variables, jnp.stack([same[0], different]), method="decide")
        decision_loss = optax.sigmoid_binary_cross_entropy(decisions, jnp.array([[1.0], [0.0]])).mean()
        labels = jnp.arange(ways).repeat(each)
        term, memory, figures = triplet_term.triplet_term(
            self.triplet, variables, images.embedding, labels, ways, triplet_key
        )
        figures |= {"mask_loss": mask_loss, "decision_loss": decision_loss}
        return mask_loss + decision_loss + self.triplet.weight * term, dict(state) | memory, figures


def _by_group(task: Task) -> Episode:
    return jnp.concatenate([part.reshape(task.ways, -1, *part.shape[1:]) for part in (task.support, task.queries)], 1)


def _mask_loss(logits: Float[Array, "batch patches"], targets: Float[Array, "batch side side"]) -> Scalar:
    """Cross-entropy, plus one minus the soft Jaccard index so that small objects count."""
    grid = round(logits.shape[1] ** 0.5)
    targets = jax.image.resize(targets, (len(targets), grid, grid), "linear").reshape(logits.shape)
    predicted = jax.nn.sigmoid(logits)
    jaccard = (jnp.minimum(predicted, targets).sum(1) + 0.1) / (jnp.maximum(predicted, targets).sum(1) + 0.1)
    return optax.sigmoid_binary_cross_entropy(logits, targets).mean() + 1 - jaccard.mean()
