"""A trained CoSegNet's steps for one photo: describe it, meet its partners, look closer, and draw the edges."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from PIL import Image

from fewshot_jax.encoders.base import Variables, infer
from fewshot_jax.segmentation.masks import Outline, as_levels, refine, with_detail
from fewshot_jax.segmentation.matching import Description, Marked, Marking, match
from fewshot_jax.segmentation.network import CoSegNet
from fewshot_jax.segmentation.windows import WHOLE, window_about

Coverage = Float[np.ndarray, "patches"]  # The object's share of each patch.


class FirstMask(NamedTuple):
    """What the partners say of a photo."""

    coverage: Coverage
    sharing: Float[np.ndarray, "partners"]  # For each, the probability that the photo holds its object.


class Cut(NamedTuple):
    """A photo's masks, and how far to trust them, from 0 to 1."""

    outline: Outline
    confidence: float

    @classmethod
    def empty(cls, nearness: float) -> "Cut":
        """No mask, for a photo that came this near, from 0 to 1, to counting as one with the object."""
        return cls(Outline(), 1 - nearness**0.5)


def _apply(network: CoSegNet, variables: Variables, method: str, *inputs: Any, **options: Any) -> Any:
    """A method that takes batches, on one image."""
    outputs = infer(network, variables, *jax.tree.map(lambda each: each[None], inputs), method=method, **options)
    return jax.tree.map(lambda each: each[0], outputs)


def _widened(tree: Any) -> Any:
    return jax.tree.map(lambda each: each.astype(jnp.float32), tree)


@functools.partial(jax.jit, static_argnums=0)
def _describe(network: CoSegNet, variables: Variables, inputs: Array) -> Marked:
    image = _apply(network, variables, "describe", inputs)
    marking = _apply(network, variables, "mark", image)
    # A whole group's features are held at once.
    units, appearance = jax.tree.map(lambda each: each.astype(jnp.float16), (image.units, image.appearance))
    return Marked(image._replace(units=units, appearance=appearance), marking)


@functools.partial(jax.jit, static_argnums=0)
def _mark(network: CoSegNet, variables: Variables, image: Description, coverage: Array) -> Marking:
    return _apply(network, variables, "mark", _widened(image), coverage)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _meet(network: CoSegNet, given: bool, variables: Variables, image: Marked, partner: Marked) -> tuple[Array, Array]:
    cues, evidence = match(*_widened((image, partner)))
    return cues, jax.nn.sigmoid(infer(network, variables, evidence, given, method="decide"))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _segment(network: CoSegNet, given: bool, variables: Variables, image: Description, cues: Array) -> Array:
    return jax.nn.sigmoid(_apply(network, variables, "segment", _widened(image), cues, given=given))


@functools.partial(jax.jit, static_argnums=0)
def _look_closer(
    network: CoSegNet, variables: Variables, first: Array, window: Array, appearance: Array, pixels: Array
) -> Float[Array, "size size"]:
    grid = round(len(first) ** 0.5)
    logits, _ = _apply(network, variables, "look_closer", first, window, _widened(appearance).reshape(grid**2, -1))
    return jax.nn.sigmoid(
        _apply(network, variables, "draw_edges", jax.nn.sigmoid(logits).reshape(grid, grid), pixels)[-1]
    )


class Pipeline:
    """Runs a network on one photo at a time, so that no step is compiled again for another number of them.

    Args:
        network: the CoSegNet.
        variables: its weights.
        size: the side of the squares that it reads.
        cached: whether a frozen backbone's patches are kept on disk, for photos that will come again.
    """

    def __init__(self, network: CoSegNet, variables: Variables, size: int, cached: bool = False) -> None:
        self.network, self.size = network, size
        self._variables, self._reader = jax.device_put(variables), network.reader(cached)

    def describe(self, pixels: np.ndarray) -> Marked:
        """A photo, stretched to a square, with whatever stands out in it."""
        inputs = self._reader.photo(pixels) if self._reader else pixels
        return jax.device_get(_describe(self.network, self._variables, inputs))

    def describe_photo(self, photo: Image.Image) -> Marked:
        """The same from a photo in colour, of any size."""
        return self.describe(WHOLE.view(photo, self.size))

    def with_mask(self, image: Marked, coverage: Coverage) -> Marked:
        """The photo as a partner whose object is given."""
        return Marked(image.image, jax.device_get(_mark(self.network, self._variables, image.image, coverage)))

    def sharing(self, image: Marked, partner: Marked) -> float:
        """The probability that two photos share an object."""
        return float(_meet(self.network, False, self._variables, image, partner)[1])

    def first_mask(self, image: Marked, partners: Sequence[Marked], given: bool) -> FirstMask:
        """The mask of the whole photo's patches. `given` says that the partners' masks were."""
        image = jax.device_put(image)
        met = [_meet(self.network, given, self._variables, image, partner) for partner in partners]
        cues, sharing = map(np.stack, zip(*met, strict=True))
        mean = np.tensordot(sharing / (sharing.sum() + 1e-9), cues, 1)
        return FirstMask(np.asarray(_segment(self.network, given, self._variables, image.image, mean)), sharing)

    def cut(self, photo: Image.Image, image: Marked, firsts: Sequence[FirstMask | None]) -> Cut:
        """The finished masks, from each label's first one. None stands for a label that the photo does not hold."""
        held = [first for first in firsts if first]
        levels, window = self._outline(photo, image, [first.coverage for first in held])
        drawn = [(first, each) for first, each in zip(held, levels, strict=True) if np.asarray(each).max() > 127]
        if not drawn:
            return Cut.empty(1)
        confidence = np.mean([_confidence(first, np.asarray(each) / np.float32(255)) for first, each in drawn])
        in_turn, blank = iter(levels), Image.new("L", levels[0].size)
        return Cut(Outline(tuple(next(in_turn) if first else blank for first in firsts), window), float(confidence))

    def _outline(self, photo: Image.Image, image: Marked, coverages: Sequence[Coverage]) -> Outline:
        """From each label's first mask to its edges in `photo`, which is in colour."""
        if not self.network.close_up:
            return Outline(tuple(as_levels(refine(each, WHOLE.view(photo, self.size))) for each in coverages))
        grid = round(len(coverages[0]) ** 0.5)
        window = window_about(np.max(coverages, 0).reshape(grid, grid)) if self._reader else WHOLE
        pixels = window.view(photo, self.size)
        appearance: Array | np.ndarray
        if not self._reader:
            appearance = image.image.features
        elif window == WHOLE and image.image.appearance is not None:
            appearance = image.image.appearance
        else:
            appearance = self._reader.close_up(pixels).reshape(grid**2, -1)
        closer = (
            _look_closer(self.network, self._variables, each, np.array(window, np.float32), appearance, pixels)
            for each in coverages
        )
        detailed = photo.crop(window.box(photo.size))
        return Outline(tuple(with_detail(each, pixels, detailed) for each in closer), window)


def _confidence(first: FirstMask, probabilities: np.ndarray) -> float:
    """Poor masks are those that the network wavered over, in pixels above all, or whose object may be absent."""

    def decidedness(shares: np.ndarray) -> float:
        """The Jaccard index to expect, were the probabilities right."""
        return float(np.minimum(shares, shares > 0.5).sum() / (np.maximum(shares, shares > 0.5).sum() + 1e-6))

    return decidedness(probabilities) ** 2 * (0.5 + decidedness(first.coverage) / 2) * float(first.sharing.max())
