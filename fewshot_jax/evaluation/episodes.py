"""A model's predictions on test episodes."""

import functools
import math
import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from fewshot_jax.console import track
from fewshot_jax.data.tasks import Task
from fewshot_jax.evaluation.sampling import Episodes
from fewshot_jax.heads.base import PADDING, Logits
from fewshot_jax.models import Model
from fewshot_jax.models.batches import for_device, map_on_devices, padded
from fewshot_jax.threads import map_ahead

Predictions = Int[np.ndarray, "episodes queries"]
# What the examples' and the queries' rows point into: features or, under the published protocol, images.
Tables = tuple[Array | np.ndarray, Array | np.ndarray]
Names = Float[np.ndarray, "classes width"]

_EPISODES_IN_A_CALL, _VECTOR_EPISODES_IN_A_CALL = 20, 100
_FEATURE_BYTES_AT_ONCE = 2**28
# Episodes that are solved side by side stay in a core's cache while they hold no more numbers than this.
_NUMBERS_SIDE_BY_SIDE = 2**19
_FACTORISATIONS = re.compile(r"= (cholesky|triangular_solve|qr|lu|eigh?|svd)\b")


def predict_episodes(
    model: Model,
    inputs: np.ndarray,
    episodes: Episodes,
    change_queries: Callable[[np.ndarray], np.ndarray] | None = None,
    names: Names | None = None,
) -> Predictions:
    """Each image is embedded once however many episodes hold it, unless the protocol forbids that."""
    whole = model.network.test_statistics
    used = np.concatenate([episodes.support, episodes.queries], axis=1)
    example = inputs[:1] if whole else jax.eval_shape(model.embed, inputs[:1])
    room = _FEATURE_BYTES_AT_ONCE // (example.size * example.dtype.itemsize)
    distinct = len(np.unique(used))
    block = len(used) if distinct <= room else max(room // used.shape[1], 1)
    table_length = min(distinct, block * used.shape[1])

    def table(rows: np.ndarray, change: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        values = change(inputs[rows]) if whole else model.embed_rows(inputs, rows, change)
        return padded(values, table_length) if len(values) < table_length else values

    predictions = []
    for start in range(0, len(used), block):
        rows, places = np.unique(used[start : start + block], return_inverse=True)
        support, queries = np.split(places, [episodes.support.shape[1]], axis=1)
        plain = table(rows, np.asarray)
        tables = plain, table(rows, change_queries) if change_queries else plain
        part = episodes.select(slice(start, start + block))._replace(support=support, queries=queries)
        predictions.append(predict_from_tables(model, tables, part, names))
    return np.concatenate(predictions)


def predict_from_tables(model: Model, tables: Tables, episodes: Episodes, names: Names | None = None) -> Predictions:
    """Episodes of one number of ways go together, so that no head meets an absent class or a padded query."""
    predictions, ways = np.full(episodes.labels.shape, PADDING), (episodes.classes != PADDING).sum(1)
    if model.network.head.compiled:
        plain = jnp.asarray(tables[0])
        tables = plain, plain if tables[1] is tables[0] else jnp.asarray(tables[1])
    for count in np.unique(ways):
        chosen = episodes.select(ways == count)
        examples, queries = ((labels != PADDING).sum(1).max() for labels in (chosen.support_labels, chosen.labels))
        sizes = examples, examples, queries, queries, count
        tasks = Episodes(*(part[:, :size] for part, size in zip(chosen, sizes, strict=True)))
        predictions[ways == count, :queries] = _predict(model, tables, tasks, names)
    return predictions


def _predict(model: Model, tables: Tables, tasks: Episodes, names: Names | None) -> Predictions:
    count = len(tasks.support)
    if model.network.head.compiled:
        are_vectors = tables[0].ndim == 2
        most = (_VECTOR_EPISODES_IN_A_CALL if are_vectors else _EPISODES_IN_A_CALL) * for_device(cpu=1, accelerator=5)
        size = min(math.ceil(count / jax.local_device_count()), most)

        def classify(shared: tuple[Model, Tables], start: int) -> Array:
            return _classify(*shared, Episodes(*(padded(part[start : start + size], size) for part in tasks)), names)

        # An episode of vectors is too small for XLA to spread over the cores, so each core takes its own.
        return map_on_devices(classify, (model, tables), range(0, count, size), threaded=are_vectors)[:count]

    def one(index: int) -> np.ndarray:
        task = tasks.select(index)
        real = task.support_labels != PADDING
        task = task._replace(support=task.support[real], support_labels=task.support_labels[real])
        return np.asarray(task_logits(model, tables, task, names)).argmax(1)

    return np.stack(list(track(map_ahead(one, range(count)), count, "Testing")))


def task_logits(model: Model, tables: Tables, episode: Episodes, names: Names | None = None) -> Logits:
    """For one episode, whose arrays have no first axis of episodes."""
    parts: Any = tables[0][episode.support], episode.support_labels, tables[1][episode.queries], *episode[3:]
    task = Task(*parts)
    if model.network.test_statistics:
        return model.solve(task)
    state = model.fit(task.support, task.support_labels, task.ways, None if names is None else names[task.classes])
    return model.logits(state, task.queries)


@jax.jit
def _classify(model: Model, tables: Tables, tasks: Episodes, names: Names | None) -> Int[Array, "episodes queries"]:
    solve = functools.partial(task_logits, model, tables, names=names)
    together = _side_by_side(solve, tasks, tables[0].shape[1:])
    return jax.lax.map(solve, tasks, batch_size=together if together > 1 else None).argmax(2)


def _side_by_side(solve: Callable[[Episodes], Logits], tasks: Episodes, shape: tuple[int, ...]) -> int:
    """How many episodes to solve at once. It divides their number, or the head would compile twice."""
    count, is_cpu = len(tasks.support), jax.default_backend() == "cpu"
    # A batch of factorisations waits on XLA's threads from within one of them, so several batches can deadlock.
    if is_cpu and (len(shape) > 1 or _FACTORISATIONS.search(str(jax.make_jaxpr(solve)(tasks.select(0))))):
        return 1
    room = _NUMBERS_SIDE_BY_SIDE * for_device(cpu=1, accelerator=128)
    width = math.prod(shape) * (tasks.classes.shape[1] if len(shape) > 1 else 1)  # A query's map meets each class's.
    most = max(room // ((tasks.support.shape[1] + tasks.queries.shape[1]) * width), 1)
    return max(each for each in range(1, min(most, count) + 1) if count % each == 0)
