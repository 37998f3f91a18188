"""A frozen backbone's features: computed from pixels, and cached for whole sets."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable

import jax
import numpy as np
from jaxtyping import Array, Float, UInt8

from fewshot_jax.config import Config
from fewshot_jax.console import track
from fewshot_jax.data.cache import Classes, cached_image_set, digest
from fewshot_jax.data.image_set import ImageSet
from fewshot_jax.data.images import read_image, to_pixels
from fewshot_jax.encoders.checkpoints import load_backbone
from fewshot_jax.encoders.transformer import Dinov2
from fewshot_jax.models.network import Variables
from fewshot_jax.threads import map_ahead


@functools.partial(jax.jit, static_argnums=0)
def class_tokens(
    module: Dinov2, variables: Variables, pixels: UInt8[Array, "batch size size 3"]
) -> Float[Array, "batch 1 1 width"]:
    """Each image's summary, as a map of one position so that any head can read it."""
    return module.apply(variables, pixels, class_token_only=True)[0][:, None]


def cached_features(
    image_set: ImageSet, identity: Iterable[object], compute: Callable[[np.ndarray], np.ndarray]
) -> ImageSet:
    """The same classes with `compute(image)` for each image. `identity` tells computations apart."""

    def build() -> Classes:
        rows = image_set.rows
        features = track(map_ahead(lambda row: compute(image_set.images[row]), rows), len(rows), "Computing features")
        for name, count in zip(image_set.names, image_set.counts, strict=True):
            yield name, itertools.islice(features, count)

    content = digest([*image_set.digests, image_set.starts.tolist(), image_set.counts.tolist()])
    features = cached_image_set([*identity, *image_set.names, int(image_set.starts[0])], content, build)
    return dataclasses.replace(image_set, images=features.images, starts=features.starts)


def class_token_set(image_set: ImageSet, config: Config) -> ImageSet:
    backbone, colour = load_backbone(config.model.encoder), config.model_input

    def compute(image: np.ndarray) -> np.ndarray:
        pixels = to_pixels(read_image(image), colour.size, colour.channels)  # The source has padded or cropped it.
        return np.asarray(class_tokens(backbone.module, backbone.variables, pixels[None]))[0]

    return cached_features(image_set, ["class tokens", backbone.fingerprint, colour.size], compute)
