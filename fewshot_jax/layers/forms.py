"""The choice between a layer's plain form and its CPU form, which computes the same values faster."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

Maps = Float[Array, "height width *batch channels"]
PerChannel = Float[Array, "channels"]

LAYOUT = "Layers take maps of [height, width, batch, channels]."

# A user context is part of jit's cache key, so one function can be traced both ways.
_plain = jax.make_user_context(default_value=False)


def plain_forms(enabled: bool = True) -> AbstractContextManager[None]:
    """Within this context, layers use the forms that GPUs and TPUs run, on a CPU too.

    Args:
        enabled: False makes the context change nothing.

    Returns:
        The context manager. Forward-mode gradients need it.

    Example:
        >>> with plain_forms():
        ...     use_cpu_forms(jnp.ones((1, 1, 1, 1)))
        False
    """
    return _plain(enabled)


def use_cpu_forms(maps: Maps) -> bool:
    # Winograd's transforms cancel large terms, which bfloat16 has too few digits for.
    return not _plain.value and jax.default_backend() == "cpu" and maps.dtype.itemsize >= 4


def isolated[Result](function: Callable[..., Result], *operands: Any) -> Result:
    """`function(*operands)`, compiled apart from its neighbours.

    XLA's CPU backend fuses a reshape into the loop before it, which then divides to find each index
    and runs ten times slower. It drops optimisation barriers before it fuses, but it
    never fuses across a conditional whose outcome it cannot see.
    """
    function = jax.jit(function)  # Traced once for the branch and for its result's shape.

    def never(*operands: Any) -> Result:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *operands))

    return lax.cond(lax.optimization_barrier(jnp.array(True)), function, never, *operands)
