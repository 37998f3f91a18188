"""How far to trust a classifier, from its examples alone."""

import dataclasses
import functools
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import scipy
from jaxtyping import Bool, Float

from fewshot_jax.heads.auto_blocks import rank_in_class
from fewshot_jax.heads.auto_metric import MOST_HELD_OUT
from fewshot_jax.inference.cross_validation import CrossValidation, HeldOut, Rows
from fewshot_jax.inference.embedder import Embedder
from fewshot_jax.inference.known import Share
from fewshot_jax.inference.ready import RECIPES
from fewshot_jax.inference.suspects import Duplicate, Suspect, misfiling_doubts, near_duplicates, stranger_share

# The odds of a right answer beyond chance grow as about this power of the examples in each class.
_GROWTH_POWER = 0.75
_GOOD_ENOUGH = 0.9
_MOST_TESTED = 2000
_LARGEST_GROWTH_STEP = 32
_MOST_GROWTH_DRAWS = 8


class Estimate(NamedTuple):
    """The accuracy to expect on new photos like the examples. As a string, it is one line for a person.

    Attributes:
        accuracy: from 0 to 1. It is None, as are `low` and `high`, where no example can be held out.
        low: the lower end of its 95% interval.
        high: the upper end.
        advice: the next thing to try, or why there is no estimate. It is empty where the accuracy is high.

    Example:
        >>> print(Estimate(0.95, 0.88, 0.99, ""))
        Expected accuracy: 95% (95% interval 88% to 99%).
    """

    accuracy: float | None
    low: float | None
    high: float | None
    advice: str

    def __str__(self) -> str:
        if self.accuracy is None:
            return f"No estimate of the accuracy. {self.advice}"
        line = f"Expected accuracy: {self.accuracy:.0%} (95% interval {self.low:.0%} to {self.high:.0%})."
        return f"{line} {self.advice}".rstrip()


class ClassAccuracy(NamedTuple):
    """The share of a class's examples that were rightly classified while held out, or None if none could be."""

    label: Any
    examples: int
    accuracy: float | None


class Confusion(NamedTuple):
    """How many held-out examples of one class were taken for another."""

    truth: Any
    guess: Any
    count: int  # type: ignore[assignment]


class Growth(NamedTuple):
    """The accuracy with this many examples of each class."""

    examples: int
    accuracy: float


@dataclasses.dataclass(frozen=True, eq=False)
class Check:
    """What `FewShotClassifier.check` finds.

    Attributes:
        estimate: the accuracy to expect. `accuracy`, `low` and `high` are its own.
        classes: in the order of `classes_`.
        confusions: the largest first.
        guesses: what each example was taken for while held out, or None if it could not be.
        growth: up to the present number of examples, whose accuracy is the estimate's.
        strangers: the share of an unseen class of the same domain that would pass as known.
        doubts: for each example, the probability that it is misfiled.
        suspects: the examples that are worth a look, the likeliest first.
        duplicates: pairs of examples that are nearly one picture, the likest first.
    """

    estimate: Estimate
    classes: list[ClassAccuracy]
    confusions: list[Confusion]
    guesses: list[Any]
    growth: list[Growth]
    strangers: float | None
    doubts: Float[np.ndarray, "examples"]
    suspects: list[Suspect]
    duplicates: list[Duplicate]

    @property
    def accuracy(self) -> float | None:
        return self.estimate.accuracy

    @property
    def low(self) -> float | None:
        return self.estimate.low

    @property
    def high(self) -> float | None:
        return self.estimate.high


@dataclasses.dataclass(frozen=True, eq=False)
class Checker:
    """Works out each finding once, when it is first asked for."""

    embedder: Embedder
    validation: CrossValidation
    threshold: Share | float | None

    @functools.cached_property
    def estimate(self) -> Estimate:
        if np.count_nonzero(self._counts) < 2:
            return Estimate(None, None, None, "It takes examples of two classes.")
        if not len(self._testable):
            if self._is_trained_on.any():
                return Estimate(
                    None, None, None, "The model was trained on these examples: see the verdict of its run."
                )
            return Estimate(None, None, None, "It takes two examples of a class that are not near copies: add some.")
        held_out, count = self._sample, len(self._sample.rows)
        accuracy = self._grown(self._hits(held_out).mean(), held_out.shortfall)
        # Clopper and Pearson's interval. Its caution makes up for the tests not being independent.
        right, wrong = accuracy * count, (1 - accuracy) * count
        low = scipy.special.betaincinv(right, wrong + 1, 0.025) if right else 0
        high = scipy.special.betaincinv(right + 1, wrong, 0.975) if wrong else 1
        return Estimate(accuracy, float(low), float(high), self._advice(accuracy))

    @functools.cached_property
    def check(self) -> Check:
        examples, classes = self.validation.examples, self.validation.examples.classes.tolist()
        guesses: list[Any] = [None] * len(examples)
        truths, guessed = np.zeros((2, 0), int)
        if self.estimate.accuracy is not None:
            is_whole = len(self._testable) <= _MOST_TESTED
            held_out = self._sample if is_whole else self.validation.held_out(self._distinct, self._testable)
            truths, guessed = examples.numbers[held_out.rows], held_out.guesses
            for row, guess in zip(held_out.rows, guessed, strict=True):
                guesses[row] = classes[guess]
        tested, right = (np.bincount(each, minlength=len(classes)) for each in (truths, truths[truths == guessed]))
        mistakes = Counter(zip(truths[truths != guessed], guessed[truths != guessed], strict=True))
        doubts, suspects = misfiling_doubts(self.validation)
        return Check(
            estimate=self.estimate,
            classes=[
                ClassAccuracy(label, int(count), float(hits / tries) if tries else None)
                for label, count, hits, tries in zip(classes, self._counts, right, tested, strict=True)
            ],
            confusions=[Confusion(classes[a], classes[b], count) for (a, b), count in mistakes.most_common()],
            guesses=guesses,
            growth=self._growth(),
            strangers=stranger_share(self.validation, self.embedder, self.threshold),
            doubts=doubts,
            suspects=suspects,
            duplicates=near_duplicates(self.validation, across_classes=True),
        )

    @functools.cached_property
    def _counts(self) -> np.ndarray:
        return self.validation.counts(np.arange(len(self.validation.examples)))

    @functools.cached_property
    def _distinct(self) -> Rows:
        """An example's near copy would vouch for it, where a new photo has none."""
        copies = [each.second for each in near_duplicates(self.validation, across_classes=False)]
        return np.setdiff1d(np.arange(len(self.validation.examples)), copies)

    @functools.cached_property
    def _is_trained_on(self) -> Bool[np.ndarray, "examples"]:
        examples, trained_on = self.validation.examples, self.embedder.stored.trained_on
        if not trained_on.images:  # Formats 1 and 2 recorded only the classes.
            return np.isin([str(label) for label in examples.labels], trained_on.names)
        return trained_on.has_seen([identity or "0" * 32 for identity in examples.identities])

    @functools.cached_property
    def _testable(self) -> Rows:
        return self.validation.testable(self._distinct, self._distinct[~self._is_trained_on[self._distinct]])

    @functools.cached_property
    def _sample(self) -> HeldOut:
        return self.validation.held_out(self._distinct, _some(self._testable, _MOST_TESTED))

    def _hits(self, held_out: HeldOut) -> np.ndarray:
        return held_out.guesses == self.validation.examples.numbers[held_out.rows]

    def _grown(self, accuracy: float, factor: float) -> float:
        """The accuracy with `factor` times the examples. What is no better than chance stays so."""
        skill = max(accuracy - 1 / np.count_nonzero(self._counts), 0)
        gained = skill * (factor**_GROWTH_POWER - 1)
        return float(1 - (1 - accuracy) * (1 - accuracy + skill) / (1 - accuracy + skill + gained))

    def _advice(self, accuracy: float) -> str:
        network, encoder = self.embedder.model.network, self.embedder.config.model.encoder
        if accuracy >= _GOOD_ENOUGH:
            return ""
        if network.encoder.is_pretrained and not self.embedder.stored.steps:
            if network.head_name != "auto":
                return "Next, try the head auto."
            if encoder != RECIPES["accurate"]:
                return "Next, try the model accurate, or add examples."
        if accuracy < 1.25 / np.count_nonzero(self._counts):
            return "That is little better than guessing: check the labels, or try another model."
        return "Next, look at what check finds, and add examples of the classes that it confuses."

    def _growth(self) -> list[Growth]:
        if self.estimate.accuracy is None:
            return []
        labels, rng = self.validation.examples.numbers, np.random.default_rng(0)
        counts = self.validation.counts(self._distinct)
        present, growth = int(np.median(counts[labels[self._testable]])), []
        for shots in 2 ** np.arange(int(np.log2(min(present - 1, _LARGEST_GROWTH_STEP))) + 1):
            hits: list[bool] = []
            for _ in range(_MOST_GROWTH_DRAWS):
                shuffled = rng.permutation(self._distinct)
                taught = np.sort(shuffled[rank_in_class(labels[shuffled]) < shots])
                for rows, logits in self.validation.scored(
                    taught, _some(np.setdiff1d(self._testable, taught), MOST_HELD_OUT)
                ):
                    hits += (logits.argmax(1) == labels[rows]).tolist()
                if len(hits) >= MOST_HELD_OUT // 2:
                    break
            growth += [Growth(int(shots), float(np.mean(hits)))] if hits else []
        return [*growth, Growth(present, self.estimate.accuracy)]


def _some(rows: Rows, most: int) -> Rows:
    return np.sort(np.random.default_rng(0).permutation(rows)[:most])
