"""What may be wrong with a classifier's examples: misfiled ones, near copies, and room for strangers to pass."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from fewshot_jax.errors import UserError
from fewshot_jax.heads.auto_blocks import spread_over_classes
from fewshot_jax.heads.auto_metric import class_sums
from fewshot_jax.inference.cross_validation import CrossValidation
from fewshot_jax.inference.deciding import Rule
from fewshot_jax.inference.embedder import Embedder
from fewshot_jax.inference.examples import rows_of
from fewshot_jax.inference.known import Share, summary_of, unbiased_features
from fewshot_jax.losses.distances import squared_norms, unit_length

_MISFILED_SHARE = 0.1  # Before looking at any example.
_WORTH_A_LOOK = 0.1
_NEAR_SHARE = 0.05  # Of the mean squared distance between two examples.
_ROUNDING = 1e-6
_MOST_ACROSS_CLASSES = 20_000
_PAIRS_AT_ONCE = 2**24
_STRANGER_FOLDS = 5
_MOST_WITH_STRANGERS = 600


class Suspect(NamedTuple):
    """An example that looks misfiled: its position, file and label, the class that it resembles, and how likely."""

    index: int  # type: ignore[assignment]
    path: str | None
    label: Any
    resembles: Any
    doubt: float


class Duplicate(NamedTuple):
    """The positions of an example and of a later one that is nearly the same picture, and their cosine."""

    first: int
    second: int
    similarity: float


def misfiling_doubts(validation: CrossValidation) -> tuple[Float[np.ndarray, "examples"], list[Suspect]]:
    """Bayes' rule on each example's held-out probabilities, for labels that go astray at random.

    A misfiled example also vouches for the next one, so a second pass learns without those that the first doubts.
    """
    examples = validation.examples
    everything, classes = np.arange(len(examples)), examples.classes.tolist()
    doubts, rivals = np.zeros(len(examples)), np.zeros(len(examples), int)
    others = np.count_nonzero(validation.counts(everything)) - 1
    for is_second in (False, True):
        trusted = everything[doubts < 0.5]
        tested = validation.testable(trusted, everything)
        if others < 1 or not len(tested) or (is_second and len(trusted) == len(everything)):
            break
        held_out = validation.held_out(trusted, tested)
        astray = _MISFILED_SHARE * (1 - held_out.own) / others
        doubts[tested], rivals[tested] = astray / (astray + (1 - _MISFILED_SHARE) * held_out.own), held_out.rivals
    return doubts, [
        Suspect(int(row), examples.paths[row], examples.labels[row], classes[rivals[row]], float(doubts[row]))
        for row in np.argsort(-doubts, kind="stable")
        if doubts[row] >= _WORTH_A_LOOK
    ]


def near_duplicates(validation: CrossValidation, across_classes: bool) -> list[Duplicate]:
    """Each example that lies far nearer to an earlier one than examples usually do, with the nearest such."""
    examples, labels = validation.examples, validation.examples.numbers
    if len(examples) < 2:
        return []
    features, blocks = unbiased_features(examples.embedding), validation.rule.likeness.blocks

    def points(rows: slice | np.ndarray) -> np.ndarray:
        return unit_length(summary_of(features[rows], blocks))

    mean = class_sums(np.zeros_like(labels), 1, points)[0] / len(labels)
    least = 1 - _NEAR_SHARE * (1 - squared_norms(mean)) - _ROUNDING
    if across_classes and len(examples) <= _MOST_ACROSS_CLASSES:
        groups = [np.arange(len(examples))]
    else:
        groups = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    found = []
    for group in groups:
        members, step = points(group), max(_PAIRS_AT_ONCE // max(len(group), 1), 1)
        for start in range(1, len(group), step):
            earlier = np.tril(members[start : start + step] @ members[: start + step].T, start - 1)
            for row in np.flatnonzero(earlier.max(1) >= least):
                nearest = earlier[row].argmax()
                found.append(
                    Duplicate(int(group[nearest]), int(group[start + row]), min(float(earlier[row, nearest]), 1))
                )
    return sorted(found, key=lambda each: -each.similarity)


def stranger_share(validation: CrossValidation, embedder: Embedder, threshold: Share | float | None) -> float | None:
    """The share of some classes' examples that a classifier of the other classes calls known."""
    examples = dataclasses.replace(validation.examples, declared=())
    if len(examples.classes) < 2:
        return None
    examples = examples.selected(_some_classes(examples.numbers).tolist())
    passed: list[bool] = []
    for fold in np.unique(examples.numbers % _STRANGER_FOLDS):
        is_stranger = examples.numbers % _STRANGER_FOLDS == fold
        rule = Rule.fit(embedder, examples.selected(np.flatnonzero(~is_stranger).tolist()))
        try:
            rule = rule.with_threshold(threshold, embedder)
        except UserError:  # The other classes have too few examples for that threshold.
            continue
        passed += rule.decide_all(rows_of(examples.embedding, np.flatnonzero(is_stranger))).known.tolist()
    return float(np.mean(passed)) if passed else None


def _some_classes(labels: np.ndarray) -> np.ndarray:
    """Up to a few hundred examples, of few enough classes that each keeps ten."""
    classes = labels.max() + 1 if len(labels) <= _MOST_WITH_STRANGERS else _MOST_WITH_STRANGERS // 10
    rows = np.flatnonzero(labels < classes)
    return rows[spread_over_classes(labels[rows], _MOST_WITH_STRANGERS)]
