"""Several models and heads on the very same episodes, with paired intervals."""

import collections
import dataclasses
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fewshot_jax.config import Config, registry
from fewshot_jax.config.keys import Settings, flatten, settings_of
from fewshot_jax.console import console
from fewshot_jax.data.image_set import ImageSet
from fewshot_jax.errors import UserError
from fewshot_jax.evaluation import intervals
from fewshot_jax.evaluation.protocols import EpisodeProtocol
from fewshot_jax.evaluation.sampling import check_test_episodes, describe_variation
from fewshot_jax.evaluation.scoring import unseen_part
from fewshot_jax.files import expand_path
from fewshot_jax.inference.comparison import Comparison, Row, Score
from fewshot_jax.inference.loading import load_model
from fewshot_jax.inference.testing import set_up_evaluation
from fewshot_jax.storage.models import MODEL_FILE, StoredModel

# What decides the test episodes.
_SHARED = (
    *("data.source", "data.split", "data.fold", "data.test_classes"),
    *("episode.ways", "episode.shots", "episode.groups", "eval."),
)


class _Test(NamedTuple):
    model: StoredModel
    protocol: EpisodeProtocol
    image_set: ImageSet
    seen_classes: bool


@dataclasses.dataclass(frozen=True)
class _Seeds:
    """One row's runs in one column."""

    accuracies: list[intervals.Accuracy]
    influences: list[intervals.Influence]  # Their means over the seeds.

    @property
    def mean(self) -> float:
        return float(np.mean([each.accuracy for each in self.accuracies]))

    @property
    def seed_half_width(self) -> float:
        values = np.array([each.accuracy for each in self.accuracies])
        return intervals.half_width([values / len(values)]) if len(values) > 1 else 0.0


def compare(models: Sequence[str | Path], overrides: Settings | None = None) -> Comparison:
    """Tests each model with each head on the same episodes, and sets every row against the first.

    Args:
        models: runs' folders, folders of runs, or ready models. Runs that differ only in their seed share a row.
            The first that was trained gives the data and the episodes, where `overrides` do not.
        overrides: as for `evaluate`. A list of heads gives a row for each, and a list of values for any
            other setting gives a column for each.

    Returns:
        The table, which can be written as Markdown, CSV or LaTeX.

    Example:
        >>> few = {"data.source": "glyphs", "data.test_classes": 5, "episode.ways": 5, "eval.episodes": 10}
        >>> table = compare(["omniglot"], few | {"head": ["prototype", "simpleshot"]})
        >>> [row.head for row in table.rows], table.columns
        (['prototype', 'simpleshot'], ['5-way 1-shot'])
    """
    choices = {key: value if isinstance(value, list) else [value] for key, value in flatten(overrides or {})}
    heads, groups = choices.pop("head", [None]), _by_recipe(models)
    rows = [(name, head, runs) for name, runs in groups.items() for head in heads]
    columns = [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]
    # Everything is checked before anything is scored.
    tests = [_set_up_column([(head, runs) for _, head, runs in rows], settings) for settings in columns]

    scores = []
    for column in tests:
        measured = []
        for (name, _, _), row in zip(rows, column, strict=True):
            console.print(f"Testing {name} with the head {row[0].protocol.network.head_name}.")
            measured.append(_measure(row))
        scores.append([_score(seeds, measured[0]) for seeds in measured])

    def table_row(index: int) -> Row:
        name, _, runs = rows[index]
        networks = [column[index][0].protocol.network for column in tests]
        protocols = dict.fromkeys("transductive" if each.transductive else "inductive" for each in networks)
        return Row(name, networks[0].head_name, ", ".join(protocols), len(runs), [each[index] for each in scores])

    varied = [key for key, values in choices.items() if len(values) > 1]
    titles = [_title(column[0][0].protocol.config, varied) for column in tests]
    first = tests[0][0][0].protocol.config
    about = f"{first.data.source}, {first.eval.split} part, {first.eval.episodes:,} episodes"
    return Comparison(titles, [table_row(index) for index in range(len(rows))], about)


def _by_recipe(models: Sequence[str | Path]) -> dict[str, list[str]]:
    recipes = collections.defaultdict(list)
    for model in dict.fromkeys(itertools.chain.from_iterable(map(_runs_in, models))):
        stored = load_model(model)
        settings = settings_of(stored.config) | {"seed": None, "steps": stored.steps}
        recipes[repr(settings)].append((model, stored.config.seed))
    if not recipes:
        raise UserError("Name at least one model.")
    named = {}
    for runs in recipes.values():
        names, seeds = [name for name, _ in runs], [seed for _, seed in runs]
        if len(set(seeds)) < len(seeds):
            raise UserError(f"{' and '.join(names)} hold one run twice: their settings and seeds are the same.")
        stems = {re.sub(r"[\W_]*(seed)?[\W_]*\d+\W*$", "", name) if len(names) > 1 else name for name in names}
        shared = stems.pop() if len(stems) == 1 else ""
        named[shared if shared and shared not in named else ", ".join(names)] = names
    return named


def _runs_in(model: str | Path) -> Iterator[str]:
    folder = expand_path(model)
    is_model = any((folder / name).exists() for name in (MODEL_FILE, "config.json"))
    inside = [] if is_model else sorted(str(file.parent) for file in folder.glob(f"*/{MODEL_FILE}"))
    yield from inside or [str(model)]


def _set_up_column(rows: list[tuple[str | None, list[str]]], settings: dict[str, Any]) -> list[list[_Test]]:
    def set_up(model: str, head: str | None, shared: Settings, ways: int | None = None) -> _Test:
        # A head's own settings are for its rows alone.
        others = {name for name, _ in rows if name and name != head}
        own = {key: value for key, value in settings.items() if key.partition(".")[0] not in others}
        stored, protocol, splits = set_up_evaluation(model, {**shared, **own, **({"head": head} if head else {})}, ways)
        if not isinstance(protocol, EpisodeProtocol):
            raise UserError(f"{model} does not classify images.")
        image_set = unseen_part(splits, protocol.config.eval.split, stored.trained_on)
        check_test_episodes(image_set, protocol.config.test_episode, protocol.config.eval)
        return _Test(stored, protocol, image_set, splits.shares_classes and stored.trained_on.held_out_images)

    for head, _ in rows:
        registry.head_class(head or "prototype")
    models = [model for _, runs in rows for model in runs]
    leader = next((model for model in models if load_model(model).steps), models[0])
    reference = set_up(leader, rows[0][0], {})
    config = reference.protocol.config
    shared = {key: value for key, value in settings_of(config).items() if key.startswith(_SHARED)}
    shared["eval.queries"] = config.test_episode.queries
    ways = (reference.model.config if reference.model.steps else config).episode.ways
    tests = [[set_up(model, head, shared, ways) for model in runs] for head, runs in rows]
    for model, test in zip(models, itertools.chain.from_iterable(tests), strict=True):
        if not np.array_equal(test.image_set.row_identities, reference.image_set.row_identities):
            raise UserError(
                f"{model} and {leader} would meet different episodes, since they hold out or order the images"
                " differently. Give a data.source that neither was trained on."
            )
    return tests


def _measure(tests: list[_Test]) -> _Seeds:
    accuracies, influences = [], []
    for model, protocol, image_set, _ in tests:
        predictions, episodes = protocol.predictor(image_set, protocol.config.eval)(model.variables)
        accuracies.append(intervals.accuracy(predictions, episodes, not tests[0].seen_classes))
        influences.append(intervals.influences(predictions, episodes, not tests[0].seen_classes))
    return _Seeds(accuracies, [np.mean(kind, axis=0) for kind in zip(*influences, strict=True)])


def _score(seeds: _Seeds, first: _Seeds) -> Score:
    own = math.hypot(np.mean([each.ci95 for each in seeds.accuracies]), seeds.seed_half_width)
    over_episodes = float(np.mean([each.episode_ci95 for each in seeds.accuracies]))
    if seeds is first:
        return Score(seeds.mean, own, over_episodes, None, None)
    # What an image or a class does to both alike cancels. Classes count unless one of the two has seen them.
    paired = intervals.half_width(ours - theirs for ours, theirs in zip(seeds.influences, first.influences))  # noqa: B905
    spread = math.hypot(paired, seeds.seed_half_width, first.seed_half_width)
    return Score(seeds.mean, own, over_episodes, seeds.mean - first.mean, spread)


def _title(config: Config, varied: list[str]) -> str:
    shape, settings = config.test_episode, settings_of(config)
    told = "episode.ways", "episode.shots", "eval.imbalance", "eval.one_class", "eval.fewest_"
    others = [f"{key}={settings.get(key)}" for key in varied if not key.startswith(told)]
    parts = [f"{shape.ways}-way {shape.shots}-shot", describe_variation(shape, config.eval), *others]
    return ", ".join(filter(None, parts))
