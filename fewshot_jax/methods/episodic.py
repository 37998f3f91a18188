"""What the methods share that classify queries against the classes of an episode."""

import abc
import functools
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from fewshot_jax.config.schema import AugmentConfig, Config, EvalConfig
from fewshot_jax.data.augment import Episode, augment
from fewshot_jax.data.image_set import ImageSet, Splits
from fewshot_jax.data.sources import at_native_size, load_splits
from fewshot_jax.errors import UserError
from fewshot_jax.evaluation.calibration import one_shot_threshold
from fewshot_jax.evaluation.episodes import (
    Episodes,
    accuracy,
    check_test_episodes,
    draw_test_episodes,
    predict_episodes,
)
from fewshot_jax.evaluation.frozen import class_token_set
from fewshot_jax.losses.episodic import Labels, Scalar
from fewshot_jax.methods import triplet_term
from fewshot_jax.methods.base import Figures, Method, Result
from fewshot_jax.models.network import Features, FewShotNetwork, Logits, Variables


class EpisodicMethod(Method):
    """Subclasses give the network and its loss. `triplet.weight` adds the triplet loss on the features."""

    def __init__(self, config: Config, network: FewShotNetwork, triplet_weight: float) -> None:
        super().__init__(config)
        changes_pixels = config.augment != AugmentConfig() or config.model.all_orientations or config.model.strokes
        if config.model.has_frozen_backbone and changes_pixels:
            raise UserError(
                "A frozen backbone's features are computed once, so augment.*, model.all_orientations and"
                " model.strokes must be off. The preset dinov2_compare is a starting point."
            )
        # Scores are always computed in float32, whatever precision training uses.
        self.network, self._training_network = network, network.clone(dtype=self.dtype)
        self.triplet_weight = triplet_weight
        self.figure_names = ("accuracy", *(triplet_term.figure_names(config.triplet) if triplet_weight else ()))

    @abc.abstractmethod
    def episode_loss(self, logits: Logits, query_labels: Labels, features: Features, labels: Labels) -> Scalar:
        """`features` and `labels` cover the whole episode, support images included."""

    def load_splits(self, ways: int) -> Splits:
        data = self.config.data
        return load_splits(at_native_size(data) if self.config.model.has_frozen_backbone else data, ways)

    def prepare(self, image_set: ImageSet) -> ImageSet:
        return class_token_set(image_set, self.config) if self.config.model.has_frozen_backbone else image_set

    def init(self, key: PRNGKeyArray, episode: Episode) -> Variables:
        variables = dict(self.network.init(key, episode[:2, :1], episode[0, :1], train=True))
        if self.triplet_weight:
            variables |= triplet_term.init_state(episode.shape[0] * episode.shape[1])
        return variables

    def loss(self, variables: Variables, episode: Episode, key: PRNGKeyArray) -> tuple[Scalar, Variables, Figures]:
        config, shape = self.config, self.config.training_episode
        augment_key, triplet_key = jax.random.split(key)
        images = augment(augment_key, episode, config.augment, shape.groups)
        support, queries = images[:, : shape.shots], images[:, shape.shots :].reshape(-1, *images.shape[2:])
        (logits, features), state = self._training_network.apply(
            variables, support, queries, train=True, transductive=config.transductive, mutable=["batch_stats"]
        )
        support_labels, query_labels = (jnp.arange(shape.ways).repeat(each) for each in (shape.shots, shape.queries))
        labels = jnp.concatenate([support_labels, query_labels])

        loss = self.episode_loss(logits, query_labels, features, labels)
        state, figures = dict(state), {"accuracy": (logits.argmax(1) == query_labels).mean()}
        if self.triplet_weight:
            term, memory, term_figures = triplet_term.triplet_term(
                config.triplet, variables, features, labels, shape.ways, triplet_key
            )
            return loss + self.triplet_weight * term, state | memory, figures | term_figures
        return loss, state, figures

    def evaluator(self, image_set: ImageSet, config: EvalConfig, quick: bool = False) -> Callable[[Variables], Result]:
        shape, transductive = self.config.test_episode, self.config.transductive
        check_test_episodes(image_set, shape, config)
        protocol = "transductive" if transductive else "inductive"

        @functools.cache
        def prepared() -> tuple[ImageSet, Episodes]:
            inputs = self.prepare(image_set)
            return inputs, draw_test_episodes(inputs, shape, config)

        def evaluate(variables: Variables) -> Result:
            inputs, episodes = prepared()
            predictions = predict_episodes(self.network, variables, inputs.images, episodes, transductive)
            return {"protocol": protocol, **accuracy(predictions, episodes), "one_class": config.one_class}

        return evaluate

    def threshold(self, variables: Variables, image_set: ImageSet) -> float | None:
        return one_shot_threshold(self.network, variables, self.prepare(image_set), self.config.training_episode.shots)

    def check_progress(self, figures: Mapping[str, float]) -> None:
        triplet_term.refuse_collapse(figures)
