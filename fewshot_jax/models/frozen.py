"""A frozen backbone's features, each computed once and then taken from the cache."""

import dataclasses
import itertools
import tempfile
from collections.abc import Iterable, Sequence

import jax
import numpy as np

from fewshot_jax.config.schema import DataConfig
from fewshot_jax.console import track
from fewshot_jax.data.image_set import ImageSet
from fewshot_jax.data.images import read_image, to_pixels
from fewshot_jax.encoders.base import Backbone, Encoder
from fewshot_jax.encoders.cache import FeatureCache
from fewshot_jax.files import cache_folder
from fewshot_jax.models.batches import for_device
from fewshot_jax.models.running import BackboneRunner
from fewshot_jax.threads import map_ahead

# For each device. So many pixels share the cost of reading the weights, and more would leave a core's cache.
# ONNX Runtime packs the weights only once, so half as many do there.
_CPU_PIXELS, _LARGEST_CPU_BATCH, _ACCELERATOR_BATCH = 2 * 224**2, 8, 32


class CachedBackbone:
    """Every batch has one size, so nothing recompiles and an image's features ignore its company.

    Attributes:
        batch_size: the most images that one call takes. They are shared out among the host's devices.
    """

    def __init__(self, backbone: Backbone, data: DataConfig) -> None:
        self._shape = data.size, data.size, data.channels
        self.cache = FeatureCache([backbone.fingerprint, backbone.recipe, self._shape, jax.default_backend()])
        pixels, least = (_CPU_PIXELS // 2, 1) if backbone.on_onnx_runtime else (_CPU_PIXELS, 2)
        on_a_cpu = int(np.clip(pixels // data.size**2, least, _LARGEST_CPU_BATCH))
        self.batch_size = jax.local_device_count() * for_device(on_a_cpu, _ACCELERATOR_BATCH)
        self._run = BackboneRunner(backbone, self.batch_size)

    def __call__(self, images: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The features of square images, which are enlarged first if they were stored small or grey."""
        known = [self.cache.get(image) for image in images]
        missing = [image for image, features in zip(images, known, strict=True) if features is None]
        computed = iter(self._compute(missing) if missing else ())
        return [next(computed) if features is None else features for features in known]

    def _compute(self, images: Sequence[np.ndarray]) -> np.ndarray:
        pixels = [
            each if each.shape == self._shape else to_pixels(read_image(each), *self._shape[1:]) for each in images
        ]
        (batch,) = self._run(np.stack(pixels))
        features = np.asarray(batch, np.float32)[: len(images)]
        for image, each in zip(images, features, strict=True):
            self.cache.put(image, each)
        return features


def network_inputs(image_set: ImageSet, encoder: Encoder, data: DataConfig) -> ImageSet:
    """The set as the network reads it: its pixels, or what the encoder's backbone gives for them."""
    data = encoder.input_format(data)
    if not (backbone := encoder.backbone()):
        return image_set
    compute, rows = CachedBackbone(backbone, data), image_set.rows
    batches = (rows[start : start + compute.batch_size] for start in range(0, len(rows), compute.batch_size))
    features = map_ahead(lambda batch: compute(list(image_set.images[batch])), batches)
    stacked = stack_on_disk(track(itertools.chain.from_iterable(features), len(rows), "Computing features"))
    return dataclasses.replace(image_set, images=stacked, starts=np.cumsum(image_set.counts) - image_set.counts)


def stack_on_disk(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """`np.stack` for more than memory holds. Its file has no name, and goes when the array does."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=cache_folder()) as file:
        for array in arrays:
            file.write(array.tobytes())
        file.flush()
        return np.memmap(file, array.dtype, "r").reshape(-1, *array.shape)
