"""Test episodes: equal, unbalanced or of varying size, and the same for every model."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from fewshot_jax.config.schema import EpisodeConfig, EvalConfig
from fewshot_jax.data.episodes import ClassTable, class_table, draw_episode
from fewshot_jax.data.image_set import ImageSet
from fewshot_jax.errors import UserError
from fewshot_jax.heads.base import PADDING

_MOST_DRAWS = 50_000_000

Counts = Int[np.ndarray, "episodes ways"]


class Episodes(NamedTuple):
    """Rows of the image array, with each one's class within its episode. A smaller episode ends in `PADDING`."""

    support: Int[np.ndarray, "episodes examples"]
    support_labels: Int[np.ndarray, "episodes examples"]
    queries: Int[np.ndarray, "episodes queries"]
    labels: Int[np.ndarray, "episodes queries"]
    classes: Int[np.ndarray, "episodes ways"]  # Their numbers in the set.

    def select(self, chosen: np.ndarray | slice | int) -> "Episodes":
        return Episodes(*(part[chosen] for part in self))


def check_test_episodes(image_set: ImageSet, episode: EpisodeConfig, config: EvalConfig) -> None:
    for key, fewest, most in (
        ("ways", config.fewest_ways, episode.ways),
        ("shots", config.fewest_shots, episode.shots),
    ):
        if fewest and fewest > most:
            raise UserError(f"eval.fewest_{key}={fewest} is more than episode.{key}={most}, which is the most.")
    if (fixed := image_set.fixed_episodes) is not None:
        if (episode.ways, episode.shots) != (fixed.shape[1], 1) or describe_variation(episode, config):
            raise UserError(f"This test set is fixed {fixed.shape[1]}-way 1-shot runs: set episode.ways and shots so.")
        return
    shape = _drawn_shape(image_set, episode, config)
    class_table(image_set, shape, config.split)
    if config.episodes * shape.ways * shape.images_per_class > _MOST_DRAWS:
        raise UserError(f"The test episodes may hold at most {_MOST_DRAWS:,} images in all: lower eval.episodes.")


def draw_test_episodes(image_set: ImageSet, episode: EpisodeConfig, config: EvalConfig) -> Episodes:
    """They depend on `eval.seed`, and not on the run's seed."""
    check_test_episodes(image_set, episode, config)
    if (rows := image_set.fixed_episodes) is None:
        shape = _drawn_shape(image_set, episode, config)
        table = class_table(image_set, shape, config.split)
        rows = np.asarray(_draw(np.uint32(config.seed), table, shape, config.episodes))
    support, queries = np.split(rows, [episode.shots], axis=2)

    rng, count = np.random.default_rng(config.seed), len(rows)
    ways = rng.integers(config.fewest_ways or episode.ways, episode.ways, count, endpoint=True)
    present = np.arange(episode.ways) < ways[:, None]
    shots = present * rng.integers(config.fewest_shots or episode.shots, episode.shots, present.shape, endpoint=True)
    each = min(episode.queries, queries.shape[2])
    if config.one_class:
        asked = np.eye(episode.ways, dtype=int)[np.arange(count) % ways] * each * ways[:, None]
    elif config.imbalance:
        asked = _unbalanced(rng, present, each, config.imbalance, queries.shape[2])
    else:
        asked = present * each

    order = np.argsort(image_set.starts)
    classes = order[np.searchsorted(image_set.starts[order], rows[..., 0], side="right") - 1]
    return Episodes(*_flat(support, shots), *_flat(queries, asked), np.where(present, classes, PADDING))


def describe_variation(episode: EpisodeConfig, config: EvalConfig) -> str:
    notes = {
        "queries of one class": config.one_class,
        f"unbalanced queries, Dirichlet {config.imbalance or 0:g}": config.imbalance and not config.one_class,
        f"{config.fewest_ways} to {episode.ways} ways": config.fewest_ways,
        f"{config.fewest_shots} to {episode.shots} shots": config.fewest_shots,
    }
    return ", ".join(note for note, applies in notes.items() if applies)


def _drawn_shape(image_set: ImageSet, episode: EpisodeConfig, config: EvalConfig) -> EpisodeConfig:
    """With as many queries for each class as any one of them may come to need."""
    queries = episode.ways * episode.queries if config.one_class or config.imbalance else episode.queries
    if config.imbalance and not config.one_class and len(image_set.counts):
        # At least one to spare, or every class would have to give the same number.
        queries = max(min(queries, int(image_set.counts.min()) - episode.shots), episode.queries + 1)
    return episode.model_copy(update={"queries": queries})


@functools.partial(jax.jit, static_argnums=(2, 3))
def _draw(seed: np.uint32, table: ClassTable, episode: EpisodeConfig, count: int) -> Array:
    key = jax.random.key(seed)
    return jax.vmap(lambda index: draw_episode(jax.random.fold_in(key, index), table, episode))(jnp.arange(count))


def _unbalanced(rng: np.random.Generator, present: np.ndarray, each: int, concentration: float, most: int) -> Counts:
    """Shares from a symmetric Dirichlet distribution (Veilleux et al. 2021), of at most `most` for a class."""
    weights = present * rng.gamma(concentration, size=present.shape).clip(1e-30)
    totals, counts = each * present.sum(1, keepdims=True), np.zeros(present.shape, int)
    while (left := totals - counts.sum(1, keepdims=True)).any():
        room = np.where(counts < most, weights, 0)
        edges = np.rint(left * room.cumsum(1) / room.sum(1, keepdims=True).clip(1e-300)).astype(int)
        counts = np.minimum(counts + np.diff(edges, prepend=0), most)
    return counts


def _flat(rows: Int[np.ndarray, "episodes ways images"], counts: Counts) -> tuple[np.ndarray, np.ndarray]:
    """The first `counts` of each class's rows, in order, and their labels."""
    taken = (np.arange(rows.shape[2]) < counts[..., None]).reshape(len(rows), -1)
    places = np.argsort(~taken, axis=1, kind="stable")[:, : counts.sum(1).max()]
    labels = np.where(np.take_along_axis(taken, places, 1), places // rows.shape[2], PADDING)
    return np.take_along_axis(rows.reshape(len(rows), -1), places, 1), labels.astype(np.int32)
