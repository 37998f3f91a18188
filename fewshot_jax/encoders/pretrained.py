"""The encoder over a pretrained transformer: its frozen summary of an image, and optional layers on top."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import flax.linen as nn
import jax
from jaxtyping import Array, Float, UInt8

from fewshot_jax.config.parts import setting
from fewshot_jax.config.schema import DataConfig
from fewshot_jax.encoders import checkpoints
from fewshot_jax.encoders.base import Backbone, Encoder, Features, Variables
from fewshot_jax.encoders.transformer import PATCH
from fewshot_jax.encoders.vision import VisionTower
from fewshot_jax.errors import UserError


@functools.partial(jax.jit, static_argnums=0)
def _class_tokens(
    module: VisionTower, variables: Variables, pixels: UInt8[Array, "batch size size 3"]
) -> Float[Array, "batch width"]:
    return module.apply(variables, pixels, class_token_only=True)[0][:, 0]


class PretrainedEncoder(Encoder):
    """`depth` residual layers, which start as the identity, on the checkpoint's features."""

    names: ClassVar[tuple[str, ...]] = checkpoints.HUB_NAMES

    checkpoint: str = setting("model.encoder")
    width: int = setting("model.width")
    depth: int = setting("model.depth")

    @nn.compact
    def __call__(self, features: Features, train: bool = False) -> Features:
        features = features.astype(self.dtype)
        for number in range(1, self.depth + 1):
            hidden = nn.gelu(nn.Dense(self.width, dtype=self.dtype, name=f"down{number}")(features))
            up = nn.Dense(features.shape[-1], kernel_init=nn.initializers.zeros, dtype=self.dtype, name=f"up{number}")
            features += up(hidden)
        return features

    @classmethod
    def recognises(cls, name: str) -> bool:
        return "dinov2" in name or Path(name).name != name

    @classmethod
    def default_input(cls, name: str) -> dict[str, Any]:
        return {"size": 224, "channels": 3, "pad": True}

    @classmethod
    def locate(cls, name: str) -> str:
        return checkpoints.resolve_backbone(name)

    @property
    def is_frozen(self) -> bool:
        return True

    @nn.nowrap
    def idle_settings(self) -> Mapping[str, str]:
        return {} if self.depth else {"model.width": "model.depth=0 adds no layer to the pretrained encoder"}

    @nn.nowrap
    def input_format(self, data: DataConfig) -> DataConfig:
        if data.size % PATCH:
            raise UserError(f"DINOv2 needs a size that is a multiple of {PATCH}, not {data.size}.")
        return data.model_copy(update={"channels": 3})

    @nn.nowrap
    def backbone(self) -> Backbone:
        loaded = checkpoints.load_backbone(self.checkpoint)
        return Backbone(functools.partial(_class_tokens, loaded.module), loaded.variables, loaded.fingerprint)
