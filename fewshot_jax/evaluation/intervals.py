"""Accuracy over episodes, with an interval that knows how few images and classes the episodes share."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import special

from fewshot_jax.evaluation.episodes import Predictions
from fewshot_jax.evaluation.sampling import Episodes
from fewshot_jax.heads.base import PADDING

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


def mean_half_width(values: Float[np.ndarray, "episodes"]) -> float:
    """Of the normal 95% interval, as if the episodes were independent."""
    return float(_NORMAL_QUANTILE * values.std(ddof=1) / np.sqrt(len(values)))


def accuracy(predictions: Predictions, episodes: Episodes, other_classes: bool = True) -> Accuracy:
    """The interval holds for other images and, with `other_classes`, for other classes of the same kind.

    More episodes of the same images say ever less. So the variance is summed by episode, by image and
    by class, and the largest becomes the number of independent trials that an exact binomial interval
    is then taken for (Korn and Graubard 1998). That is never more than there are images among the queries.
    """
    accuracies, real = episode_accuracies(predictions, episodes), episodes.labels != PADDING
    mean, weights = float(accuracies.mean()), real / real.sum(1, keepdims=True) / len(real)
    hits, labels = predictions == episodes.labels, episodes.labels.clip(0)
    residuals = weights * (hits - mean)

    # An image counts as a query, and as an example of the class that queries belong to or were mistaken for.
    slots = np.arange(len(real))[:, None] * episodes.classes.shape[1]
    own, stolen = (
        np.bincount((slots + chosen).ravel(), values.ravel(), episodes.classes.size).reshape(episodes.classes.shape)
        for chosen, values in ((labels, residuals), (predictions.clip(0), weights * ~hits))
    )
    present = episodes.classes != PADDING
    expected = present * (1 - mean) / present.sum(1, keepdims=True) / len(real)
    by_slot, is_example = own - (stolen - expected), episodes.support_labels != PADDING
    example_slots = (slots + episodes.support_labels)[is_example]
    as_example = by_slot.ravel()[example_slots] / np.bincount(example_slots)[example_slots]
    rows = np.concatenate([episodes.queries[real], episodes.support[is_example]])

    sums = [residuals.sum(1), _sums(rows, np.concatenate([residuals[real], as_example]))]
    if other_classes:
        sums.append(_sums(episodes.classes[present], by_slot[present]))
    images = len(np.unique(episodes.queries[real]))
    trials = min(images, *(_independent_trials(mean, each) for each in sums))
    right, wrong = mean * trials, (1 - mean) * trials
    low = float(special.betaincinv(right, wrong + 1, 0.025)) if right else 0.0
    high = float(special.betaincinv(right + 1, wrong, 0.975)) if wrong else 1.0
    classes = len(np.unique(episodes.classes[present]))
    return Accuracy(mean, low, high, (high - low) / 2, mean_half_width(accuracies), images, classes)


def _sums(units: Int[np.ndarray, "count"], values: Float[np.ndarray, "count"]) -> Float[np.ndarray, "units"]:
    return np.bincount(units, values)[np.bincount(units) > 0]


def _independent_trials(mean: float, sums: Float[np.ndarray, "units"]) -> float:
    """Fewer, where the variance itself rests on few units."""
    variance = len(sums) * sums.var(ddof=1)
    if not (variance > 0 and 0 < mean < 1):
        return np.inf
    return mean * (1 - mean) / variance * (_NORMAL_QUANTILE / special.stdtrit(len(sums) - 1, 0.975)) ** 2
