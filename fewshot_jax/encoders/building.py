"""From `model.encoder` and `model.frozen` to an encoder."""

import functools
import hashlib
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from fewshot_jax.config import parts, registry
from fewshot_jax.config.parts import setting, supplied
from fewshot_jax.config.schema import Config, DataConfig
from fewshot_jax.encoders.base import Backbone, Encoder, Features, Images, Variables, infer


def build_encoder(config: Config, **given: Any) -> Encoder:
    kind = registry.encoder_class(config.model.encoder)
    encoder = parts.build(kind, config.model.encoder, config, **given)
    if config.model.frozen and not encoder.is_frozen:
        data = encoder.input_format(config.data)
        return FrozenEncoder(inner=encoder, image_shape=(data.size, data.size, data.channels), frozen=True)
    return encoder


def in_unit_range(pixels: Images, dtype: Any = jnp.float32) -> Images:
    return pixels.astype(jnp.promote_types(dtype, jnp.float32)) / 255


class FrozenEncoder(Encoder):
    """Any encoder, kept at its initial weights: those that its initialisers load, or else random ones."""

    inner: Encoder = supplied()
    image_shape: tuple[int, int, int] = supplied()
    frozen: bool | None = setting("model.frozen")

    def __call__(self, features: Features, train: bool = False) -> Features:
        return features

    @property
    def is_frozen(self) -> bool:
        return True

    @nn.nowrap
    def input_format(self, data: DataConfig) -> DataConfig:
        return self.inner.input_format(data)

    @nn.nowrap
    def backbone(self) -> Backbone:
        return _as_backbone(self.inner, self.image_shape)


@functools.lru_cache(maxsize=1)
def _as_backbone(encoder: Encoder, image_shape: tuple[int, int, int]) -> Backbone:
    def apply(variables: Variables, pixels: Any) -> Features:
        return infer(encoder, variables, in_unit_range(pixels), train=False)

    pixels = jnp.zeros((1, *image_shape), np.uint8)
    variables = jax.jit(functools.partial(encoder.init, train=False))(jax.random.key(0), in_unit_range(pixels))
    # Rounded, since random numbers differ in their last bits from one kind of processor to another.
    sums = [f"{np.abs(leaf).sum(dtype=float):.3g}" for leaf in jax.tree.leaves(jax.device_get(variables))]
    # The program itself, so that no one is served cached features of code that they have since edited.
    program = jax.jit(apply).lower(variables, pixels).as_text()
    fingerprint, recipe = (hashlib.sha256(text.encode()).hexdigest()[:24] for text in (" ".join(sums), program))
    return Backbone(jax.jit(apply), lambda: dict(variables), fingerprint, recipe)
