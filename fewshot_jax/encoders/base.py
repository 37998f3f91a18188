"""What the rest of the library asks of an encoder. Nothing else needs to know its family."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped, UInt8

from fewshot_jax.config.parts import Part, supplied
from fewshot_jax.config.schema import DataConfig

Images = Shaped[Array, "batch height width channels"]
Features = Float[Array, "batch *features"]
Variables = dict[str, Any]


def infer(module: nn.Module, variables: Variables, *inputs: Any, **options: Any) -> Any:
    """`module.apply` where no state changes, so that it returns the output alone."""
    return module.apply(variables, *inputs, **options)


class Block(NamedTuple):
    """One stretch of a vector that joins several layers or encoders."""

    name: str
    width: int
    is_summary: bool = True  # An encoder's own last word on the image, and not an inner layer.
    matches_names: bool = False  # It lies in the space of `Encoder.embed_names`.
    is_trained: bool = False  # Training changed it. The summary as it was before is then another block.


@dataclasses.dataclass(frozen=True, eq=False)
class Backbone:
    """An encoder's frozen part. It never changes, so what it gives for an image is computed once and cached."""

    apply: Callable[[Variables, UInt8[Array | np.ndarray, "batch size size channels"]], Any]  # Compiled.
    load: Callable[[], Variables]  # Put off, since features or a graph from the cache need no weights.
    fingerprint: str  # Tells two sets of weights apart, wherever their files are.
    recipe: str = ""  # Tells two computations with the same weights apart.
    on_onnx_runtime: bool = False

    @property
    def variables(self) -> Variables:
        return self.load()


def is_same_weights(stored: str, actual: str | None) -> bool:
    """Whether two fingerprints agree. Formats 1 and 2 stored only the first part of a checkpoint's."""
    return actual is not None and stored in (actual, actual.partition("-")[0])


class Encoder(nn.Module, Part):
    """Turns a batch of images into features: vectors, or maps of [batch, rows, columns, channels].

    A subclass defines `__call__` as any Flax module does, and its fields are its settings. It gets
    images as [batch, height, width, channels] with values from 0 to 1 or, if it has a `backbone`, what
    that gave for them. While `train` is true it may use the batch's statistics and the random key
    `dropout`. Otherwise an image's features must not depend on the other images.

    Attributes:
        dtype: the precision that `train.precision` asks of its activations.
        inner_layers: whether the head wants all of `blocks` joined, and not the summary alone.

    Example:
        >>> class Mean(Encoder):
        ...     def __call__(self, images, train=False):
        ...         return images.mean((1, 2))
        >>> Mean().apply({}, jnp.ones((5, 8, 8, 3))).shape
        (5, 3)
    """

    dtype: Any = supplied(jnp.float32)
    inner_layers: bool = supplied(False)

    def __call__(self, images: Images, train: bool = False) -> Features:
        raise TypeError(f"{type(self).__name__} must define __call__.")

    @classmethod
    def default_input(cls, name: str) -> dict[str, Any]:
        """The `data.*` settings that suit the encoder of this name, such as `{"size": 224}`, if none are given."""
        return {}

    @classmethod
    def locate(cls, name: str) -> str:
        """The name as a stored model should keep it, so that it is found again from any folder."""
        return name

    @property
    def is_frozen(self) -> bool:
        """Whether it has a `backbone`. Unlike that, this loads nothing."""
        return False

    @property
    def is_pretrained(self) -> bool:
        """Whether it has a useful summary before any training, which `untrained` gives."""
        return False

    @nn.nowrap
    def untrained(self, inputs: Images) -> Features | None:
        """A pretrained encoder's summary of the network's inputs, as it was before any training."""
        return None

    @nn.nowrap
    def input_format(self, data: DataConfig) -> DataConfig:
        """How it reads images under these settings. It raises a `UserError` for any that it cannot serve."""
        return data

    @nn.nowrap
    def backbone(self) -> Backbone | None:
        return None

    @nn.nowrap
    def fingerprint(self) -> str | None:
        """Of any pretrained weights that it stands on and that a stored model does not hold."""
        backbone = self.backbone()
        return backbone.fingerprint if backbone else None

    @nn.nowrap
    def blocks(self) -> tuple[Block, ...]:
        """What `inner_layers` joins, in order. Nothing, for an encoder that offers only its summary."""
        return ()

    @nn.nowrap
    def embed_names(self, names: Sequence[str]) -> Float[np.ndarray, "names width"] | None:
        """Class names as unit vectors beside the block that `matches_names`, or None without a text tower."""
        return None
