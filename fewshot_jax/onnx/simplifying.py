"""Any JAX function, restated in the forms that the converter takes and ONNX Runtime runs fastest."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core
from jaxtyping import Array

_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr", "remat2": "jaxpr"}
_POOLINGS = {
    "reduce_window_max": (lax.max, -np.inf),
    "reduce_window_min": (lax.min, np.inf),
    "reduce_window_sum": (lax.add, 0),
}
# Smaller arrays add little to a file, and are often exact: a filter, a mask or a bias.
_FEWEST_QUANTIZED = 4096


def simplified(function: Callable[..., Any], int8: bool = False, whole: Sequence[str] = ()) -> Callable[..., Any]:
    """The same function without inner calls, and with plain matrix products, convolutions and pooling.

    With `int8`, the weights of its products and convolutions are kept as bytes, with a scale for each output.
    Calls of the jitted functions that `whole` names stay as they are.
    """

    def restated(*arguments: Any) -> Any:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        outputs = _replay(traced.jaxpr, traced.consts, jax.tree.leaves(arguments), int8, whole)
        return jax.tree.unflatten(jax.tree.structure(shapes), outputs)

    return restated


def _replay(
    program: Any, constants: Sequence[Any], inputs: Sequence[Any], int8: bool, whole: Sequence[str]
) -> list[Any]:
    values = dict(zip([*program.constvars, *program.invars], [*constants, *inputs], strict=True))

    def read(variable: Any) -> Any:
        return variable.val if isinstance(variable, core.Literal) else values[variable]

    for step in program.eqns:
        name, operands = step.primitive.name, [read(each) for each in step.invars]
        if name in _CALLS and step.params.get("name") not in whole:
            inner = step.params[_CALLS[name]]
            results = _replay(getattr(inner, "jaxpr", inner), getattr(inner, "consts", ()), operands, int8, whole)
        elif name == "dot_general":
            product = _product(operands[0], operands[1], step.params["dimension_numbers"], int8)
            results = [product.astype(step.outvars[0].aval.dtype)]
        elif name == "conv_general_dilated":
            results = [_convolution(operands[0], operands[1], step.params, int8)]
        elif name in _POOLINGS:
            results = [_pooling(operands[0], *_POOLINGS[name], step.params)]
        else:
            bound = step.primitive.bind(*operands, **step.primitive.get_bind_params(step.params))
            results = bound if step.primitive.multiple_results else [bound]
        values.update(zip(step.outvars, results, strict=True))
    return [read(each) for each in program.outvars]


def _product(left: Any, right: Any, dimensions: Any, int8: bool) -> Array:
    """The converter would write `Einsum`, for which ONNX Runtime does not pack the weights."""

    def arranged(operand: Any, batch: Sequence[int], summed: Sequence[int], summed_last: bool) -> tuple[Any, list[Any]]:
        free = [axis for axis in range(operand.ndim) if axis not in (*batch, *summed)]
        groups = [*([batch] if batch else []), *((free, summed) if summed_last else (summed, free))]
        shape = [math.prod(operand.shape[axis] for axis in group) for group in groups]
        flat = _known(operand).transpose([axis for group in groups for axis in group]).reshape(shape)
        return _stored(flat, int8), [operand.shape[axis] for axis in free]

    (left_summed, right_summed), (left_batch, right_batch) = dimensions
    batch_shape = [left.shape[axis] for axis in left_batch]
    left, rows = arranged(left, left_batch, left_summed, summed_last=True)
    right, columns = arranged(right, right_batch, right_summed, summed_last=False)
    return jnp.matmul(left, right).reshape([*batch_shape, *rows, *columns])


def _convolution(maps: Any, kernel: Any, settings: dict[str, Any], int8: bool) -> Array:
    (batch, channels, *sides), (outputs, inputs, *window), result = settings["dimension_numbers"]
    maps = maps.transpose(batch, *sides, channels)
    kernel = _stored(_known(kernel).transpose(*window, inputs, outputs), int8)
    last = maps.ndim - 1
    channels_last = (0, last, *range(1, last))
    layout = lax.ConvDimensionNumbers(channels_last, (last, last - 1, *range(last - 1)), channels_last)
    maps = lax.conv_general_dilated_p.bind(maps, jnp.asarray(kernel), **settings | {"dimension_numbers": layout})
    return maps.transpose(np.argsort([result[0], *result[2:], result[1]]))


def _pooling(maps: Array, join: Callable[[Array, Array], Array], border: float, settings: dict[str, Any]) -> Array:
    """By shifted slices, one axis at a time: the converter's pooling takes no more than three axes in all."""
    gaps = zip(settings["padding"], settings["base_dilation"], strict=True)
    maps = lax.pad(maps, np.array(border, maps.dtype), [(*ends, spread - 1) for ends, spread in gaps])
    windows = zip(settings["window_dimensions"], settings["window_strides"], settings["window_dilation"], strict=True)
    for axis, (width, stride, spread) in enumerate(windows):
        span = maps.shape[axis] - (width - 1) * spread
        starts = range(0, width * spread, spread)
        maps = functools.reduce(join, [lax.slice_in_dim(maps, start, start + span, stride, axis) for start in starts])
    return maps


def _known(operand: Any) -> Any:
    """Weights as a NumPy array, so that arranging them leaves no step in the file."""
    return operand if isinstance(operand, jax.core.Tracer) else np.asarray(operand)


def _stored(weights: Any, int8: bool) -> Any:
    if not (int8 and isinstance(weights, np.ndarray) and weights.size >= _FEWEST_QUANTIZED):
        return weights
    scale = np.abs(weights).max(tuple(range(weights.ndim - 1)), keepdims=True).clip(1e-30) / 127
    # ONNX Runtime widens them once, when it opens the file.
    return lax.optimization_barrier(np.rint(weights / scale).astype(np.int8)).astype(weights.dtype) * scale
