"""What every few-shot network shares: an encoder, and scoring queries against classes."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

from fewshot_jax.config.schema import ModelConfig
from fewshot_jax.layers.forms import Maps
from fewshot_jax.losses.distances import Vectors
from fewshot_jax.models.encoders import encoder_class

# Pixels from 0 to 255, or a frozen backbone's features.
Images = Shaped[Array, "batch height width channels"]
Features = Float[Array, "batch *features"]
Logits = Float[Array, "queries ways"]
Variables = dict[str, Any]


def infer(network: nn.Module, variables: Variables, method: str, *inputs: Any) -> Any:
    """One of the network's methods, with its stored statistics and no change of state."""
    return network.apply(variables, *inputs, method=method)


def encoder_input(images: Images, config: ModelConfig, dtype: Any) -> Maps:
    if not config.has_frozen_backbone:
        images = images.astype(jnp.promote_types(dtype, jnp.float32)) / 255
        images = ((_dark_on_white(images) if config.strokes else images) - config.pixel_mean) / config.pixel_std
    return jnp.moveaxis(images, 0, 2).astype(dtype)


def _dark_on_white(images: Images) -> Images:
    """Stretches each drawing to full contrast, and inverts it if its ground, the larger part, is dark."""
    darkest, lightest = images.min((1, 2, 3), keepdims=True), images.max((1, 2, 3), keepdims=True)
    images = (images - darkest) / jnp.maximum(lightest - darkest, 1 / 255)
    return jnp.where(images.mean((1, 2, 3), keepdims=True) < 0.5, 1 - images, images)


class FewShotNetwork(nn.Module):
    """Subclasses define `embed` and `score`.

    With `train`, normalisation uses the batch's statistics. Without it, an image's features and
    scores do not depend on the rest of the batch.
    """

    config: ModelConfig
    dtype: Any = jnp.float32

    def setup(self) -> None:
        self.encoder = encoder_class(self.config)(self.config)

    def encode(self, images: Images, train: bool = False) -> Float[Array, "batch rows columns channels"]:
        return jnp.moveaxis(self.encoder(encoder_input(images, self.config, self.dtype), train), 2, 0)

    def embed(self, images: Images, train: bool = False) -> Features:
        return self.encode(images, train)

    def score(self, classes: Features, queries: Features, train: bool = False) -> Logits:
        raise TypeError(f"{type(self).__name__} must define score.")

    def merge_shots(self, support: Vectors, as_if: int | None = None) -> Vectors:
        """From [ways, shots, *features] to each class's features. A sum is scaled to that of `as_if` shots."""
        return support.mean(1) * ((as_if or support.shape[1]) if self.config.shots == "sum" else 1)

    def __call__(
        self,
        support: Shaped[Array, "ways shots height width channels"],
        queries: Images,
        train: bool = False,
        transductive: bool = False,
    ) -> tuple[Logits, Features]:
        """One episode's logits, and the features of its support images and then its queries.

        `transductive` is the published protocol: support, queries and pairs are three batches,
        each normalised by its own statistics, so the queries inform each other.
        """
        ways, shots = support.shape[:2]
        examples = support.reshape(-1, *support.shape[2:])
        if transductive:
            features = jnp.concatenate([self.embed(examples, True), self.embed(queries, True)])
        else:
            # Joined flat: with a last axis of one channel, XLA copies pixel by pixel.
            images = jnp.concatenate([examples.ravel(), queries.ravel()]).reshape(-1, *queries.shape[1:])
            features = self.embed(images, train)
        example_features, query_features = jnp.split(features, [ways * shots])
        classes = self.merge_shots(example_features.reshape(ways, shots, *features.shape[1:]))
        return self.score(classes, query_features, train or transductive), features
