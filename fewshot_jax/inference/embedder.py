"""From users' images to a model's features."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array, UInt8

from fewshot_jax.config import updated, usage
from fewshot_jax.config.schema import DataConfig
from fewshot_jax.console import track
from fewshot_jax.data.identity import read_identified
from fewshot_jax.data.images import ImageLike, Pixels, describe, read_pixels
from fewshot_jax.encoders.precision import widened
from fewshot_jax.errors import UserError
from fewshot_jax.models import Model
from fewshot_jax.models.batches import padded
from fewshot_jax.models.frozen import CachedBackbone
from fewshot_jax.models.independence import refuse_dependence
from fewshot_jax.storage.models import StoredModel
from fewshot_jax.threads import map_ahead

Reader = Callable[[ImageLike, DataConfig, str], tuple[Pixels, str]]

ENCODING = ("size", "precision", "patch_share")  # The arguments that change an image's features.
_PIXEL_BATCH = 16


class Embedding(NamedTuple):
    """What a model makes of an image, or of a batch.

    Attributes:
        features: as the model's head reads them.
        untrained: the summary of its pretrained encoder before any training. Training on a few classes forgets
            what other things look like, and this does not. It is None unless the model is pretrained and trained.
    """

    features: Any
    untrained: Any = None


class Embedder:
    """Every batch has one size, so nothing recompiles and an image's features ignore its company.

    Args:
        stored: the model.
        size: another side to read images at, for a pretrained encoder.
        head: another head than the model's own, whose features to give.
        precision: another `model.precision`, for a frozen pretrained encoder.
        patch_share: another `model.patch_share`, likewise.

    Example:
        >>> from fewshot_jax.inference.loading import load_model
        >>> embedder = Embedder(load_model("omniglot"))
        >>> embedder.data.size, embedder.frozen
        (36, None)
    """

    def __init__(
        self,
        stored: StoredModel,
        size: int | None = None,
        head: str | None = None,
        precision: str | None = None,
        patch_share: float | None = None,
    ) -> None:
        changes = {"data.size": size or stored.config.data.size, "head": head or stored.config.head}
        asked = {"model.precision": precision, "model.patch_share": patch_share}
        asked = {key: value for key, value in asked.items() if value is not None}
        self.stored, self.config = stored, updated(stored.config, changes | asked)
        usage.refuse_idle(self.config, list(asked))
        self._arguments = stored, size, head, precision, patch_share
        self.model = Model.of(self.config, stored.variables)
        encoder = self.model.network.encoder
        if self.config.data.size != stored.config.data.size and not (encoder.is_frozen or encoder.is_pretrained):
            raise UserError(
                f"This model reads images at {stored.config.data.size} pixels; only a frozen encoder's size can change."
            )
        self.data = encoder.input_format(self.config.data)
        stored.refuse_other_weights(self.config)
        refuse_dependence(self.config)
        self.backbone = encoder.backbone()
        self.frozen = CachedBackbone(self.backbone, self.data) if self.backbone else None
        # Without a backbone it runs the pretrained weights itself, which would be compiled in as constants.
        self._untrained: Callable[[Any], Any] = jax.jit(encoder.untrained) if self.backbone else encoder.untrained

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        """It is pickled as its arguments, without the compiled functions and the pretrained weights."""
        return type(self), self._arguments

    def features(self, pixels: UInt8[Array | np.ndarray, "batch size size channels"]) -> Embedding:
        """Without the cache, so that it can be traced, and in float32, so that the program runs anywhere."""
        return self._embed(self.backbone.apply(widened(self.backbone.variables), pixels) if self.backbone else pixels)

    def stream(self, images: Sequence[ImageLike], description: str) -> Iterator[Embedding | UserError]:
        """Each image's embedding in order, or the reason that it could not be read."""
        results = self._stream(images, description, _read_unidentified)
        return (each if isinstance(each, UserError) else each[0] for each in results)

    def all(self, images: Sequence[ImageLike], description: str) -> Embedding:
        """The embeddings of at least one image, stacked. An image that cannot be read raises its `UserError`."""
        return self._stacked(images, description, _read_unidentified)[0]

    def identified(self, images: Sequence[ImageLike], description: str) -> tuple[Embedding, list[str]]:
        """`all`, and each image's identity, from one decoding."""
        return self._stacked(images, description, read_identified)

    def _embed(self, inputs: Array | np.ndarray) -> Embedding:
        untrained = self._untrained(inputs) if self.stored.steps else None
        return Embedding(self.model.embed(inputs), untrained)

    def _stream(
        self, images: Sequence[ImageLike], description: str, read: Reader
    ) -> Iterator[tuple[Embedding, str] | UserError]:
        size = self.frozen.batch_size if self.frozen else _PIXEL_BATCH

        def try_to_read(index: int) -> tuple[Pixels, str] | UserError:
            try:
                return read(images[index], self.data, describe(images[index], index))
            except UserError as error:
                return error

        def embed(pixels: list[Pixels]) -> Iterator[Embedding]:
            batch = jax.device_get(self._embed(padded(np.stack(self.frozen(pixels) if self.frozen else pixels), size)))
            for row in range(len(pixels)):
                yield Embedding(*(None if part is None else part[row] for part in batch))

        def read_and_embed(start: int) -> list[tuple[Embedding, str] | UserError]:
            results = [try_to_read(index) for index in range(start, min(start + size, len(images)))]
            embeddings = embed([each[0] for each in results if not isinstance(each, UserError)])
            return [each if isinstance(each, UserError) else (next(embeddings), each[1]) for each in results]

        compiles = not (self.backbone and self.backbone.on_onnx_runtime)
        batches = map_ahead(read_and_embed, range(0, len(images), size), compiles)
        return track(itertools.chain.from_iterable(batches), len(images), description)

    def _stacked(self, images: Sequence[ImageLike], description: str, read: Reader) -> tuple[Embedding, list[str]]:
        identities = []
        for row, (embedding, identity) in enumerate(map(or_raise, self._stream(images, description, read))):
            if row == 0:  # Filled in place: a list and its stacked copy would take twice the memory.
                stacked = jax.tree.map(lambda part: np.empty((len(images), *part.shape), part.dtype), embedding)
            for whole, part in zip(jax.tree.leaves(stacked), jax.tree.leaves(embedding), strict=True):
                whole[row] = part
            identities.append(identity)
        return stacked, identities


def or_raise[Outcome](result: Outcome | UserError) -> Outcome:
    if isinstance(result, UserError):
        raise result
    return result


def _read_unidentified(image: ImageLike, data: DataConfig, name: str) -> tuple[Pixels, str]:
    """A large JPEG file is read much sooner where its identity is not needed."""
    return read_pixels(image, data, name), ""
