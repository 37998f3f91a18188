"""The CPU form of pooling: scale, shift, ReLU, maximum and blur in one pass, and one pass back.

Neighbours are read through constant tables of clamped positions. Unlike padding, that leaves no
branch in the loop over batch and channels, so it vectorises.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt8

from fewshot_jax.layers.forms import Maps, isolated

Positions = Int[np.ndarray, "length"]
Operands = tuple[Maps, Array | None, Array | None]  # maps, scale, shift
Winners = UInt8[Array, "down across *batch channels"]

_CORNERS = ((0, 0), (0, 1), (1, 0), (1, 1))
_NO_WINNER = len(_CORNERS)  # The ReLU cut the whole window.


@dataclasses.dataclass(frozen=True, eq=False)
class PoolingAxis:
    """Windows of two positions start every `stride`; `blur` mixes their maxima into the outputs."""

    length: int
    stride: int
    blur: Float[np.ndarray, "outputs windows"]


def affine(maps: Maps, scale: Array | None, shift: Array | None) -> Maps:
    """`maps * scale + shift`. Each of the two is absent, per channel, or maps that broadcast."""
    for operation, operand in ((jnp.multiply, scale), (jnp.add, shift)):
        if operand is not None:
            maps = operation(maps, jax.lax.broadcast_to_rank(operand.astype(maps.dtype), maps.ndim))
    return maps


def _read(maps: Maps, rows: Positions, columns: Positions) -> Maps:
    rows, columns = rows.clip(0, maps.shape[0] - 1), columns.clip(0, maps.shape[1] - 1)
    return maps.at[rows[:, None], columns[None]].get(mode="promise_in_bounds")


def _read_affine(operands: Operands, rows: Positions, columns: Positions) -> Maps:
    maps, *others = operands
    others_there = (x if x is None or x.ndim == 1 else _read(x, rows, columns) for x in others)
    return affine(_read(maps, rows, columns), *others_there)


def _larger(first: Maps | int, second: Maps) -> Maps:
    """One instruction, where `jnp.maximum` takes three to pass on either side's NaN.

    This passes on only the second's. That is enough, since normalising spreads a NaN to every position.
    """
    return jnp.where(first > second, first, second)


def _bands(matrices: Float[np.ndarray, "count rows columns"]) -> tuple[Positions, np.ndarray]:
    """Where each row's non-zero entries start, and those entries as [count, width, rows]."""
    used = (matrices != 0).any(axis=0)
    starts = used.argmax(axis=1)
    width = (used * np.arange(used.shape[1]) - starts[:, None]).max() + 1
    padded = np.pad(matrices, [(0, 0), (0, 0), (0, width)])
    return starts, padded[:, np.arange(len(starts)), starts + np.arange(width)[:, None]]


def _mix(weights: Float[np.ndarray, "terms length"], terms: list[Maps], axis: int) -> Maps:
    """A weighted sum whose weights vary along `axis`."""
    shape = [-1 if each == axis else 1 for each in range(terms[0].ndim)]
    products = (w.reshape(shape).astype(term.dtype) * term for w, term in zip(weights, terms, strict=True))
    return functools.reduce(jnp.add, products)


def _forward(down: PoolingAxis, across: PoolingAxis, relu: bool, operands: Operands) -> Maps:
    (tops, (row_weights,)), (lefts, (column_weights,)) = _bands(down.blur[None]), _bands(across.blur[None])

    @functools.cache
    def value(i: int, j: int) -> Maps:
        return _read_affine(operands, tops * down.stride + i, lefts * across.stride + j)

    @functools.cache
    def row_maximum(i: int, j: int) -> Maps:
        maximum = _larger(value(i, j), value(i, j + 1))
        return _larger(0, maximum) if relu else maximum

    def blurred_row(i: int) -> Maps:
        maxima = [_larger(row_maximum(i, j), row_maximum(i + 1, j)) for j in range(len(column_weights))]
        return _mix(column_weights, maxima, axis=1)

    return _mix(row_weights, [blurred_row(i) for i in range(len(row_weights))], axis=0)


def _winners(down: PoolingAxis, across: PoolingAxis, relu: bool, operands: Operands) -> Winners:
    """The first corner that holds each window's maximum: all that the backward pass needs."""
    tops, lefts = (np.arange(axis.blur.shape[1]) * axis.stride for axis in (down, across))
    values = [_read_affine(operands, tops + i, lefts + j) for i, j in _CORNERS]
    maximum = functools.reduce(_larger, values)
    winners = jnp.full(maximum.shape, 3, jnp.uint8)
    for corner in (2, 1, 0):
        winners = jnp.where(values[corner] == maximum, jnp.uint8(corner), winners)
    return jnp.where(maximum > 0, winners, jnp.uint8(_NO_WINNER)) if relu else winners


def _reach(axis: PoolingAxis) -> tuple[np.ndarray, Positions, np.ndarray]:
    """For each position, as a window's first and second: that window, and the outputs it feeds."""
    windows, remainders = np.divmod(np.arange(axis.length) - np.arange(2)[:, None], axis.stride)
    exists = (remainders == 0) & (windows >= 0) & (windows < axis.blur.shape[1])
    return windows, *_bands(axis.blur.T[np.where(exists, windows, 0)] * exists[..., None])


def _backward(down: PoolingAxis, across: PoolingAxis, winners: Winners, gradient: Maps) -> Maps:
    (window_rows, tops, row_weights), (window_columns, lefts, column_weights) = _reach(down), _reach(across)
    nearby = [
        [_read(gradient, tops + i, lefts + j) for j in range(column_weights.shape[1])]
        for i in range(row_weights.shape[1])
    ]
    mixed_rows = [[_mix(weights, row, axis=1) for row in nearby] for weights in column_weights]
    shares = (
        jnp.where(
            _read(winners, window_rows[i], window_columns[j]) == corner,
            _mix(row_weights[i], mixed_rows[j], axis=0),
            0,
        )
        for corner, (i, j) in enumerate(_CORNERS)
    )
    return functools.reduce(jnp.add, shares)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def fused_pool(
    down: PoolingAxis, across: PoolingAxis, relu: bool, maps: Maps, scale: Array | None, shift: Array | None
) -> Maps:
    return isolated(functools.partial(_forward, down, across, relu), (maps, scale, shift))


def _pool_and_remember(
    down: PoolingAxis, across: PoolingAxis, relu: bool, *operands: Array
) -> tuple[Maps, tuple[Winners, tuple[Array, ...]]]:
    winners = isolated(functools.partial(_winners, down, across, relu), operands)
    return fused_pool(down, across, relu, *operands), (winners, operands)


def _pool_gradient(
    down: PoolingAxis, across: PoolingAxis, _: bool, remembered: tuple[Winners, Operands], gradient: Maps
) -> Operands:
    winners, operands = remembered
    gradient = isolated(functools.partial(_backward, down, across), winners, gradient)
    return jax.vjp(affine, *operands)[1](gradient)


fused_pool.defvjp(_pool_and_remember, _pool_gradient)
