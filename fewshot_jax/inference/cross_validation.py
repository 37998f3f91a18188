"""Answers for a classifier's own examples from heads that have not seen them."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float, Int

from fewshot_jax.heads.auto import AutoHead
from fewshot_jax.heads.auto_blocks import rank_in_class
from fewshot_jax.heads.auto_metric import MOST_HELD_OUT
from fewshot_jax.heads.base import PADDING, State
from fewshot_jax.inference.deciding import QUERIES_IN_A_CALL, Rule
from fewshot_jax.inference.examples import Examples
from fewshot_jax.models.batches import in_batches

Rows = Int[np.ndarray, "rows"]  # Rising positions among the examples.
_Scored = tuple[Rows, Float[np.ndarray, "rows ways"]]

_FOLDS = 5
# From here on, the default head's few weights cannot fit any one example, and need not be chosen again without it.
_FEWEST_FOR_CLOSED_FORM = 150


class HeldOut(NamedTuple):
    """For each tested example, what the head said without it."""

    rows: Rows
    guesses: Int[np.ndarray, "rows"]
    rivals: Int[np.ndarray, "rows"]  # The likeliest class besides its own.
    own: Float[np.ndarray, "rows"]  # Its own class's probability.
    shortfall: float  # How many times more examples the whole set has than those heads had.


@dataclasses.dataclass(frozen=True, eq=False)
class CrossValidation:
    """Fits the head of `rule` again, on parts of the examples that it was fitted to."""

    examples: Examples
    rule: Rule

    def counts(self, rows: Rows) -> Int[np.ndarray, "ways"]:
        return np.bincount(self.examples.numbers[rows], minlength=len(self.examples.classes))

    def testable(self, taught: Rows, rows: Rows) -> Rows:
        """Those of `rows` whose class has another example among `taught`."""
        return rows[self.counts(taught)[self.examples.numbers[rows]] > np.isin(rows, taught)]

    def held_out(self, taught: Rows, tested: Rows) -> HeldOut:
        """Each of `tested`, which must be `testable`, by a head that learned from `taught` without it."""
        labels, counts = self.examples.numbers, self.counts(taught)
        sizes = counts[labels[tested]]
        if isinstance(self.rule.model.network.head, AutoHead) and len(taught) >= _FEWEST_FOR_CLOSED_FORM:
            # Only the example's own class is short of one, which costs about half of what it would in all.
            scored, shortfalls = self._in_closed_form(taught, tested), np.sqrt(sizes / (sizes - 1).clip(1))
        else:
            folds = rank_in_class(labels[tested]) % _FOLDS
            parts = [tested[folds == fold] for fold in np.unique(folds)]
            rests = [np.setdiff1d(taught, part) for part in parts]
            scored = (each for pair in zip(rests, parts, strict=True) for each in self.scored(*pair))
            shortfalls = sizes / np.array([self.counts(rest) for rest in rests])[folds, labels[tested]].clip(1)

        guesses, rivals, own = np.zeros(len(labels), int), np.zeros(len(labels), int), np.zeros(len(labels))
        for rows, logits in scored:
            logits, truths = np.where(counts > 0, logits, -np.inf).astype(float), (np.arange(len(rows)), labels[rows])
            guesses[rows], own[rows] = logits.argmax(1), scipy.special.softmax(logits, 1)[truths]
            logits[truths] = -np.inf
            rivals[rows] = logits.argmax(1)
        return HeldOut(tested, guesses[tested], rivals[tested], own[tested], float(shortfalls.mean()))

    def scored(self, taught: Rows, tested: Rows, state: State = None) -> Iterator[_Scored]:
        """The logits of `tested`, some at a time, by a head that learned from all of `taught`."""
        model, features = self.rule.model, self.examples.embedding.features
        logits = functools.partial(model.logits, self._fit(taught) if state is None else state)
        for rows in _in_chunks(tested):
            size = len(rows) if model.network.head.transductive else QUERIES_IN_A_CALL
            yield rows, np.where(self.counts(taught) > 0, in_batches(logits, size, features[rows]), -np.inf)

    def _in_closed_form(self, taught: Rows, tested: Rows) -> Iterator[_Scored]:
        head, state, examples = AutoHead(blocks=self.rule.blocks), self._fit(taught), self.examples
        for rows in _in_chunks(np.intersect1d(tested, taught)):
            yield rows, head.held_out_logits(state, examples.embedding.features[rows], examples.numbers[rows])
        yield from self.scored(taught, np.setdiff1d(tested, taught), state)

    def _fit(self, taught: Rows) -> State:
        model, features, labels = self.rule.model, self.examples.embedding.features, self.examples.numbers
        if len(taught) == len(labels):
            return self.rule.state
        if model.network.head.compiled:  # One shape compiles once.
            labels = np.where(np.isin(np.arange(len(labels)), taught), labels, PADDING)
        else:
            features, labels = features[taught], labels[taught]
        return model.fit(features, labels, len(self.examples.classes), self.examples.name_vectors)


def _in_chunks(rows: Rows) -> list[Rows]:
    return np.array_split(rows, -(-len(rows) // MOST_HELD_OUT)) if len(rows) else []
