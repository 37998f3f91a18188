"""How a method's models are tested: on which data, by which figures, and with which pictures."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from fewshot_jax.config.schema import Config, EvalConfig
from fewshot_jax.data.image_set import ImageSet, Splits
from fewshot_jax.data.sources import at_native_size, load_splits
from fewshot_jax.encoders.base import Variables
from fewshot_jax.errors import UserError
from fewshot_jax.evaluation import intervals, pairs
from fewshot_jax.evaluation.calibration import one_shot_threshold
from fewshot_jax.evaluation.episodes import Names, Predictions, predict_episodes
from fewshot_jax.evaluation.results import EpisodeResult, PairResult, Result
from fewshot_jax.evaluation.sampling import Episodes, check_test_episodes, describe_variation, draw_test_episodes
from fewshot_jax.losses.distances import unit_length
from fewshot_jax.models import Model, build_network
from fewshot_jax.models.frozen import network_inputs

# Validation gives a few figures by name. The first is the one to watch.
Validator = Callable[[Variables], dict[str, float]]

_QUICK_CLASSES, _QUICK_IMAGES = 100, 1000
_PLOTTED_CLASSES, _PLOTTED_IMAGES = 10, 2000


class Protocol(abc.ABC):
    """`evaluator` and `validator` check their set at once, and return the function that scores weights on it."""

    def __init__(self, config: Config) -> None:
        self.config = config

    @abc.abstractmethod
    def load_splits(self, ways: int) -> Splits:
        """Held-out parts are sized for `ways` where the source allows."""

    @abc.abstractmethod
    def inputs(self, image_set: ImageSet) -> ImageSet:
        """A part of the data as the network reads it. This may take long, so it comes after all checks."""

    @abc.abstractmethod
    def evaluator(self, image_set: ImageSet, seen_classes: bool) -> Callable[[Variables], Result]: ...

    @abc.abstractmethod
    def validator(self, image_set: ImageSet) -> Validator: ...

    def threshold(self, variables: Variables, image_set: ImageSet) -> float | None:
        """The logit to store for telling a known class from none."""
        return None

    def plot(self, folder: Path, untrained: Variables, trained: Variables, image_set: ImageSet) -> None:  # noqa: B027
        """Draws its own pictures at the end of a run."""

    @property
    def validation_settings(self) -> EvalConfig:
        return EvalConfig(split="validation", episodes=self.config.train.validation_episodes)


class EpisodeProtocol(Protocol):
    """Accuracy on episodes."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.network = build_network(config)
        self._data = self.network.encoder.input_format(config.data)
        self._inputs: dict[ImageSet, ImageSet] = {}
        if config.transductive and (config.eval.fewest_shots or not self.network.head.compiled):
            raise UserError("transductive=true takes neither eval.fewest_shots nor a head that is fitted on the host.")

    def load_splits(self, ways: int) -> Splits:
        return load_splits(at_native_size(self.config.data) if self.network.encoder.is_frozen else self._data, ways)

    def inputs(self, image_set: ImageSet) -> ImageSet:
        if image_set not in self._inputs:
            self._inputs[image_set] = network_inputs(image_set, self.network.encoder, self.config.data)
        return self._inputs[image_set]

    def predictor(
        self, image_set: ImageSet, settings: EvalConfig
    ) -> Callable[[Variables], tuple[Predictions, Episodes]]:
        shape = self.config.test_episode
        check_test_episodes(image_set, shape, settings)
        drawn = functools.cache(lambda: draw_test_episodes(self.inputs(image_set), shape, settings))

        def predict(variables: Variables) -> tuple[Predictions, Episodes]:
            model, inputs = Model.of(self.config, variables), self.inputs(image_set).images
            return predict_episodes(model, inputs, drawn(), names=self._names(image_set)), drawn()

        return predict

    def evaluator(self, image_set: ImageSet, seen_classes: bool) -> Callable[[Variables], EpisodeResult]:
        settings, shape = self.config.eval, self.config.test_episode
        predict = self.predictor(image_set, settings)

        def evaluate(variables: Variables) -> EpisodeResult:
            predictions, episodes = predict(variables)
            return EpisodeResult(
                protocol="transductive" if self.network.transductive else "inductive",
                head=self.network.head_name,
                episodes=len(predictions),
                ways=shape.ways,
                shots=shape.shots,
                queries=shape.queries if image_set.fixed_episodes is None else 1,
                one_class=settings.one_class,
                variation=describe_variation(shape, settings),
                class_names=self._names(image_set) is not None,
                **intervals.accuracy(predictions, episodes, other_classes=not seen_classes)._asdict(),
            )

        return evaluate

    def validator(self, image_set: ImageSet) -> Validator:
        predict = self.predictor(image_set, self.validation_settings)

        def validate(variables: Variables) -> dict[str, float]:
            return {"accuracy": float(intervals.episode_accuracies(*predict(variables)).mean())}

        return validate

    def threshold(self, variables: Variables, image_set: ImageSet) -> float | None:
        return one_shot_threshold(Model.of(self.config, variables), self.inputs(image_set))

    def _names(self, image_set: ImageSet) -> Names | None:
        return self.network.encoder.embed_names(image_set.names) if self.network.head.reads_names else None


class PairProtocol(EpisodeProtocol):
    """Also verification and retrieval over all pairs of images."""

    def evaluator(self, image_set: ImageSet, seen_classes: bool) -> Callable[[Variables], PairResult]:
        few_shot = super().evaluator(image_set, seen_classes)
        if (count := int(image_set.counts.sum())) > pairs.LARGEST_SET:
            raise UserError(f"All pairs of {count:,} images are too many; the limit is {pairs.LARGEST_SET:,} images.")

        def evaluate(variables: Variables) -> PairResult:
            figures: dict[str, Any] = {
                key.replace("-", "_"): value for key, value in self._summary(variables, image_set).items()
            }
            return PairResult(**dataclasses.asdict(few_shot(variables)), **figures, pairs=count * (count - 1) // 2)

        return evaluate

    def validator(self, image_set: ImageSet) -> Validator:
        check_test_episodes(image_set, self.config.test_episode, self.validation_settings)
        return functools.partial(self._summary, image_set=_sample(image_set, _QUICK_CLASSES, _QUICK_IMAGES))

    def plot(self, folder: Path, untrained: Variables, trained: Variables, image_set: ImageSet) -> None:
        from fewshot_jax.plots import embeddings

        shown = _sample(image_set, _PLOTTED_CLASSES, _PLOTTED_IMAGES)
        stages = {"Before training": self._units(untrained, shown), "After training": self._units(trained, shown)}
        scores = {stage: pairs.score_pairs(units, shown.labels) for stage, units in stages.items()}
        curves = {
            f"{stage}: AUC {each.summary()['auc']:.3f}": (each.false_positive_rates, each.recalls)
            for stage, each in scores.items()
        }
        embeddings.plot_roc(folder / "roc.png", curves, f"All pairs of {len(shown.labels):,} images")
        embeddings.plot_class_distances(folder / "class_distances.png", stages, shown.labels, shown.names)
        images, units = shown.images[shown.rows], stages["After training"]
        embeddings.plot_queries(folder / "queries.png", images, units, shown.labels, shown.names)

    def _summary(self, variables: Variables, image_set: ImageSet) -> dict[str, float]:
        return pairs.score_pairs(self._units(variables, image_set), image_set.labels).summary()

    def _units(self, variables: Variables, image_set: ImageSet) -> np.ndarray:
        inputs = self.inputs(image_set)
        return unit_length(Model.of(self.config, variables).embed_rows(inputs.images, inputs.rows))


def refuse_idle_protocol(config: Config, variables: Variables) -> None:
    if config.transductive and "batch_stats" not in variables:
        raise UserError(
            "transductive=true would do nothing, since it normalises with the statistics of the test batch and this"
            " network has no batch normalisation. For queries that inform each other, pick a head such as tim."
        )


def _sample(image_set: ImageSet, most_classes: int, most_images: int) -> ImageSet:
    """The first classes' first images: enough for a curve or a picture."""
    image_set = image_set.select(range(min(len(image_set.names), most_classes)))
    return image_set.part(0, most_images // len(image_set.names))
