"""A backbone on a batch of images: through XLA on all of the host's devices or, for int8, through ONNX Runtime."""

import functools
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, UInt8

from fewshot_jax.encoders.base import Backbone
from fewshot_jax.encoders.cache import FeatureCache
from fewshot_jax.models.batches import compiled, on_all_devices, padded
from fewshot_jax.onnx.runtime import open_graph

Pixels = UInt8[np.ndarray, "batch size size channels"]


class BackboneRunner:
    """It gives the leaves of what the backbone gives, each with `batch_size` rows. The last image fills a batch up."""

    def __init__(self, backbone: Backbone, batch_size: int) -> None:
        self._backbone, self._batch_size, self._opening = backbone, batch_size, threading.Lock()
        self._graphs: dict[tuple[int, ...], Callable[[Pixels], Any]] = {}

    def __call__(self, pixels: Pixels) -> Sequence[Array | np.ndarray]:
        batch = padded(pixels, self._batch_size)
        return self._graph(batch)(batch) if self._backbone.on_onnx_runtime else self._on_xla(batch)

    def _on_xla(self, batch: Pixels) -> Sequence[Array]:
        return jax.tree.leaves(compiled(self._backbone.apply)(self._variables, on_all_devices(batch, divided=True)))

    @functools.cached_property
    def _variables(self) -> Any:
        return on_all_devices(self._backbone.variables)

    def _graph(self, batch: Pixels) -> Callable[[Pixels], Any]:
        with self._opening:
            if batch.shape not in self._graphs:
                self._graphs[batch.shape] = self._opened(batch)
        return self._graphs[batch.shape]

    def _opened(self, batch: Pixels) -> Callable[[Pixels], Any]:
        try:
            return open_graph(self._translated(batch))
        except NotImplementedError as error:  # A later JAX may trace the same code to a step that is new.
            warnings.warn(f"{error} XLA runs the encoder instead, more slowly.", stacklevel=1)
            return self._on_xla

    def _translated(self, batch: Pixels) -> bytes:
        """From the cache if it is there, which spares a command the rounding and the tracing."""
        backbone, shape = self._backbone, np.array(batch.shape)
        cache = FeatureCache([backbone.fingerprint, backbone.recipe], "graphs", subfolders=1)
        if (graph := cache.get(shape)) is None:
            from fewshot_jax.onnx.translating import translate

            cache.put(shape, graph := np.frombuffer(translate(backbone.apply, backbone.variables, batch), np.uint8))
        return graph.tobytes()
