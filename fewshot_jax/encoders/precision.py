"""A frozen tower's large products in bfloat16 or int8, which most processors multiply faster than float32."""

import functools
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fewshot_jax.encoders.base import Variables
from fewshot_jax.encoders.checkpoints import Checkpoint
from fewshot_jax.layers.kernels import to_int8
from fewshot_jax.onnx import runtime

_PROCESSOR_FACTS = Path("/proc/cpuinfo")


class Arithmetic(NamedTuple):
    """All that a tower's results owe to `model.precision`, so that it serves in the keys of caches."""

    weights: str
    products: str  # What goes into a product is rounded to this.
    on_onnx_runtime: bool = False


@functools.cache
def multiplies_bfloat16() -> bool:
    """Whether the default device has instructions for it. Without them it is slower than float32."""
    if jax.default_backend() != "cpu":
        return True
    return _PROCESSOR_FACTS.exists() and "avx512_bf16" in _PROCESSOR_FACTS.read_text()


def arithmetic(precision: str) -> Arithmetic:
    """The fastest way that this machine has to multiply by weights of that precision."""
    if precision == "int8" and jax.default_backend() == "cpu" and runtime.is_installed():
        return Arithmetic(precision, "int8", on_onnx_runtime=True)
    is_narrowed = precision != "float32" and multiplies_bfloat16()
    return Arithmetic(precision, "bfloat16" if is_narrowed else "int8" if precision == "int8" else "float32")


def at_precision(checkpoint: Checkpoint, precision: str) -> Variables:
    """Its weights. Its blocks' kernels are rounded alike on every device, so that all compute one function."""
    return checkpoint.variables if precision == "float32" else _rounded(checkpoint, *arithmetic(precision)[:2])


def widened(variables: Variables) -> Variables:
    """The same values in float32, for a program that must run anywhere."""

    def widen(layer: Any) -> Any:
        if not _is_dense(layer) or layer["kernel"].dtype not in (jnp.bfloat16, jnp.int8):
            return layer
        if "steps" not in layer:
            return layer | {"kernel": np.asarray(layer["kernel"], np.float32)}
        # The barrier keeps them as bytes in an exported file.
        kernel = jax.lax.optimization_barrier(layer["kernel"]).astype(jnp.float32) * layer["steps"][None]
        return {"kernel": kernel, "bias": layer["bias"]}

    return jax.tree.map(widen, variables, is_leaf=_is_dense)


@functools.lru_cache(maxsize=4)
def _rounded(checkpoint: Checkpoint, precision: str, products: str) -> Variables:
    params, depth = checkpoint.variables["params"], checkpoint.module.layout.depth
    # The first feed-forward layer has outliers that would triple the error. The last block mostly runs for one token.
    unfit_for_int8 = "blocks_0/feed_forward/", f"blocks_{depth - 1}/"

    def rounded(path: Any, layer: Any) -> Any:
        if not _is_dense(layer):
            return layer
        kernel = np.asarray(layer["kernel"])
        if precision == "bfloat16":
            kernel = kernel.astype(jnp.bfloat16)
        elif not jax.tree_util.keystr(path, simple=True, separator="/").startswith(unfit_for_int8):
            levels = to_int8(kernel)
            if products == "int8":
                return layer | jax.device_put(levels)
            kernel = levels["kernel"] * levels["steps"]
        return layer | {"kernel": jax.device_put(kernel.astype(jnp.bfloat16 if products == "bfloat16" else np.float32))}

    blocks = {name: params[name] for name in map("blocks_{}".format, range(depth))}
    with jax.ensure_compile_time_eval():  # The weights are real arrays even if a traced module asks first.
        return {"params": params | jax.tree.map_with_path(rounded, blocks, is_leaf=_is_dense)}


def _is_dense(part: Any) -> bool:
    return isinstance(part, dict) and "kernel" in part
