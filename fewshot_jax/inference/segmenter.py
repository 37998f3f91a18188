"""Cutting the common object out of a set of photos."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from PIL import Image

from fewshot_jax.console import track
from fewshot_jax.data.images import ImageLike, describe, read_image, read_pixels
from fewshot_jax.encoders.checkpoints import load_backbone
from fewshot_jax.errors import UserError
from fewshot_jax.inference.loading import load_model
from fewshot_jax.segmentation import groups as cosegmentation
from fewshot_jax.segmentation.masks import Mask, at_size
from fewshot_jax.segmentation.network import Description, build_cosegnet
from fewshot_jax.threads import map_ahead

MOST_PHOTOS = 2000


class Segmentation(NamedTuple):
    image: Image.Image  # Upright, at its own size.
    mask: Mask
    found: bool  # False, with an empty mask, if the photo does not hold the group's object.

    def cutout(self) -> Image.Image:
        cut = self.image.convert("RGBA")
        cut.putalpha(Image.fromarray(self.mask))
        return cut


class CoSegmenter:
    """`model` is a co-segmentation run's folder, or the ready model."""

    def __init__(self, model: str | Path = "coseg") -> None:
        stored = load_model(model)
        if stored.config.method != "cosegment":
            raise UserError(f"{model} is a {stored.config.method} model, and does not segment.")
        stored.refuse_other_weights(stored.config)
        self._network, self._variables = build_cosegnet(stored.config), jax.device_put(stored.variables)
        self._backbone = load_backbone(stored.config.model.encoder) if self._network.encoder.is_frozen else None
        self._data = stored.config.data

    def segment(self, images: Iterable[ImageLike]) -> list[Mask]:
        """A mask for each photo, at its own size and as it is seen upright."""
        return [each.mask for each in self.stream(images)]

    def stream(self, images: Iterable[ImageLike]) -> Iterator[Segmentation]:
        """The same with more detail, one photo at a time. All are read before the first is given."""
        sources = list(images)
        if not 2 <= len(sources) <= MOST_PHOTOS:
            raise UserError(f"Co-segmentation takes from 2 to {MOST_PHOTOS:,} photos, not {len(sources):,}.")
        count, names = len(sources), [describe(source, index) for index, source in enumerate(sources)]
        read = map_ahead(lambda index: read_pixels(sources[index], self._data, names[index]), range(count))
        pixels = list(track(read, count, "Reading"))
        described = list(track(map_ahead(self._describe, pixels), count, "Encoding"))
        results = cosegmentation.segment_group(self._network, self._variables, described, pixels.__getitem__)
        for source, (probabilities, found) in zip(sources, track(results, count, "Segmenting"), strict=True):
            image = read_image(source)
            yield Segmentation(image, at_size(probabilities, *image.size), found)

    def _describe(self, pixels: np.ndarray) -> Description:
        backbone = self._backbone
        inputs = cosegmentation.backbone_patches(backbone.module, backbone.variables, pixels) if backbone else pixels
        return jax.block_until_ready(cosegmentation.describe(self._network, self._variables, inputs))
