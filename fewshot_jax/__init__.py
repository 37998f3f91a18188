"""Few-shot image learning on JAX and Flax."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fewshot_jax.config.registry import register_dataset, register_encoder, register_head, register_objective
    from fewshot_jax.encoders.base import Encoder
    from fewshot_jax.heads.base import Head, class_means
    from fewshot_jax.inference.classifier import FewShotClassifier
    from fewshot_jax.inference.page.writing import save_page
    from fewshot_jax.inference.segmenter import CoSegmenter
    from fewshot_jax.inference.sorting import sort_photos

__all__ = [
    "CoSegmenter",
    "Encoder",
    "FewShotClassifier",
    "Head",
    "class_means",
    "register_dataset",
    "register_encoder",
    "register_head",
    "register_objective",
    "save_page",
    "sort_photos",
]

# Imported on first use, so that --help need not wait for JAX.
_HOMES = {
    "CoSegmenter": "inference.segmenter",
    "Encoder": "encoders.base",
    "FewShotClassifier": "inference.classifier",
    "Head": "heads.base",
    "class_means": "heads.base",
    "save_page": "inference.page.writing",
    "sort_photos": "inference.sorting",
    **{name: "config.registry" for name in __all__ if name.startswith("register_")},
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"fewshot_jax.{_HOMES[name]}"), name)
