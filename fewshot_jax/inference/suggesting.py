"""Which unlabelled photos are most worth a label."""

from typing import Any, NamedTuple

import numpy as np

from fewshot_jax.heads.auto_metric import whitened
from fewshot_jax.inference.deciding import Rule
from fewshot_jax.inference.embedder import Embedding
from fewshot_jax.inference.examples import Examples, rows_of

MOST_SUGGESTIONS = 1000
_MOST_WEIGHED = 2000
_LEAST_DOUBT = 1e-3  # A photo that is unlike all the examples is worth something, however sure the head is.


class Suggestion(NamedTuple):
    """A photo to label: its position among those given, and what the classifier now says of it."""

    index: int  # type: ignore[assignment]
    label: Any
    score: float
    known: bool


def worth_labelling(rule: Rule, examples: Examples, heap: Embedding, count: int) -> list[Suggestion]:
    """One at a time, the photo with the most doubt, times the rarity of its class, times how many it stands for.

    Each choice counts as labelled for the next, so no two are alike, and no class takes them all.
    """
    doubts = np.concatenate([np.where(each.known, 1 - each.score, 1) for each in rule.decisions(heap)])
    # A large heap is thinned at random, with chances in proportion to the doubts.
    draws = np.random.default_rng(0).exponential(size=len(doubts)) / (doubts + _LEAST_DOUBT)
    rows = np.sort(np.argsort(draws)[:_MOST_WEIGHED])
    heap, doubts = rows_of(heap, rows), doubts[rows] + _LEAST_DOUBT
    answers, likeness = rule.decide_all(heap), rule.likeness

    points = whitened(likeness.metric, likeness.features(heap), likeness.blocks)
    closeness, covered = points @ points.T, np.zeros(len(rows), np.float32)
    for start in range(0, len(examples), _MOST_WEIGHED):
        labelled = likeness.features(examples.embedding)[start : start + _MOST_WEIGHED]
        covered = np.maximum(covered, (points @ whitened(likeness.metric, labelled, likeness.blocks).T).max(1))

    counts, classes = likeness.metric.counts.clip(0.5), examples.classes.tolist()
    chosen: list[int] = []
    for _ in range(min(count, len(rows))):
        coverage = (closeness - covered).clip(0).sum(1)
        gains = np.sqrt(doubts * coverage) * (answers.probabilities @ (1 / counts))
        gains[chosen] = -1
        chosen.append(best := int(gains.argmax()))
        covered, counts = np.maximum(covered, closeness[best]), counts + answers.probabilities[best]
    return [
        Suggestion(int(rows[row]), classes[answers.index[row]], float(answers.score[row]), bool(answers.known[row]))
        for row in chosen
    ]
