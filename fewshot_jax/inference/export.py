"""A fitted classifier as a StableHLO program that needs JAX alone."""

import json
from collections.abc import Callable, Hashable
from pathlib import Path

import jax
import jax.numpy as jnp
from jaxtyping import Array

from fewshot_jax.data.images import pixel_format
from fewshot_jax.files import write_whole
from fewshot_jax.inference.embedder import Embedder
from fewshot_jax.inference.labels import to_json
from fewshot_jax.layers import plain_forms
from fewshot_jax.storage.migrations import FORMAT_VERSION


def export_classifier(
    path: Path,
    embedder: Embedder,
    decide: Callable[[Array], tuple[Array, Array]],
    threshold: float,
    labels: list[Hashable],
) -> None:
    description = {
        "format": FORMAT_VERSION,
        "labels": json.loads(to_json(labels)),
        **pixel_format(embedder.data),
    }

    def classify(pixels: Array) -> dict[str, Array]:
        probabilities, logit = decide(embedder.features(pixels))
        index, score = probabilities.argmax(1), probabilities.max(1)
        return {"index": index, "score": score, "known": logit >= threshold, "probabilities": probabilities}

    shape = jax.export.symbolic_shape("batch, {size}, {size}, {channels}".format(**description))
    with plain_forms():
        exported = jax.export.export(jax.jit(classify), platforms=("cpu", "cuda", "tpu"))(
            jax.ShapeDtypeStruct(shape, jnp.uint8)
        )
    write_whole(path, bytes(exported.serialize()))
    write_whole(path.with_name(f"{path.name}.json"), json.dumps(description).encode())
