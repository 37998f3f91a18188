"""A frozen tower's large products in bfloat16 or int8, which most processors multiply faster than float32."""

import functools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fewshot_jax.encoders.base import Variables
from fewshot_jax.encoders.checkpoints import Checkpoint
from fewshot_jax.encoders.transformer import to_int8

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
    """Its weights. Its blocks' kernels are rounded alike on every device, so that all compute one function."""
    return checkpoint.variables if precision == "float32" else _rounded(checkpoint, *arithmetic(precision))


def widened(variables: Variables) -> Variables:
    """The same values in float32, for a program that must run anywhere."""

    def widen(layer: Any) -> Any:
        if not _is_dense(layer) or layer["kernel"].dtype not in (jnp.bfloat16, jnp.int8):
            return layer
        kernel = np.asarray(layer["kernel"], np.float32) * np.asarray(layer.get("steps", 1), np.float32)
        return {name: each for name, each in layer.items() if name != "steps"} | {"kernel": kernel}

    return jax.tree.map(widen, variables, is_leaf=_is_dense)


@functools.lru_cache(maxsize=4)
def _rounded(checkpoint: Checkpoint, precision: str, kept_in_bfloat16: bool) -> Variables:
    def rounded(layer: Any) -> Any:
        if not _is_dense(layer):
            return layer
        kernel = np.asarray(layer["kernel"])
        if precision == "int8":
            return layer | dict(zip(("kernel", "steps"), jax.device_put(to_int8(kernel, axis=0)), strict=True))
        narrow = kernel.astype(jnp.bfloat16)
        return layer | {"kernel": jax.device_put(narrow if kept_in_bfloat16 else narrow.astype(np.float32))}

    # The last block mostly runs for one token, so int8 would cost it accuracy and save no time.
    params, count = checkpoint.variables["params"], checkpoint.module.layout.depth - (precision == "int8")
    blocks = {name: params[name] for name in map("blocks_{}".format, range(count))}
    with jax.ensure_compile_time_eval():  # The weights are real arrays even if a traced module asks first.
        return {"params": params | jax.tree.map(rounded, blocks, is_leaf=_is_dense)}


def _is_dense(part: Any) -> bool:
    return isinstance(part, dict) and "kernel" in part
