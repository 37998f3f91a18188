"""A transformer's steps that ONNX Runtime takes in one pass. Each is jitted, so that a trace shows it by name."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int8

_LEAST_STEP = 1e-20  # So that a row or column of zeros is not divided by zero.


@jax.jit
def softmax(scores: Float[Array, "*batch tokens"]) -> Float[Array, "*batch tokens"]:
    return nn.softmax(scores)


@jax.jit
def gelu(hidden: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    """Through erf: the library's exact form uses erfc, which is slower on a CPU."""
    return hidden * (0.5 + 0.5 * jax.lax.erf(hidden * 0.5**0.5))


@jax.jit
def tanh_gelu(hidden: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    return nn.gelu(hidden)


@jax.jit
def layer_norm(
    tokens: Float[Array, "*batch width"], scale: Float[Array, "width"], bias: Float[Array, "width"], epsilon: float
) -> Any:
    return nn.LayerNorm(epsilon, parent=None).apply({"params": {"scale": scale, "bias": bias}}, tokens)


def to_int8(kernel: Float[np.ndarray, "inputs outputs"]) -> dict[str, np.ndarray]:
    """Its whole levels as `kernel`, the worth of one level for each output as `steps`, and each output's `sums`.

    Without VNNI, ONNX Runtime adds two neighbouring products in 16 bits. With a byte of up to 255 on the other side,
    those two levels must not add up to more than 128.
    """
    pairs = kernel[:-1:2] + kernel[1::2]
    steps = np.maximum(abs(kernel).max(0), abs(pairs).max(0)) / 127 + _LEAST_STEP
    levels = np.rint(kernel / steps).astype(np.int8)
    return {"kernel": levels, "steps": steps, "sums": steps * levels.sum(0, np.float32)}


def int8_dense(
    rows: Float[Array, "rows inputs"],
    kernel: Int8[Array, "inputs outputs"],
    steps: Float[Array, "outputs"],
    sums: Float[Array, "outputs"],
    bias: Float[Array, "outputs"],
) -> Float[Array, "rows outputs"]:
    """`rows @ kernel + bias` for a kernel from `to_int8`. Each row is rounded to 256 levels over its own range.

    Zero is always a level. Most of what a GELU gives is nearly zero, and would otherwise all err the same way.
    """
    row_steps, zeros = _range_of(rows)
    products = int8_product(rows, row_steps, zeros, kernel, steps) * row_steps[:, None]
    # One more thin product shifts each row to its own zero, and adds the bias.
    shifts = jnp.stack([(128 - zeros) * row_steps, jnp.ones_like(zeros)], 1)
    return add_product(products, shifts, jnp.stack([sums, bias]))


def _range_of(rows: Float[Array, "rows inputs"]) -> tuple[Float[Array, "rows"], Float[Array, "rows"]]:
    """The worth of each row's level, and which of its levels from 0 to 255 is zero."""
    low, high = jnp.minimum(rows.min(1), 0), jnp.maximum(rows.max(1), 0)
    steps = (high - low) / 255 + _LEAST_STEP
    return steps, jnp.round(-low / steps)


@jax.jit
def int8_product(
    rows: Float[Array, "rows inputs"],
    row_steps: Float[Array, "rows"],
    zeros: Float[Array, "rows"],
    kernel: Int8[Array, "inputs outputs"],
    steps: Float[Array, "outputs"],
) -> Float[Array, "rows outputs"]:
    """The rows' levels, counted from the middle one, times the kernel."""
    levels = (jnp.round(rows * (1 / row_steps)[:, None]) + (zeros - 128)[:, None]).clip(-128, 127).astype(jnp.int8)
    return jnp.dot(levels, kernel, preferred_element_type=jnp.int32) * steps[None]


@jax.jit
def add_product(
    matrix: Float[Array, "rows columns"], left: Float[Array, "rows 2"], right: Float[Array, "2 columns"]
) -> Float[Array, "rows columns"]:
    """Written out, so that XLA fuses it with its neighbours."""
    return matrix + left[:, :1] * right[:1] + left[:, 1:] * right[1:]
