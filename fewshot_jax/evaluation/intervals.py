"""Accuracy over episodes, with an interval that knows how few images and classes the episodes share."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float, Int

from fewshot_jax.evaluation.episodes import Predictions
from fewshot_jax.evaluation.sampling import Episodes
from fewshot_jax.heads.base import PADDING

Influence = Float[np.ndarray, "units"]

_NORMAL_QUANTILE = 1.96


class Accuracy(NamedTuple):
    accuracy: float
    low: float
    high: float
    ci95: float
    episode_ci95: float
    tested_images: int
    tested_classes: int


def episode_accuracies(predictions: Predictions, episodes: Episodes) -> Float[np.ndarray, "episodes"]:
    real = episodes.labels != PADDING
    return ((predictions == episodes.labels) & real).sum(1) / real.sum(1)


def accuracy(predictions: Predictions, episodes: Episodes, other_classes: bool = True) -> Accuracy:
    """The interval holds for other images and, with `other_classes`, for other classes of the same kind.

    The largest variance of `influences` becomes a number of independent trials, for which an exact binomial
    interval is taken (Korn and Graubard 1998). That is never more than there are images among the queries.
    """
    accuracies = episode_accuracies(predictions, episodes)
    mean, images = float(accuracies.mean()), len(np.unique(episodes.queries[episodes.labels != PADDING]))
    spread, trials = half_width(influences(predictions, episodes, other_classes)), float(images)
    if spread > 0 and 0 < mean < 1:
        trials = min(trials, mean * (1 - mean) * (_NORMAL_QUANTILE / spread) ** 2)
    right, wrong = mean * trials, (1 - mean) * trials
    low = float(scipy.special.betaincinv(right, wrong + 1, 0.025)) if right else 0.0
    high = float(scipy.special.betaincinv(right + 1, wrong, 0.975)) if wrong else 1.0
    classes = len(np.unique(episodes.classes[episodes.classes != PADDING]))
    over_episodes = float(_NORMAL_QUANTILE * accuracies.std(ddof=1) / np.sqrt(len(accuracies)))
    return Accuracy(mean, low, high, (high - low) / 2, over_episodes, images, classes)


def influences(predictions: Predictions, episodes: Episodes, other_classes: bool) -> list[Influence]:
    """How far each episode, each image and each class moves the accuracy.

    More episodes of the same images say ever less, which only the last two show.
    """
    real, present = episodes.labels != PADDING, episodes.classes != PADDING
    weights, hits = real / real.sum(1, keepdims=True) / len(real), predictions == episodes.labels
    mean = (weights * hits).sum()
    residuals = weights * (hits - mean)

    # A class answers for its own queries, and for those of other classes that were mistaken for it.
    slots = np.arange(len(real))[:, None] * present.shape[1]
    own = np.bincount((slots + episodes.labels)[real], residuals[real], present.size)
    stolen = np.bincount((slots + predictions)[real], (weights * ~hits)[real], present.size)
    expected = present * (1 - mean) / present.sum(1, keepdims=True) / len(real)
    by_slot = own - (stolen - expected.ravel())

    # An image answers for itself as a query and, as an example, for its share of its class.
    is_example = episodes.support_labels != PADDING
    example_slots = (slots + episodes.support_labels)[is_example]
    as_example = by_slot[example_slots] / np.bincount(example_slots)[example_slots]
    rows = np.concatenate([episodes.queries[real], episodes.support[is_example]])
    by_image = _sums(rows, np.concatenate([residuals[real], as_example]))
    by_class = [_sums(episodes.classes[present], by_slot[present.ravel()])] if other_classes else []
    return [residuals.sum(1), by_image, *by_class]


def half_width(kinds: Iterable[Influence]) -> float:
    """Of the 95% interval by whichever kind of unit gives the widest. Few units widen it further, by Student's t."""
    return max(
        float(scipy.special.stdtrit(len(each) - 1, 0.975) * np.sqrt(len(each) * each.var(ddof=1))) for each in kinds
    )


def _sums(units: Int[np.ndarray, "count"], values: Float[np.ndarray, "count"]) -> Float[np.ndarray, "units"]:
    return np.bincount(units, values)[np.bincount(units) > 0]
