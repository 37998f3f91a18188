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
        if not self._backbone.on_onnx_runtime:
            batch = on_all_devices(padded(pixels, self._batch_size), divided=True)
            return jax.tree.leaves(compiled(self._backbone.apply)(self._variables, batch))
        # One at a time, which is no slower there, and spends nothing on a batch's empty places.
        outputs = zip(*map(self._graph(pixels[:1]), pixels[:, None]), strict=True)
        return [padded(np.concatenate(each), self._batch_size) for each in outputs]

    @functools.cached_property
    def _variables(self) -> Any:
        return on_all_devices(self._backbone.variables)

    def _graph(self, image: Pixels) -> Callable[[Pixels], Any]:
        with self._opening:
            if image.shape not in self._graphs:
                self._graphs[image.shape] = self._opened(image)
        return self._graphs[image.shape]

    def _opened(self, image: Pixels) -> Callable[[Pixels], Any]:
        try:
            return open_graph(self._translated(image))
        except NotImplementedError as error:  # A later JAX may trace the same code to a step that is new.
            warnings.warn(f"{error} XLA runs the encoder instead, more slowly.", stacklevel=1)
            return lambda image: jax.tree.leaves(compiled(self._backbone.apply)(self._backbone.variables, image))

    def _translated(self, image: Pixels) -> bytes:
        """From the cache if it is there, which spares a command the rounding and the tracing."""
        backbone, shape = self._backbone, np.array(image.shape)
        cache = FeatureCache([backbone.fingerprint, backbone.recipe], "graphs", subfolders=1)
        if (graph := cache.get(shape)) is None:
            from fewshot_jax.onnx.translating import translate

            cache.put(shape, graph := np.frombuffer(translate(backbone.apply, backbone.variables, image), np.uint8))
        return graph.tobytes()
