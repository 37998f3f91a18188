"""The score below which an image belongs to no known class."""

import functools

import jax
import numpy as np
from jaxtyping import Array, Float

from fewshot_jax.data.image_set import ImageSet
from fewshot_jax.evaluation.batches import in_batches
from fewshot_jax.evaluation.features import embed_rows
from fewshot_jax.models.network import Features, FewShotNetwork, Variables, infer

ACCEPTED_SHARE = 0.95
MOST_PAIRS = 256
_PAIRS_IN_A_CALL = 16


@functools.partial(jax.jit, static_argnums=0)
def _diagonal(network: FewShotNetwork, variables: Variables, classes: Features, queries: Features) -> Array:
    return infer(network, variables, "score", classes, queries).diagonal()


def paired_logits(
    network: FewShotNetwork, variables: Variables, classes: np.ndarray, queries: np.ndarray
) -> Float[np.ndarray, "pairs"]:
    """Each query's logit against the class at its own index."""
    return in_batches(functools.partial(_diagonal, network, variables), _PAIRS_IN_A_CALL, classes, queries)


def lower_bound(logits: Float[np.ndarray, "pairs"]) -> float:
    """What a new pair's logit exceeds with probability ACCEPTED_SHARE, whatever their distribution."""
    return float(np.quantile(logits, 1 - ACCEPTED_SHARE, method="weibull"))


def one_shot_threshold(network: FewShotNetwork, variables: Variables, image_set: ImageSet, trained_shots: int) -> float:
    """From pairs of images of one class, for classifiers with too few examples to calibrate their own."""
    labels, rows = image_set.labels, image_set.rows
    firsts = np.flatnonzero(labels[:-1] == labels[1:])
    firsts = firsts[np.linspace(0, len(firsts) - 1, MOST_PAIRS).astype(int)]
    examples, queries = (embed_rows(network, variables, image_set.images, rows[firsts + each]) for each in (0, 1))
    classes = network.merge_shots(examples[:, None], trained_shots)
    return lower_bound(paired_logits(network, variables, classes, queries))
