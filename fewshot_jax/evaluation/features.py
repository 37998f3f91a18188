"""Embedding many images and scoring many pairs, in batches of fixed shape and bounded size."""

import functools
import math
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Float, Int

from fewshot_jax.models.network import Features, FewShotNetwork, Images, Logits, Variables

_PIXELS_IN_A_BATCH = 128 * 28 * 28
# Arrays of about this many numbers stay in a CPU's cache.
_PAIR_FEATURES_AT_ONCE = 2**21


@functools.partial(jax.jit, static_argnums=0)
def embed(network: FewShotNetwork, variables: Variables, images: Images) -> Features:
    return network.apply(variables, images, method="embed")  # type: ignore[return-value]


def batch_size(network: FewShotNetwork, images: np.ndarray) -> int:
    views = 8 if network.config.all_orientations else 1
    return min(max(_PIXELS_IN_A_BATCH // (views * math.prod(images.shape[1:3])), 1), 256)


def padded(array: np.ndarray, length: int) -> np.ndarray:
    """Repeats the last entry up to `length`, so that a short batch needs no compilation of its own."""
    return array[np.minimum(np.arange(length), len(array) - 1)]


def embed_rows(
    network: FewShotNetwork,
    variables: Variables,
    images: np.ndarray,
    rows: Int[np.ndarray, "count"],
    change: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> Float[np.ndarray, "count *features"]:
    size, variables = batch_size(network, images), jax.device_put(variables)
    batches = (change(images[padded(rows[start : start + size], size)]) for start in range(0, len(rows), size))
    # Each is awaited, or the working memory of many batches would be held at once.
    return np.concatenate([np.asarray(embed(network, variables, batch)) for batch in batches])[: len(rows)]


def score_in_chunks(network: FewShotNetwork, variables: Variables, classes: Features, queries: Features) -> Logits:
    """Inductive scores, a few queries at a time where pairs of maps would be large."""

    def score(queries: Features) -> Logits:
        return network.apply(variables, classes, queries, method="score")  # type: ignore[return-value]

    # Each chunk convolves the classes anew, which would dominate with fewer than eight queries.
    chunks = math.ceil(len(queries) / max(_PAIR_FEATURES_AT_ONCE // classes.size, 8))
    if classes.ndim == 2 or chunks == 1:  # Distances between vectors form no array of pairs.
        return score(queries)
    stacked = padded(queries, chunks * math.ceil(len(queries) / chunks)).reshape(chunks, -1, *queries.shape[1:])  # type: ignore[arg-type]
    return jax.lax.map(score, stacked).reshape(-1, len(classes))[: len(queries)]
