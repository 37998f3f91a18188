"""From users' images to a model's features."""

import itertools
from collections.abc import Iterator, Sequence
from typing import TypeVar

import jax
import numpy as np
from jaxtyping import Array, UInt8

from fewshot_jax.config import updated
from fewshot_jax.console import track
from fewshot_jax.data.images import ImageLike, describe, read_pixels
from fewshot_jax.encoders.base import Features
from fewshot_jax.errors import UserError
from fewshot_jax.models import Model
from fewshot_jax.models.batches import padded
from fewshot_jax.models.independence import refuse_dependence
from fewshot_jax.storage.models import StoredModel
from fewshot_jax.threads import map_ahead

Outcome = TypeVar("Outcome")


class Embedder:
    """Every batch has one size, so nothing recompiles and an image's features ignore its company."""

    def __init__(self, stored: StoredModel, size: int | None = None, head: str | None = None) -> None:
        changes = {"data.size": size or stored.config.data.size, "head": head or stored.config.head}
        self.stored, self.config = stored, updated(stored.config, changes)
        self.model = Model.of(self.config, stored.variables)
        encoder = self.model.network.encoder
        if size and not encoder.is_frozen and size != stored.config.data.size:
            raise UserError(
                f"This model reads images at {stored.config.data.size} pixels; only a frozen encoder's size can change."
            )
        self.data = encoder.input_format(self.config.data)
        stored.refuse_other_weights(self.config)
        refuse_dependence(self.config)
        self.backbone = encoder.backbone()
        # On a CPU, each core works fastest on a photo of its own.
        self._batch_size = 1 if self.backbone and jax.default_backend() == "cpu" else 16

    def features(self, pixels: UInt8[Array | np.ndarray, "batch size size channels"]) -> Features:
        return self.model.embed(self.backbone.apply(self.backbone.variables, pixels) if self.backbone else pixels)

    def stream(self, images: Sequence[ImageLike], description: str) -> Iterator[np.ndarray | UserError]:
        """Each image's features in order, or the reason that it could not be read."""

        def read(index: int) -> np.ndarray | UserError:
            try:
                return read_pixels(images[index], self.data, describe(images[index], index))
            except UserError as error:
                return error

        def embed_batch(start: int) -> list[np.ndarray | UserError]:
            results = [read(index) for index in range(start, min(start + self._batch_size, len(images)))]
            pixels = [each for each in results if isinstance(each, np.ndarray)]
            features = iter(np.asarray(self.features(padded(np.stack(pixels), self._batch_size))) if pixels else ())
            return [each if isinstance(each, UserError) else next(features) for each in results]

        batches = map_ahead(embed_batch, range(0, len(images), self._batch_size))
        return track(itertools.chain.from_iterable(batches), len(images), description)

    def all(self, images: Sequence[ImageLike], description: str) -> np.ndarray:
        return np.stack([or_raise(each) for each in self.stream(images, description)])


def or_raise(result: Outcome | UserError) -> Outcome:
    if isinstance(result, UserError):
        raise result
    return result
