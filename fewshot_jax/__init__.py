"""Few-shot image learning on JAX and Flax."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fewshot_jax.inference.classifier import FewShotClassifier
    from fewshot_jax.inference.segmenter import CoSegmenter

__all__ = ["CoSegmenter", "FewShotClassifier"]

# Imported on first use, so that --help need not wait for JAX.
_HOMES = {"CoSegmenter": "segmenter", "FewShotClassifier": "classifier"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"fewshot_jax.inference.{_HOMES[name]}"), name)
