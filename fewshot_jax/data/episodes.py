"""Drawing episodes on the device, without replacement, in time that ignores the dataset's size."""

from collections import defaultdict
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from fewshot_jax.config.schema import EpisodeConfig
from fewshot_jax.data.image_set import ImageSet
from fewshot_jax.errors import UserError

LARGEST_EPISODE = 50_000
_WAYS_OUT = {"validation": " To train without validation, set data.train_on_validation=true."}


class Ranges(NamedTuple):
    starts: Int[np.ndarray | Array, "count"]
    counts: Int[np.ndarray | Array, "count"]


class ClassTable(NamedTuple):
    """Each group is a range of classes, and each class a range of images."""

    groups: Ranges
    classes: Ranges


def class_table(image_set: ImageSet, episode: EpisodeConfig, part: str) -> ClassTable:
    """Refuses an episode that the set cannot fill. `part` names the set in that message."""
    if episode.ways * episode.images_per_class > LARGEST_EPISODE:
        raise UserError(f"An episode may hold at most {LARGEST_EPISODE:,} images: lower ways, shots or queries.")
    if len(image_set.names) < episode.ways:
        advice = (
            "Lower episode.ways."
            if part == "all"
            else "Training, validation and test each need their own classes: lower episode.ways, add classes, or"
            " hold out images of each class instead with data.split=images."
        )
        raise UserError(
            f"{episode.ways}-way episodes need {episode.ways} classes, but the {part} split has"
            f" {len(image_set.names)}. {advice}"
        )
    if short := np.flatnonzero(image_set.counts < episode.images_per_class).tolist():
        others = f" So have {len(short) - 1} other classes." if len(short) > 1 else ""
        raise UserError(
            f"Class '{image_set.names[short[0]]}' has {image_set.counts[short[0]]} images in the {part} split,"
            f" too few for {episode.shots} shots and {episode.queries} queries.{others}{_WAYS_OUT.get(part, '')}"
        )
    members = defaultdict(list)
    for index, group in enumerate(image_set.groups):
        members[group if episode.groups else ""].append(index)
    needed = episode.groups or 1
    groups = [classes for classes in members.values() if len(classes) >= episode.ways // needed]
    if len(groups) < needed:
        raise UserError(
            f"Episodes need {needed} groups of {episode.ways // needed} classes, but the {part} split has"
            f" {len(groups)} such groups."
        )
    order, sizes = np.concatenate(groups), np.array([len(classes) for classes in groups])
    table = ClassTable(
        Ranges(np.cumsum(sizes) - sizes, sizes), Ranges(image_set.starts[order], image_set.counts[order])
    )
    return jax.tree.map(lambda column: column.astype(np.int32), table)


def sample_distinct(key: PRNGKeyArray, sizes: Int[Array, "*rows"], count: int) -> Int[Array, "*rows count"]:
    """For each size, `count` distinct numbers below it, with every ordered choice equally likely."""
    slots = jax.lax.broadcast_to_rank(jnp.arange(count, dtype=jnp.int32), sizes.ndim + 1)
    ranks = jax.random.randint(key, (*sizes.shape, count), 0, sizes[..., None] - slots, jnp.int32)

    def skip_taken(done: Array, ranks: Array) -> Array:
        """Each draw is a rank among the numbers that earlier draws left, so later ones step over it."""
        slot = count - 1 - done
        return ranks + ((slots > slot) & (ranks >= ranks[..., slot, None]))

    return jax.lax.fori_loop(0, count, skip_taken, ranks)


def draw_episode(key: PRNGKeyArray, table: ClassTable, episode: EpisodeConfig) -> Int[Array, "ways shots+queries"]:
    """Rows of the image array: for each class its shots, then its queries."""
    group_key, class_key, image_key = jax.random.split(key, 3)

    def within(key: PRNGKeyArray, ranges: Ranges, chosen: Array, count: int) -> Array:
        starts, counts = (jnp.asarray(column)[chosen] for column in ranges)
        return starts[:, None] + sample_distinct(key, counts, count)

    groups = sample_distinct(group_key, jnp.array(len(table.groups.starts)), episode.groups or 1)
    classes = within(class_key, table.groups, groups, episode.ways // len(groups)).ravel()
    return within(image_key, table.classes, classes, episode.images_per_class)
