"""Looking into trained few-shot models: shifts, heat maps and single episodes."""

import functools
from collections.abc import Mapping
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fewshot_jax.config.keys import Settings
from fewshot_jax.config.schema import DataConfig
from fewshot_jax.data.images import pixel_format, read_pixels
from fewshot_jax.encoders.base import Images
from fewshot_jax.errors import UserError
from fewshot_jax.evaluation import shifts
from fewshot_jax.evaluation.episodes import Predictions, predict_episodes, task_logits
from fewshot_jax.evaluation.intervals import accuracy
from fewshot_jax.evaluation.sampling import draw_test_episodes
from fewshot_jax.evaluation.scoring import unseen_part
from fewshot_jax.inference.testing import set_up_evaluation
from fewshot_jax.models import Model
from fewshot_jax.plots import episodes as episode_plots
from fewshot_jax.storage.outputs import check_outputs

FARTHEST_SHIFT = 4
_SHOWN_QUERIES, _SHOWN_HEAT_MAPS, _MOST_SHOWN_WAYS = 12, 8, 50


class Study:
    """A model that was trained on pixels, on its test episodes.

    Args:
        model: a run's folder, or the name of a ready model.
        overrides: the test's settings, as for `evaluate`.

    Example:
        >>> few = {"data.source": "glyphs", "data.test_classes": 5, "episode.ways": 5, "eval.episodes": 10}
        >>> Study("omniglot", few).predict("left", pixels=1).shape
        (10, 25)
    """

    def __init__(self, model: str | Path, overrides: Settings | None = None) -> None:
        stored, protocol, splits = set_up_evaluation(model, overrides or {})
        self.config = config = protocol.config
        self.model = Model.of(config, stored.variables)
        if self.model.network.encoder.is_frozen:
            raise UserError(f"{model} is not a few-shot classifier that was trained on pixels.")
        if config.eval.fewest_ways or config.eval.fewest_shots:
            raise UserError("Pictures are of episodes of one size: leave out eval.fewest_ways and eval.fewest_shots.")
        image_set = unseen_part(splits, config.eval.split, stored.trained_on)
        self.images, self.episodes = image_set.images, draw_test_episodes(image_set, config.test_episode, config.eval)

    def predict(self, direction: str = "left", pixels: int = 0) -> Predictions:
        """Each query's class, after it was moved so many pixels left, right, up or down."""
        move = functools.partial(shifts.shift, direction=direction, pixels=pixels) if pixels else None
        return predict_episodes(self.model, self.images, self.episodes, move)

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
        maps = jax.jit(functools.partial(self.model.network.apply, method="encode"))(self.model.variables, images)
        return jnp.linalg.norm(maps[:, None, None] if maps.ndim == 2 else maps, axis=-1)

    def plot_episode(self, path: Path, overwrite: bool = False) -> None:
        """The first episode that has a mistake, with its mistakes among the queries shown."""
        config, wrong = self.config, self.predict() != self.episodes.labels
        index = int(wrong.any(1).argmax())
        support, _, queries, labels, _ = episode = self.episodes.select(index)
        images = self.images[np.concatenate([support, queries])]
        table = images if self.model.network.test_statistics else np.asarray(self.model.embed(images))
        places = np.split(np.arange(len(images)), [len(support)])
        logits = task_logits(self.model, (table, table), episode._replace(support=places[0], queries=places[1]))
        # As the loss of training read them.
        sigmoid = config.method == self.model.network.head_name == "compare" and config.loss.compare != "softmax"
        scores = np.asarray(jax.nn.sigmoid(logits) if sigmoid else jax.nn.softmax(logits))
        turns = np.arange(len(labels)) - np.searchsorted(labels, labels)  # Each class's first query, then its second.
        shown = np.sort(np.lexsort((turns, ~wrong[index]))[:_SHOWN_QUERIES])
        examples = self.images[support[:: config.episode.shots]]
        episode_plots.plot_episode(path, examples, self.images[queries[shown]], labels[shown], scores[shown], overwrite)


def shifted_accuracy(model: str | Path, direction: str) -> dict[str, float]:
    study = Study(model)
    return accuracy(study.predict(direction, 1), study.episodes)._asdict()


def draw_pictures(
    models: Mapping[str, str | Path], folder: Path, overrides: Settings | None = None, overwrite: bool = False
) -> list[Path]:
    """Draws the first model's episode; and for all of them, heat maps and the effect of shifts.

    Args:
        models: each model that was trained on pixels, under the name to show for it.
        folder: where the pictures go.
        overrides: the test's settings, as for `evaluate`.
        overwrite: whether files other than earlier such pictures may be replaced.

    Returns:
        The three files.

    Example:
        >>> few = {"data.source": "glyphs", "data.test_classes": 2, "episode.ways": 2, "eval.episodes": 2}
        >>> [path.name for path in draw_pictures({"ours": "omniglot"}, Path("pictures"), few)]
        ['episode.png', 'heat_maps.png', 'shifts.png']
    """
    episode, heat, moved = paths = [Path(folder, f"{name}.png") for name in ("episode", "heat_maps", "shifts")]
    check_outputs([(path, "plot") for path in paths], overwrite)
    studies = {name: Study(model, overrides) for name, model in models.items()}
    first = next(iter(studies.values()))
    if first.config.episode.ways > _MOST_SHOWN_WAYS:
        raise UserError(f"A picture holds at most {_MOST_SHOWN_WAYS} ways: lower episode.ways.")
    first.plot_episode(episode, overwrite)
    images = first.images[first.episodes.support[:, :: first.config.episode.shots].ravel()[:_SHOWN_HEAT_MAPS]]
    seen = {name: each.view_of(images, first.config.data) for name, each in studies.items()}
    maps = {name: np.asarray(each.heat_maps(seen[name])) for name, each in studies.items()}
    episode_plots.plot_heat_maps(heat, seen, maps, overwrite)
    episode_plots.plot_shifts(moved, {name: each.shift_curve() for name, each in studies.items()}, overwrite)
    return paths
