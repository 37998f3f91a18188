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
from fewshot_jax.encoders.checkpoints import load_backbone
from fewshot_jax.errors import UserError
from fewshot_jax.evaluation.batches import padded
from fewshot_jax.evaluation.features import embed
from fewshot_jax.evaluation.frozen import class_tokens
from fewshot_jax.methods import build_method
from fewshot_jax.methods.episodic import EpisodicMethod
from fewshot_jax.models.network import Features
from fewshot_jax.storage.models import StoredModel
from fewshot_jax.threads import map_ahead

Outcome = TypeVar("Outcome")


class Embedder:
    """Every batch has one size, so nothing recompiles and an image's features ignore its company."""

    def __init__(self, model: StoredModel, size: int | None = None) -> None:
        frozen = model.config.model.has_frozen_backbone
        if size and not frozen and size != model.config.data.size:
            raise UserError(
                f"This model reads images at {model.config.data.size} pixels; only DINOv2's size can change."
            )
        method = build_method(updated(model.config, {"data.size": size or model.config.data.size}))
        if not isinstance(method, EpisodicMethod):
            raise UserError(f"A {model.config.method} model does not classify images.")
        self.model, self.network, self.variables = model, method.network, jax.device_put(model.variables)
        self.data = method.config.model_input
        self.backbone = load_backbone(model.config.model.encoder) if frozen else None
        # On a CPU, each core works fastest on a photo of its own.
        self._batch_size = 1 if self.backbone and jax.default_backend() == "cpu" else 16

    def features(self, pixels: UInt8[Array | np.ndarray, "batch size size channels"]) -> Features:
        inputs = class_tokens(self.backbone.module, self.backbone.variables, pixels) if self.backbone else pixels
        return embed(self.network, self.variables, inputs)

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
