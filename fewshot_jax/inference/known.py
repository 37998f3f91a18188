"""Whether an image belongs to any of the classes. The heads cannot say: their probabilities always sum to one."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float

from fewshot_jax.encoders.base import Block
from fewshot_jax.errors import UserError
from fewshot_jax.evaluation.calibration import ACCEPTED_SHARE
from fewshot_jax.heads.auto import blocks_or_whole
from fewshot_jax.heads.auto_blocks import HostLabels, columns, spread_over_classes
from fewshot_jax.heads.auto_metric import MOST_HELD_OUT, Metric, class_sums, cosines, fit_metric, held_out_margins
from fewshot_jax.inference.embedder import Embedding
from fewshot_jax.losses.distances import Vectors, similarities, unit_length

FEWEST_HELD_OUT = 4
# From the examples' centre alone, a far-off image in a class's direction would look like one of it.
_OFFSET = 0.2
# With nothing to hold out: how much farther than any class from its neighbour an image may lie, squared.
_BEYOND_NEIGHBOURS = 1.5
_MOST_NEIGHBOURS = 500


class Share(NamedTuple):
    """Of the images of the classifier's own classes, to call known."""

    value: float


def parse_threshold(threshold: Any) -> Share | float | None:
    """A percentage in a string is a share, and a number is a logit."""
    if threshold is None:
        return None
    with suppress(TypeError, ValueError):
        if isinstance(threshold, str):
            if threshold.strip().endswith("%") and 0 < (percent := float(threshold.strip()[:-1])) <= 100:
                return Share(percent / 100)
        elif not math.isnan(threshold):
            return float(threshold)
    raise UserError(
        f"The threshold is {threshold!r}. Give the share of your classes' own photos to call known, such as '90%'."
    )


class Bars(NamedTuple):
    """The least value of each measure at which an image is known. A measure with None is not taken."""

    margin: Any = None  # Of its cosine to the likest class in the examples' own metric, over what is usual there.
    cosine: Any = None  # Of its summary to the nearest class's mean.
    logit: Any = None  # The head's best.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Likeness:
    """How like the examples an image is, in features that no training has narrowed.

    Attributes:
        is_untrained: whether it reads an embedding's `untrained`, and not its `features`.
        expected: the cosine in `metric` that an image of each class should have to it.
        prototypes: each class's mean summary, at unit length.
        held_out: the best margin that each of some examples had while it was left out.
    """

    blocks: tuple[Block, ...] = dataclasses.field(metadata={"static": True})
    is_untrained: bool = dataclasses.field(metadata={"static": True})
    metric: Metric
    expected: Float[np.ndarray, "ways"]
    prototypes: Float[np.ndarray, "ways summary"]
    held_out: Float[np.ndarray, "held_out"]

    @classmethod
    def fit(
        cls, embedding: Embedding, labels: HostLabels, ways: int, blocks: Sequence[Block], metric: Metric | None = None
    ) -> Self:
        """`blocks` describe the head's features. `metric` is one that a head has fitted to those already."""
        features, blocks = unbiased_features(embedding), unbiased_blocks(embedding, blocks)
        if metric is None or embedding.untrained is not None:
            metric = fit_metric(features, labels, ways, blocks)
        chosen = spread_over_classes(labels, MOST_HELD_OUT)
        chosen = chosen[metric.counts[labels[chosen]] > 1]
        margins, expected = held_out_margins(metric, features[chosen], labels[chosen], blocks, _OFFSET)
        prototypes = class_sums(labels, ways, lambda rows: unit_length(summary_of(features[rows], blocks)))
        best = margins.max(1, where=metric.counts > 0, initial=-np.inf)
        learned = (np.asarray(each, np.float32) for each in (expected, unit_length(prototypes), best))
        return cls(blocks, embedding.untrained is not None, metric, *learned)

    def features(self, embedding: Embedding) -> Any:
        """Those that it was fitted to."""
        return unbiased_features(embedding if self.is_untrained else Embedding(embedding.features))

    def bars(self, share: Share | None, unrelated: Bars) -> Bars:
        """What accepts that share. By default it is 95%, but never what the model takes for `unrelated` photos."""
        if len(self.held_out) >= FEWEST_HELD_OUT:
            if share is None:
                return Bars(_least_of_share(self.held_out, ACCEPTED_SHARE), unrelated.cosine)
            return Bars(_least_of_share(self.held_out, share.value))
        if share is not None:
            raise UserError(
                f"A threshold of {share.value:.0%} is measured on examples that have another of their class. It needs"
                f" {FEWEST_HELD_OUT} of them, and there are {len(self.held_out)}. Add some, or leave the threshold out."
            )
        prototypes = np.asarray(self.prototypes)[np.asarray(self.metric.counts) > 0]
        if unrelated.cosine is None or len(prototypes) < 3:
            return unrelated
        # Where all classes look alike, as steel does, that says how near an image of one of them must be.
        neighbours = np.sort(prototypes[:_MOST_NEIGHBOURS] @ prototypes.T)[:, -2]
        return Bars(cosine=max(unrelated.cosine, 1 - _BEYOND_NEIGHBOURS * (1 - float(neighbours.min()))))

    def familiarity(self, bars: Bars, embedding: Embedding, best_logit: Array | None) -> Float[Array, "images"]:
        """By how much each image clears the bar that it comes closest to. It is known from 0 up."""
        features, present = self.features(embedding), self.metric.counts[None] > 0
        clearances = [jnp.full(features.shape[0], jnp.finfo(jnp.float32).max)]
        if bars.margin is not None:
            margins = cosines(self.metric, features, self.blocks, _OFFSET) - self.expected[None]
            clearances.append(jnp.where(present, margins, -2).max(1) - bars.margin)
        if bars.cosine is not None:
            plain = similarities(unit_length(summary_of(features, self.blocks)), jnp.asarray(self.prototypes))
            clearances.append(jnp.where(present, plain, -1).max(1) - bars.cosine)
        if bars.logit is not None:
            clearances.append(best_logit - bars.logit)
        return functools.reduce(jnp.minimum, clearances)


def unbiased_features(embedding: Embedding) -> Any:
    """A batch as vectors. Training on a few classes maps everything near one of them, so it is looked past."""
    features = embedding.features if embedding.untrained is None else embedding.untrained
    return features.reshape(features.shape[0], math.prod(features.shape[1:]))


def unbiased_blocks(embedding: Embedding, blocks: Sequence[Block]) -> tuple[Block, ...]:
    """Those of `unbiased_features`, given those of the head's features."""
    return tuple(blocks_or_whole(blocks if embedding.untrained is None else (), unbiased_features(embedding).shape[1]))


def summary_of(features: Vectors, blocks: Sequence[Block]) -> Vectors:
    """What a head that reads plain vectors would get, from the features of one that reads layers."""
    if not blocks:
        return features
    is_trained = any(block.is_trained for block in blocks)
    wanted = [block.is_trained if is_trained else block.is_summary for block in blocks]
    parts = [features[:, part] for part, is_wanted in zip(columns(blocks), wanted, strict=True) if is_wanted]
    return np.concatenate(parts, 1) if isinstance(features, np.ndarray) else jnp.concatenate(parts, 1)


def _least_of_share(margins: np.ndarray, share: float) -> float:
    """What a new image's margin exceeds with that probability: by their ranks or, if too few for that, as if normal."""
    margins, count = np.asarray(margins, float), len(margins)
    if share == 1:
        return -4.0  # Below any difference of two cosines.
    by_rank = float(np.quantile(margins, 1 - share, method="weibull"))
    if (count + 1) * (1 - share) >= 1:
        return by_rank
    return min(
        by_rank, margins.mean() - scipy.special.stdtrit(count - 1, share) * margins.std(ddof=1) * np.sqrt(1 + 1 / count)
    )
