"""An embedding trained by the triplet loss alone, and judged on all pairs of test images."""

from collections.abc import Callable
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from fewshot_jax.config.schema import Config, EvalConfig
from fewshot_jax.data.image_set import ImageSet
from fewshot_jax.errors import UserError
from fewshot_jax.evaluation import pairs
from fewshot_jax.evaluation.features import embed_rows
from fewshot_jax.losses.distances import unit_length
from fewshot_jax.losses.episodic import Labels, Scalar
from fewshot_jax.methods.base import Result
from fewshot_jax.methods.episodic import EpisodicMethod
from fewshot_jax.models.network import Features, Logits, Variables
from fewshot_jax.models.prototype import PrototypeNetwork

_QUICK_CLASSES, _QUICK_IMAGES = 100, 1000
_PLOTTED_CLASSES, _PLOTTED_IMAGES = 10, 2000


class TripletMethod(EpisodicMethod):
    """A batch is an episode whose shots and queries count alike."""

    def __init__(self, config: Config) -> None:
        if config.transductive:
            raise UserError("The triplet method has no transductive protocol.")
        # The loss works on the unit sphere, so that is where classes are compared.
        model = config.model.model_copy(update={"metric": "cosine"})
        super().__init__(config, PrototypeNetwork(model, scale=config.loss.scale), triplet_weight=1)

    def episode_loss(self, logits: Logits, query_labels: Labels, features: Features, labels: Labels) -> Scalar:
        return jnp.zeros(())

    def evaluator(self, image_set: ImageSet, config: EvalConfig, quick: bool = False) -> Callable[[Variables], Result]:
        few_shot = super().evaluator(image_set, config)
        image_set = _sample(image_set, _QUICK_CLASSES, _QUICK_IMAGES) if quick else image_set
        if (count := int(image_set.counts.sum())) > pairs.LARGEST_SET:
            raise UserError(f"All pairs of {count:,} images are too many; the limit is {pairs.LARGEST_SET:,} images.")

        def evaluate(variables: Variables) -> Result:
            scores = pairs.score_pairs(self._units(variables, image_set), image_set.labels)
            return ({} if quick else few_shot(variables)) | scores.summary() | {"pairs": count * (count - 1) // 2}

        return evaluate

    def plot(self, folder: Path, untrained: Variables, trained: Variables, image_set: ImageSet) -> None:
        from fewshot_jax.plots import embeddings as embedding_plots

        shown = _sample(image_set, _PLOTTED_CLASSES, _PLOTTED_IMAGES)
        stages = {"Before training": self._units(untrained, shown), "After training": self._units(trained, shown)}
        curves = {stage: pairs.score_pairs(units, shown.labels) for stage, units in stages.items()}
        embedding_plots.plot_roc(folder / "roc.png", curves, f"All pairs of {len(shown.labels):,} images")
        embedding_plots.plot_class_distances(folder / "class_distances.png", stages, shown.labels, shown.names)
        images, units = shown.images[shown.rows], stages["After training"]
        embedding_plots.plot_queries(folder / "queries.png", images, units, shown.labels, shown.names)

    def _units(self, variables: Variables, image_set: ImageSet) -> np.ndarray:
        inputs = self.prepare(image_set)
        return unit_length(embed_rows(self.network, variables, inputs.images, inputs.rows))


def _sample(image_set: ImageSet, most_classes: int, most_images: int) -> ImageSet:
    """The first classes' first images: enough for a curve or a picture."""
    image_set = image_set.select(range(min(len(image_set.names), most_classes)))
    return image_set.part(0, most_images // len(image_set.names))
