"""The default head: it takes its layers, the weight of class names and its temperature from the examples."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import ClassVar, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float

from fewshot_jax.encoders.base import Block, Features
from fewshot_jax.heads.auto_blocks import HostFeatures, HostLabels, columns, spread_over_classes
from fewshot_jax.heads.auto_metric import MISFILED_SHARE, MOST_HELD_OUT, Metric, cosines, fit_metric, held_out_margins
from fewshot_jax.heads.base import Head, Logits
from fewshot_jax.heads.blas import one_blas_thread
from fewshot_jax.losses.distances import similarities, unit_length
from fewshot_jax.losses.episodic import Labels

NameVectors = Float[np.ndarray, "ways name_width"]

# The prior of the scale, which decides where no example can be held out, or none is then mistaken.
_SCALE_PER_COSINE = 35.0
_SCALE_GROWTH = 0.2
_SCALE_SPREAD = 0.4
_MOST_ON_ONE_THREAD = 2000  # Examples. From here on, the large products gain as much from threads as the rest loses.
_NAME_SCALE = 100.0  # CLIP and SigLIP both learn about this factor from a cosine to a logit.
_NAME_PRICE = 2.0  # What a name's full weight must earn in log likelihood.
_NAME_SHARE = 0.7  # Of their weight alone, beside one example a class, which says in part what they do.
_NAME_SPREAD = 0.25
_KEPT_FROM_NAMES = 0.9


class AutoState(NamedTuple):
    """What `AutoHead` learns. Without a text tower, `names` has no columns."""

    metric: Metric
    expected: Float[np.ndarray, "ways"]  # The cosine that a new image of the class should have to its mean.
    scale: Float[np.ndarray, ""]
    names: NameVectors
    usual_name_logits: Float[np.ndarray, "ways"]  # Some names suit every image of a domain better than others do.
    name_weight: Float[np.ndarray, ""]
    handicap: Float[np.ndarray, ""]  # Of the classes that have only a name.


class AutoHead(Head):
    """Shrunk LDA on a weighted join of an encoder's layers, plus the class names as far as the examples bear them out.

    The layers' weights maximise a marginal likelihood. The temperature and the names' weight maximise the likelihood
    of each example's label while that example is left out. A class is judged against the cosine that its number of
    examples leads one to expect, so a large class has no head start. There is nothing to set.

    Example:
        >>> examples = np.array([[9.0, 1.0, 1.0], [9.0, 3.0, 0.0], [1.0, 1.0, 9.0], [0.0, 3.0, 9.0]])
        >>> state = AutoHead().fit(examples, np.array([0, 0, 1, 1]), 2)
        >>> AutoHead().logits(state, jnp.array([[2.0, 5.0, 8.0]])).argmax(1).tolist()
        [1]
    """

    reads: ClassVar[Literal["vectors", "maps", "layers"]] = "layers"
    compiled: ClassVar[bool] = False
    reads_names: ClassVar[bool] = True

    def fit(
        self, features: Features, labels: Labels, ways: int, train: bool = False, names: NameVectors | None = None
    ) -> AutoState:
        with one_blas_thread() if len(labels) <= _MOST_ON_ONE_THREAD else nullcontext():
            return self._fit(np.asarray(features), np.asarray(labels), ways, names)

    @nn.nowrap
    def _fit(self, features: HostFeatures, labels: HostLabels, ways: int, names: NameVectors | None) -> AutoState:
        blocks = blocks_or_whole(self.blocks, features.shape[1])
        metric = fit_metric(features, labels, ways, blocks)
        names = np.zeros((ways, 0), np.float32) if names is None else np.asarray(names, np.float32)

        chosen = spread_over_classes(labels, MOST_HELD_OUT)
        examples, classes, present = features[chosen], labels[chosen], metric.counts > 0
        name_logits = _name_logits(names, examples, blocks)
        usual = np.average(name_logits, 0, 1 / np.bincount(classes)[classes]) if len(classes) else np.zeros(ways)
        accompanied = metric.counts[classes] > 1
        margins = np.zeros(name_logits.shape)
        margins[accompanied], expected = held_out_margins(metric, examples[accompanied], classes[accompanied], blocks)

        prior = _SCALE_PER_COSINE * np.mean((expected * metric.counts**_SCALE_GROWTH)[present]) if present.any() else 1
        evidence, classes = np.stack([margins, name_logits - usual])[..., present], (np.cumsum(present) - 1)[classes]
        shots = max(len(labels), 1) / max(int(present.sum()), 1)
        name_prior = _NAME_SHARE / np.sqrt(shots) * _weight_of_names_alone(evidence[1], classes)
        scale, name_weight = _likeliest_weights(evidence[:, accompanied], classes[accompanied], prior, name_prior)
        learned = (expected, scale, names, usual, name_weight, _handicap(name_logits, present))
        return AutoState(metric, *(np.asarray(each, np.float32) for each in learned))

    def logits(self, state: AutoState, queries: Features, train: bool = False) -> Logits:
        queries, blocks = jnp.asarray(queries), blocks_or_whole(self.blocks, queries.shape[1])
        logits = state.scale * (cosines(state.metric, queries, blocks) - state.expected[None])
        if not state.names.size:
            return logits
        name_logits = _NAME_SCALE * name_cosines(state.names, queries, blocks)
        logits += state.name_weight * (name_logits - state.usual_name_logits[None])

        # The names divide the probability between each class that has only a name and all the others together.
        def total(each: Logits) -> Float[Array, "queries 1"]:
            return jax.nn.logsumexp(jnp.where(state.metric.counts[None] > 0, each, -1e9), 1, keepdims=True)

        named = name_logits - state.handicap
        return jnp.where(state.metric.counts[None] > 0, logits - total(logits) + total(name_logits), named)

    @nn.nowrap
    def held_out_logits(self, state: AutoState, features: HostFeatures, labels: HostLabels) -> HostFeatures:
        """Each of some examples' logits, had it been left out of all but the choice of the head's few weights."""
        blocks = blocks_or_whole(self.blocks, features.shape[1])
        margins = held_out_margins(state.metric, features, labels, blocks)[0]
        name_logits = _name_logits(state.names, features, blocks) - state.usual_name_logits
        return state.scale * margins + state.name_weight * name_logits


def blocks_or_whole(blocks: Sequence[Block], width: int) -> Sequence[Block]:
    """An encoder that names no blocks has one."""
    return blocks or (Block("summary", width),)


def name_cosines(names: NameVectors, queries: Features, blocks: Sequence[Block]) -> Float[Array, "queries ways"]:
    """Each query's cosine to each name, in the block that lies in the names' space."""
    return similarities(unit_length(queries[:, _beside_names(blocks, names)]), jnp.asarray(names))


def _name_logits(names: NameVectors, features: HostFeatures, blocks: Sequence[Block]) -> HostFeatures:
    """On the host, where a new shape costs no compilation."""
    return _NAME_SCALE * unit_length(features[:, _beside_names(blocks, names)]) @ names.T


def _beside_names(blocks: Sequence[Block], names: NameVectors) -> slice:
    if not names.size:
        return slice(0)
    return next(part for block, part in zip(blocks, columns(blocks), strict=True) if block.matches_names)


def _weight_of_names_alone(name_logits: HostFeatures, labels: HostLabels) -> float:
    """No example went into the names' logits, so even one to a class can test them."""
    if not name_logits.any():
        return 0
    weights = np.linspace(0, 1, 11)
    owns = (scipy.special.softmax(weight * name_logits, 1)[np.arange(len(labels)), labels] for weight in weights)
    likelihoods = np.array([np.log(own + MISFILED_SHARE / name_logits.shape[1]).sum() for own in owns])
    return weights[np.argmax(likelihoods - _NAME_PRICE * weights)]


def _likeliest_weights(
    evidence: Float[np.ndarray, "2 examples ways"], labels: HostLabels, prior_scale: float, prior_name_weight: float
) -> tuple[float, float]:
    """The factors of the margins and of the names' logits. A few misfiled examples move neither."""
    if not len(labels):
        return prior_scale, prior_name_weight
    rows, floor = np.arange(len(labels)), MISFILED_SHARE / evidence.shape[2]

    def cost(point: np.ndarray) -> tuple[float, np.ndarray]:
        surprise, name_weight = point
        name_surprise = (name_weight - prior_name_weight) / _NAME_SPREAD
        scale = prior_scale * np.exp(_SCALE_SPREAD * surprise)
        chances = scipy.special.softmax(scale * evidence[0] + name_weight * evidence[1], 1)
        own = chances[rows, labels]
        slopes = ((evidence * chances).sum(2) - evidence[:, rows, labels]) @ (own / (own + floor))
        value = -np.log(own + floor).sum() + surprise**2 / 2 + name_surprise**2 / 2
        return value, np.array([slopes[0] * scale * _SCALE_SPREAD + surprise, slopes[1] + name_surprise / _NAME_SPREAD])

    surprise, name_weight = scipy.optimize.minimize(
        cost, np.array([0, prior_name_weight]), jac=True, bounds=[(-12, 6), (0, 1)]
    ).x
    return prior_scale * np.exp(_SCALE_SPREAD * surprise), name_weight


def _handicap(name_logits: HostFeatures, present: np.ndarray) -> float:
    """Enough that the classes with only a name would take few of the other classes' examples."""
    if present.all() or not present.any():
        return 0
    leads = name_logits[:, ~present].max(1) - scipy.special.logsumexp(name_logits[:, present], 1)
    return max(float(np.quantile(leads, _KEPT_FROM_NAMES)), 0)
