"""Looking into trained few-shot models: shifts, heat maps and single episodes."""

import functools
from collections.abc import Mapping
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fewshot_jax.config.loading import Settings
from fewshot_jax.config.schema import DataConfig
from fewshot_jax.data.images import pixel_format, read_pixels
from fewshot_jax.errors import UserError
from fewshot_jax.evaluation import shifts
from fewshot_jax.evaluation.episodes import Predictions, accuracy, draw_test_episodes, predict_episodes
from fewshot_jax.inference.testing import set_up_trial
from fewshot_jax.methods.base import Result
from fewshot_jax.methods.episodic import EpisodicMethod
from fewshot_jax.methods.scoring import unseen_part
from fewshot_jax.models.compare import CompareNetwork
from fewshot_jax.models.network import Images
from fewshot_jax.plots import episodes as episode_plots

FARTHEST_SHIFT = 4
_SHOWN_QUERIES, _SHOWN_HEAT_MAPS, _MOST_SHOWN_WAYS = 12, 8, 50


class Study:
    """A model on its test episodes. `overrides` are those of `evaluate`."""

    def __init__(self, model: str | Path, overrides: Settings | None = None) -> None:
        stored, method, splits = set_up_trial(model, overrides or {})
        self.config = config = method.config
        if not isinstance(method, EpisodicMethod) or config.model.has_frozen_backbone:
            raise UserError(f"{model} is not a few-shot classifier that was trained on pixels.")
        image_set = unseen_part(splits, config.eval.split, stored.trained_on)
        self.network, self.variables, self.images = method.network, stored.variables, image_set.images
        self.episodes = draw_test_episodes(image_set, config.test_episode, config.eval)

    def predict(self, direction: str = "left", pixels: int = 0) -> Predictions:
        move = functools.partial(shifts.shift, direction=direction, pixels=pixels) if pixels else None
        return predict_episodes(
            self.network, self.variables, self.images, self.episodes, self.config.transductive, move
        )

    def shift_curve(self) -> dict[str, list[float]]:
        """Accuracy, and the share of predictions that stay as they were, for each distance."""
        still, distances = self.predict(), range(1, FARTHEST_SHIFT + 1)
        moved = [still, *(np.stack([self.predict(way, pixels) for way in shifts.DIRECTIONS]) for pixels in distances)]
        return {
            "pixels": [0, *distances],
            "accuracy": [float((each == self.episodes.labels).mean()) for each in moved],
            "consistency": [float((each == still).mean()) for each in moved],
        }

    def view_of(self, images: np.ndarray, origin: DataConfig) -> np.ndarray:
        """Another model's images as this one reads them."""
        if pixel_format(origin) == pixel_format(self.config.data):
            return images
        return np.stack([read_pixels(image, self.config.data) for image in images])

    def heat_maps(self, images: Images | np.ndarray) -> Float[Array, "batch rows columns"]:
        """The strength of the encoder's response at each position."""
        maps = jax.jit(functools.partial(self.network.apply, method="encode"))(self.variables, images)
        return jnp.linalg.norm(maps, axis=-1)

    def plot_episode(self, path: Path) -> None:
        """The first episode that has a mistake, with its mistakes among the queries shown."""
        wrong = self.predict() != self.episodes.labels
        index = int(wrong.any(1).argmax())
        support, queries, labels = (part[index] for part in self.episodes)
        apply = jax.jit(functools.partial(self.network.apply, transductive=self.config.transductive))
        logits, _ = apply(self.variables, self.images[support], self.images[queries])
        sigmoid = isinstance(self.network, CompareNetwork) and self.config.loss.compare != "softmax"
        scores = np.asarray(jax.nn.sigmoid(logits) if sigmoid else jax.nn.softmax(logits))
        turns = np.arange(len(labels)) - np.searchsorted(labels, labels)  # Each class's first query, then its second.
        shown = np.sort(np.lexsort((turns, ~wrong[index]))[:_SHOWN_QUERIES])
        episode_plots.plot_episode(
            path, self.images[support[:, 0]], self.images[queries[shown]], labels[shown], scores[shown]
        )


def shifted_accuracy(model: str | Path, direction: str) -> Result:
    study = Study(model)
    return accuracy(study.predict(direction, 1), study.episodes)


def draw_pictures(models: Mapping[str, str | Path], folder: Path, overrides: Settings | None = None) -> list[Path]:
    """The first model's episode; and for all, by their given names, heat maps and the effect of shifts."""
    studies = {name: Study(model, overrides) for name, model in models.items()}
    first = next(iter(studies.values()))
    if first.config.episode.ways > _MOST_SHOWN_WAYS:
        raise UserError(f"A picture holds at most {_MOST_SHOWN_WAYS} ways: lower episode.ways.")
    episode, heat, moved = paths = [folder / f"{name}.png" for name in ("episode", "heat_maps", "shifts")]
    first.plot_episode(episode)
    images = first.images[first.episodes.support[:, :, 0].ravel()[:_SHOWN_HEAT_MAPS]]
    seen = {name: each.view_of(images, first.config.data) for name, each in studies.items()}
    maps = {name: np.asarray(each.heat_maps(seen[name])) for name, each in studies.items()}
    episode_plots.plot_heat_maps(heat, seen, maps)
    episode_plots.plot_shifts(moved, {name: each.shift_curve() for name, each in studies.items()})
    return paths
