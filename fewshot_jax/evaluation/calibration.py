"""The logit below which an image belongs to no known class."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fewshot_jax.data.image_set import ImageSet
from fewshot_jax.encoders.base import Features
from fewshot_jax.models import Model
from fewshot_jax.models.batches import in_batches

ACCEPTED_SHARE = 0.95
MOST_PAIRS = 256
_PAIRS_IN_A_CALL = 16


@jax.jit
def _paired_logits(model: Model, examples: Features, queries: Features) -> Float[Array, "pairs"]:
    """Each query's logit against a class of the one example at its own index."""
    return model.logits(model.fit(examples, jnp.arange(len(examples)), len(examples)), queries).diagonal()


def lower_bound(logits: Float[np.ndarray, "pairs"]) -> float:
    """What a new pair's logit exceeds with probability ACCEPTED_SHARE, whatever their distribution."""
    return float(np.quantile(logits, 1 - ACCEPTED_SHARE, method="weibull"))


def one_shot_threshold(model: Model, inputs: ImageSet) -> float | None:
    """From pairs of images of one class, for classifiers with too few examples to calibrate their own."""
    if not (model.network.head.pairwise and model.network.head.compiled):
        return None
    labels, rows = inputs.labels, inputs.rows
    firsts = np.flatnonzero(labels[:-1] == labels[1:])
    firsts = firsts[np.linspace(0, len(firsts) - 1, MOST_PAIRS).astype(int)]
    examples, queries = (model.embed_rows(inputs.images, rows[firsts + each]) for each in (0, 1))
    return lower_bound(in_batches(functools.partial(_paired_logits, model), _PAIRS_IN_A_CALL, examples, queries))
