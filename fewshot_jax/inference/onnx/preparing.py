"""`data.images.read_pixels` in JAX: from an upright RGB picture to the square that an encoder reads."""

import jax.numpy as jnp
from jaxtyping import Array, UInt8

from fewshot_jax.config.schema import DataConfig
from fewshot_jax.data.images import NEUTRAL, REDUCING_GAP
from fewshot_jax.inference.onnx.ink import crop_to_ink, without_halo
from fewshot_jax.inference.onnx.resizing import to_grey, to_square


def prepare(picture: UInt8[Array, "height width 3"], data: DataConfig) -> UInt8[Array, "size size channels"]:
    planes = picture.transpose(2, 0, 1).astype(jnp.float32)
    colours = to_grey if data.channels == 1 else jnp.asarray
    if data.crop_to_ink:
        square = colours(crop_to_ink(planes, data.size))
    else:
        ground = colours(jnp.array(NEUTRAL, jnp.float32).reshape(3, 1, 1)) if data.pad else None
        square = to_square(colours(planes), data.size, ground, REDUCING_GAP)
        if data.strokes:
            square = without_halo(square, colours(planes))
    return square.transpose(1, 2, 0).astype(jnp.uint8)
