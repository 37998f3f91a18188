"""Few-shot accuracy over test episodes, inductive or under the published transductive protocol."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from fewshot_jax.config.schema import EpisodeConfig, EvalConfig
from fewshot_jax.data.episodes import ClassTable, class_table, draw_episode
from fewshot_jax.data.image_set import ImageSet
from fewshot_jax.errors import UserError
from fewshot_jax.evaluation.batches import in_batches, padded
from fewshot_jax.evaluation.features import embed, embed_rows, score_in_chunks
from fewshot_jax.models.network import FewShotNetwork, Variables

Predictions = Int[np.ndarray, "episodes queries"]

_EPISODES_IN_A_CALL = 20
_FEATURE_BYTES_AT_ONCE = 2**28
_MOST_DRAWS = 50_000_000


class Episodes(NamedTuple):
    """Rows of the image array, and each query's class within its episode."""

    support: Int[np.ndarray, "episodes ways shots"]
    queries: Int[np.ndarray, "episodes queries"]
    labels: Int[np.ndarray, "episodes queries"]


@functools.partial(jax.jit, static_argnums=(2, 3))
def _draw(seed: np.uint32, table: ClassTable, episode: EpisodeConfig, count: int) -> Array:
    key = jax.random.key(seed)
    return jax.vmap(lambda index: draw_episode(jax.random.fold_in(key, index), table, episode))(jnp.arange(count))


def _drawn_shape(episode: EpisodeConfig, config: EvalConfig) -> EpisodeConfig:
    return episode.model_copy(update={"queries": episode.ways * episode.queries}) if config.one_class else episode


def check_test_episodes(image_set: ImageSet, episode: EpisodeConfig, config: EvalConfig) -> None:
    shape, fixed = _drawn_shape(episode, config), image_set.fixed_episodes
    if fixed is not None:
        if (shape.ways, shape.shots, config.one_class) != (fixed.shape[1], 1, False):
            raise UserError(f"This test set is fixed {fixed.shape[1]}-way 1-shot runs: set episode.ways and shots so.")
        return
    class_table(image_set, shape, config.split)
    if config.episodes * shape.ways * shape.images_per_class > _MOST_DRAWS:
        raise UserError(f"The test episodes may hold at most {_MOST_DRAWS:,} images in all: lower eval.episodes.")


def draw_test_episodes(image_set: ImageSet, episode: EpisodeConfig, config: EvalConfig) -> Episodes:
    """The same for every model, since they depend on `eval.seed` and not on the run's seed."""
    check_test_episodes(image_set, episode, config)
    if (rows := image_set.fixed_episodes) is None:
        shape = _drawn_shape(episode, config)
        rows = np.asarray(
            _draw(np.uint32(config.seed), class_table(image_set, shape, config.split), shape, config.episodes)
        )
    support, queries = rows[..., : episode.shots], rows[..., episode.shots :]
    labels = np.broadcast_to(np.arange(episode.ways)[:, None], queries.shape)
    if config.one_class:
        chosen = np.arange(len(rows)), np.arange(len(rows)) % episode.ways
        queries, labels = queries[chosen], labels[chosen]
    return Episodes(support, queries.reshape(len(rows), -1), labels.reshape(len(rows), -1))


def episode_logits(
    network: FewShotNetwork,
    variables: Variables,
    support: Float[Array, "ways shots *inputs"],
    queries: Float[Array, "queries *inputs"],
    transductive: bool,
) -> Float[Array, "queries ways"]:
    """The inputs are images under the transductive protocol, and otherwise their features."""
    if transductive:
        return network.apply(variables, support, queries, transductive=True)[0]
    return score_in_chunks(network, variables, network.merge_shots(support), queries)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _classify(
    network: FewShotNetwork,
    transductive: bool,
    variables: Variables,
    tables: tuple[Array, Array],
    support: Int[Array, "episodes ways shots"],
    queries: Int[Array, "episodes queries"],
) -> Int[Array, "episodes queries"]:
    def one(rows: tuple[Array, Array]) -> Array:
        return episode_logits(network, variables, tables[0][rows[0]], tables[1][rows[1]], transductive).argmax(1)

    return jax.lax.map(one, (support, queries))


def predict_episodes(
    network: FewShotNetwork,
    variables: Variables,
    images: np.ndarray,
    episodes: Episodes,
    transductive: bool = False,
    change_queries: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Predictions:
    """Inductively, each image is embedded once however many episodes hold it."""
    variables = jax.device_put(variables)
    used = np.concatenate([episodes.support.reshape(len(episodes.support), -1), episodes.queries], axis=1)
    example = images[:1] if transductive else embed.eval_shape(network, variables, images[:1])
    room = _FEATURE_BYTES_AT_ONCE // (example.size * example.dtype.itemsize)
    distinct = len(np.unique(used))
    block = len(used) if distinct <= room else max(room // used.shape[1], 1)
    table_length = min(distinct, block * used.shape[1])

    def table(rows: np.ndarray, change: Callable[[np.ndarray], np.ndarray]) -> Array:
        values = change(images[rows]) if transductive else embed_rows(network, variables, images, rows, change)
        return jnp.asarray(padded(values, table_length) if len(values) < table_length else values)

    predictions = []
    for start in range(0, len(used), block):
        rows, places = np.unique(used[start : start + block], return_inverse=True)
        plain = table(rows, np.asarray)
        tables = plain, table(rows, change_queries) if change_queries else plain
        support, queries = np.split(places, [episodes.support[0].size], axis=1)
        support = support.reshape(-1, *episodes.support.shape[1:])
        classify = functools.partial(_classify, network, transductive, variables, tables)
        predictions.append(in_batches(classify, min(block, _EPISODES_IN_A_CALL), support, queries))
    return np.concatenate(predictions)


def accuracy(predictions: Predictions, episodes: Episodes) -> dict[str, Any]:
    """The mean over episodes, and the half-width of its 95% interval."""
    accuracies = (predictions == episodes.labels).mean(1)
    count, ways, shots = episodes.support.shape
    return {
        "accuracy": float(accuracies.mean()),
        "ci95": float(1.96 * accuracies.std(ddof=1) / np.sqrt(count)),
        "episodes": count,
        "ways": ways,
        "shots": shots,
        "queries": episodes.queries.shape[1] // ways,
    }
