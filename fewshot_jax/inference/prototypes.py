"""From examples' features to classes, and to the threshold for 'unknown'."""

import numpy as np
from jaxtyping import Float, Int

from fewshot_jax.evaluation.calibration import MOST_PAIRS, lower_bound
from fewshot_jax.heads.base import PADDING
from fewshot_jax.inference.embedder import Embedder

ExampleFeatures = Float[np.ndarray, "examples *features"]

# With fewer, a 5% quantile is no more than the lowest one.
FEWEST_CALIBRATION_EXAMPLES = 20


def members_of(classes: Int[np.ndarray, "examples"]) -> list[np.ndarray]:
    return np.split(np.argsort(classes, kind="stable"), np.cumsum(np.bincount(classes))[:-1])


def calibrate(embedder: Embedder, features: ExampleFeatures, members: list[np.ndarray]) -> float:
    """The logit that most examples reach against the other examples of their class."""
    left_out = [(example, group) for group in members if len(group) > 1 for example in group]
    stored = -np.inf if embedder.stored.threshold is None else embedder.stored.threshold
    if len(left_out) < FEWEST_CALIBRATION_EXAMPLES:
        return stored
    chosen = [left_out[index] for index in np.unique(np.linspace(0, len(left_out) - 1, MOST_PAIRS).astype(int))]
    logits = []
    for example, group in chosen:
        state = embedder.model.fit(features[group], np.where(group == example, PADDING, 0), 1)
        logits.append(embedder.model.logits(state, features[[example]])[0, 0])
    return lower_bound(np.array(logits))
