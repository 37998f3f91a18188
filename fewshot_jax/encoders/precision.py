"""A frozen tower's large products in bfloat16, which most recent processors multiply twice as fast as float32."""

import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from fewshot_jax.encoders.base import Variables
from fewshot_jax.encoders.checkpoints import Checkpoint

_PROCESSOR_FACTS = Path("/proc/cpuinfo")


@functools.cache
def multiplies_bfloat16() -> bool:
    """Whether the default device has instructions for it. Without them it is slower than float32."""
    if jax.default_backend() != "cpu":
        return True
    return _PROCESSOR_FACTS.exists() and "avx512_bf16" in _PROCESSOR_FACTS.read_text()


def arithmetic(precision: str) -> tuple[str, bool]:
    """All that a tower's results owe to `model.precision`, for the keys of caches."""
    return precision, precision == "bfloat16" and multiplies_bfloat16()


def at_precision(checkpoint: Checkpoint, precision: str) -> Variables:
    """Its weights. For bfloat16 its blocks' kernels are rounded on every device, so that all compute one function."""
    return checkpoint.variables if precision == "float32" else _rounded(checkpoint, multiplies_bfloat16())


def widened(variables: Variables) -> Variables:
    """The same values in float32, for a program that must run anywhere."""
    return jax.tree.map(lambda each: np.asarray(each, np.float32) if each.dtype == jnp.bfloat16 else each, variables)


@functools.lru_cache(maxsize=4)
def _rounded(checkpoint: Checkpoint, kept_narrow: bool) -> Variables:
    def rounded(path: tuple[jax.tree_util.DictKey, ...], weights: jax.Array) -> jax.Array:
        if path[-1].key != "kernel" or not str(path[1].key).startswith("blocks_"):
            return weights
        narrow = np.asarray(weights).astype(jnp.bfloat16)
        return jax.device_put(narrow if kept_narrow else narrow.astype(np.float32))

    with jax.ensure_compile_time_eval():  # The weights are real arrays even if a traced module asks first.
        return jax.tree.map_with_path(rounded, checkpoint.variables)
