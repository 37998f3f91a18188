"""From examples' features to classes, and to the threshold for 'unknown'."""

import numpy as np
from jaxtyping import Float, Int

from fewshot_jax.evaluation.calibration import MOST_PAIRS, lower_bound, paired_logits
from fewshot_jax.inference.embedder import Embedder

ExampleFeatures = Float[np.ndarray, "examples *features"]

# With fewer, a 5% quantile is no more than the lowest one.
FEWEST_CALIBRATION_EXAMPLES = 20


def members_of(classes: Int[np.ndarray, "examples"]) -> list[np.ndarray]:
    return np.split(np.argsort(classes, kind="stable"), np.cumsum(np.bincount(classes))[:-1])


def merge(embedder: Embedder, examples: ExampleFeatures) -> np.ndarray:
    """One class. A large class gets no head start from a network that sums its shots."""
    return embedder.network.merge_shots(examples[None], embedder.model.config.training_episode.shots)[0]


def calibrate(embedder: Embedder, features: ExampleFeatures, members: list[np.ndarray]) -> float:
    """The logit that most examples reach against the other examples of their class."""
    left_out = [(example, group) for group in members if len(group) > 1 for example in group]
    stored = -np.inf if embedder.model.threshold is None else embedder.model.threshold
    if len(left_out) < FEWEST_CALIBRATION_EXAMPLES:
        return stored
    chosen = [left_out[index] for index in np.unique(np.linspace(0, len(left_out) - 1, MOST_PAIRS).astype(int))]
    rests = np.stack([merge(embedder, features[group[group != example]]) for example, group in chosen])
    queries = features[[example for example, _ in chosen]]
    return lower_bound(paired_logits(embedder.network, embedder.variables, rests, queries))
