"""What CoSegNet reads of a photo: a frozen backbone's patches, or the pixels for an encoder that is trained."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped, UInt8
from PIL import Image

from fewshot_jax.encoders.base import Backbone, Variables, infer
from fewshot_jax.encoders.cache import FeatureCache
from fewshot_jax.encoders.checkpoints import load_checkpoint
from fewshot_jax.encoders.frozen_pass import VERSION
from fewshot_jax.encoders.precision import arithmetic, at_precision
from fewshot_jax.encoders.vision import Pixels, VisionTower
from fewshot_jax.losses.distances import unit_length
from fewshot_jax.models.batches import compiled, for_device, on_all_devices, padded
from fewshot_jax.models.running import BackboneRunner
from fewshot_jax.segmentation.likeness import COLOURS, colour_histograms
from fewshot_jax.segmentation.windows import BOX, WHOLE, window_about
from fewshot_jax.threads import MOST_THREADS, Gathered

Square = UInt8[Array | np.ndarray, "size size 3"]
Patches = Float[Array, "grid grid channels"]

BACKBONE_CUES = 8  # A photo's patches end with this many cues from the backbone's summary.
_INNER_DEPTH = 0.75  # The last blocks tell what a thing is. Earlier ones tell better where it ends.
_COLOUR_SHARE = 0.17
_PHOTO, _CLOSE_UP = "patches", "close-up"


class CloseUps(NamedTuple):
    """The windows about the objects of training photos."""

    appearance: Float[Array, "batch patches channels"]
    windows: Float[Array, "batch 4"]
    pixels: Float[Array, "batch size size 3"]
    masks: Float[Array, "batch size size"]  # From 0 to 1.


def _look(tower: VisionTower, kind: str, variables: Variables, pixels: Pixels) -> tuple[Array, ...]:
    """The inner layer, and for a photo the rest of its `View`. For a close-up the last blocks never run."""
    inner = max(round(_INNER_DEPTH * tower.layout.depth), 1)
    *rest, layers = infer(tower, variables, pixels, layers=(inner,), method="describe")
    return layers if kind == _CLOSE_UP else (*layers, *rest)


@functools.cache
def _looking(tower: VisionTower, kind: str) -> Callable[[Variables, Any], tuple[Array, ...]]:
    """One function for each tower, so that it compiles once."""
    return functools.partial(_look, tower, kind)


def _read(tower: VisionTower, kind: str, with_appearance: bool, seen: Sequence[Array], pixels: Pixels) -> Array:
    one = _appearance if kind == _CLOSE_UP else functools.partial(_photo_patches, tower, with_appearance)
    return jax.vmap(one)(pixels, *seen).astype(jnp.float16)


def _appearance(pixels: Square, layer: Patches) -> Patches:
    inner = unit_length(layer)
    colours = colour_histograms(jnp.asarray(pixels)[None], len(inner)).reshape(*inner.shape[:2], COLOURS)
    return jnp.concatenate([(1 - _COLOUR_SHARE) ** 0.5 * inner, _COLOUR_SHARE**0.5 * colours], -1)


def _photo_patches(
    tower: VisionTower,
    with_appearance: bool,
    pixels: Square,
    layer: Patches,
    summary: Array,
    patches: Patches,
    attention: Array,
) -> Patches:
    units = unit_length(patches)
    # Any number of heads is averaged to six.
    copies = jnp.repeat(attention, max(3, -(-6 // len(attention))), 0)
    heads = jnp.stack([each.mean(0) for each in jnp.array_split(copies, BACKBONE_CUES - 2)], -1)
    logs = jnp.log(len(units) ** 2 * jnp.dstack([heads, heads.mean(-1)]) + 0.01) / 2
    # A summary that was projected to meet texts no longer lies among the patches.
    summary = unit_length(units.mean((0, 1)) if tower.projection else summary)
    appearance = [_appearance(pixels, layer)] if with_appearance else []
    return jnp.dstack([units, *appearance, logs, 4 * units @ summary - 1])


class PatchReader:
    """A frozen backbone, as CoSegNet reads through it.

    Args:
        checkpoint: the backbone's name or folder.
        precision: of its large products.
        appearance: whether a photo's patches hold an inner layer and colours, between the last layer and the cues.
        cached: whether patches are kept on disk.
    """

    def __init__(self, checkpoint: str, precision: str, appearance: bool, cached: bool = False) -> None:
        loaded = load_checkpoint(checkpoint)
        self._tower, self._appearance = loaded.module, appearance
        # Placed once, so that photos and close-ups share one copy on each device.
        load = functools.cache(lambda: on_all_devices(at_precision(loaded, precision)))
        products = arithmetic(precision)
        identity = loaded.fingerprint, products, appearance, jax.default_backend()
        self._identity = identity if cached else None
        # Each photo has a thread, and an accelerator takes those of all threads at once.
        devices = jax.local_device_count()
        self._batch_size = devices * for_device(cpu=1, accelerator=math.ceil(MOST_THREADS / devices))
        self._compute = {}
        for kind in (_PHOTO, _CLOSE_UP):
            look, recipe = _looking(self._tower, kind), repr((VERSION, kind, _INNER_DEPTH, products))
            backbone = Backbone(look, load, loaded.fingerprint, recipe, products.on_onnx_runtime)
            batch = functools.partial(self._batch, kind, BackboneRunner(backbone, self._batch_size))
            self._compute[kind] = Gathered(batch, self._batch_size)

    def _batch(self, kind: str, run: BackboneRunner, photos: list[np.ndarray]) -> list[np.ndarray]:
        pixels = np.stack(photos)
        batch = on_all_devices(padded(pixels, self._batch_size), divided=True)
        return list(np.asarray(compiled(_read, 0, 1, 2)(self._tower, kind, self._appearance, run(pixels), batch)))

    def _patches(self, kind: str, pixels: Square) -> np.ndarray:
        pixels = np.asarray(pixels)
        if not self._identity:
            return self._compute[kind](pixels)
        cache = FeatureCache([kind, *self._identity])
        if (patches := cache.get(pixels)) is None:
            cache.put(pixels, patches := self._compute[kind](pixels))
        return patches

    def photo(self, pixels: Square) -> np.ndarray:
        """Each patch's direction, any appearance, and then the summary's attention to it and likeness to it."""
        return self._patches(_PHOTO, pixels)

    def close_up(self, pixels: Square) -> np.ndarray:
        """Each patch's appearance alone."""
        return self._patches(_CLOSE_UP, pixels)

    def pack_close_up(self, photo: Image.Image, mask: Image.Image, patches: np.ndarray) -> np.ndarray:
        """A training photo's close-up as more channels for its `patches`, since the trainer carries one array."""
        grid, patch, width = len(patches), self._tower.patch, self._tower.layout.width
        window = window_about(WHOLE.view(mask, grid, BOX) / 255)
        pixels = window.view(photo, grid * patch)
        seen = window == WHOLE and self._appearance
        appearance = patches[..., width:-BACKBONE_CUES] if seen else self.close_up(pixels)
        masked = np.dstack([pixels, window.view(mask, grid * patch, BOX)])
        folded = masked.reshape(grid, patch, grid, -1).swapaxes(1, 2).reshape(grid, grid, -1)
        return np.dstack([appearance, np.broadcast_to(window, (grid, grid, 4)), folded]).astype(np.float16)

    def unpack_close_up(self, packed: Shaped[Array, "batch grid grid channels"]) -> tuple[CloseUps, int]:
        """The close-ups at the start of the channels, and how many channels they take."""
        (batch, grid), patch = packed.shape[:2], self._tower.patch
        ends = np.cumsum([self._tower.layout.width + COLOURS, 4, 4 * patch**2]).tolist()
        appearance, windows, folded = (part.astype(jnp.float32) for part in jnp.split(packed, ends, -1)[:3])
        masked = folded.reshape(batch, grid, grid, patch, -1).swapaxes(2, 3).reshape(batch, grid * patch, -1, 4)
        close = CloseUps(
            appearance.reshape(batch, grid**2, -1), windows[:, 0, 0], masked[..., :3], masked[..., 3] / 255
        )
        return close, ends[-1]
