"""Which unlabelled photos are most worth a label."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from fewshot_jax.heads.auto_metric import whitened
from fewshot_jax.inference.known import Likeness

_MOST_WEIGHED = 2000


class Suggestion(NamedTuple):
    """A photo to label: its position among those given, and what the classifier now says of it."""

    index: int  # type: ignore[assignment]
    label: Any
    score: float
    known: bool


def worth_labelling(
    likeness: Likeness,
    examples: Float[np.ndarray, "examples width"],
    heap: Float[np.ndarray, "photos width"],
    doubts: Float[np.ndarray, "photos"],
    count: int,
) -> list[int]:
    """Greedily, the photo that brings the most doubt nearer to a label than it was, so no two are alike."""
    rng = np.random.default_rng(0)
    rows = np.sort(np.argsort(rng.exponential(size=len(heap)) / (doubts + 1e-3))[: max(_MOST_WEIGHED, 2 * count)])
    points = whitened(likeness.metric, heap[rows], likeness.blocks)
    closeness, covered = points @ points.T, np.zeros(len(rows))
    for start in range(0, len(examples), _MOST_WEIGHED):
        labelled = whitened(likeness.metric, examples[start : start + _MOST_WEIGHED], likeness.blocks)
        covered = np.maximum(covered, (points @ labelled.T).max(1))
    chosen: list[int] = []
    for _ in range(min(count, len(rows))):
        gains = (closeness - covered).clip(0) @ doubts[rows]
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        covered = np.maximum(covered, closeness[chosen[-1]])
    return rows[chosen].tolist()
