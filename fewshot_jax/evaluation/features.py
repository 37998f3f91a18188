"""Embedding many images and scoring many pairs, in batches of fixed shape and bounded size."""

import functools
import math
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Float, Int

from fewshot_jax.evaluation.batches import in_batches, padded
from fewshot_jax.models.network import Features, FewShotNetwork, Images, Logits, Variables, infer
from fewshot_jax.models.prototype import ORIENTATIONS

_PIXELS_IN_A_BATCH = 128 * 28 * 28
# Arrays of about this many numbers stay in a CPU's cache.
_PAIR_FEATURES_AT_ONCE = 2**21


@functools.partial(jax.jit, static_argnums=0)
def embed(network: FewShotNetwork, variables: Variables, images: Images) -> Features:
    return infer(network, variables, "embed", images)


def batch_size(network: FewShotNetwork, images: np.ndarray) -> int:
    views = ORIENTATIONS if network.config.all_orientations else 1
    return min(max(_PIXELS_IN_A_BATCH // (views * math.prod(images.shape[1:3])), 1), 256)


def embed_rows(
    network: FewShotNetwork,
    variables: Variables,
    images: np.ndarray,
    rows: Int[np.ndarray, "count"],
    change: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> Float[np.ndarray, "count *features"]:
    variables = jax.device_put(variables)
    return in_batches(lambda rows: embed(network, variables, change(images[rows])), batch_size(network, images), rows)


def score_in_chunks(network: FewShotNetwork, variables: Variables, classes: Features, queries: Features) -> Logits:
    """Inductive scores, a few queries at a time where pairs of maps would be large."""

    def score(queries: Features) -> Logits:
        return infer(network, variables, "score", classes, queries)

    # Distances between vectors form no array of pairs, and an export's batch size is a symbol.
    if classes.ndim == 2 or jax.export.is_symbolic_dim(queries.shape[0]):
        return score(queries)
    # Each chunk convolves the classes anew, which would dominate with fewer than eight queries.
    if (chunks := math.ceil(len(queries) / max(_PAIR_FEATURES_AT_ONCE // classes.size, 8))) == 1:
        return score(queries)
    stacked = padded(queries, chunks * math.ceil(len(queries) / chunks)).reshape(chunks, -1, *queries.shape[1:])
    return jax.lax.map(score, stacked).reshape(-1, len(classes))[: len(queries)]
