"""A frozen backbone's features, cached for whole sets."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable

import numpy as np

from fewshot_jax.config.schema import DataConfig
from fewshot_jax.console import track
from fewshot_jax.data.cache import Classes, cached_image_set, digest
from fewshot_jax.data.image_set import ImageSet
from fewshot_jax.data.images import read_image, to_pixels
from fewshot_jax.encoders.base import Encoder
from fewshot_jax.threads import map_ahead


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


def network_inputs(image_set: ImageSet, encoder: Encoder, data: DataConfig) -> ImageSet:
    """The set as the network reads it: its pixels, or what the encoder's backbone gives for them."""
    if not (backbone := encoder.backbone()):
        return image_set
    data = encoder.input_format(data)

    def compute(image: np.ndarray) -> np.ndarray:
        pixels = to_pixels(read_image(image), data.size, data.channels)  # The source has padded or cropped it.
        return np.asarray(backbone.apply(backbone.variables, pixels[None]))[0]

    return cached_features(image_set, ["features", backbone.fingerprint, backbone.recipe, data.size], compute)
