"""Cutting an object out of photos: the one that they share, or the one that an example shows."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from fewshot_jax.config import updated, usage
from fewshot_jax.console import track
from fewshot_jax.data.images import ImageLike, describe, opened, read_image, read_pixels
from fewshot_jax.data.inputs import image_list
from fewshot_jax.errors import UserError
from fewshot_jax.inference.given_masks import Example, Legend, read_examples
from fewshot_jax.inference.loading import load_model
from fewshot_jax.segmentation.examples import Examples
from fewshot_jax.segmentation.groups import Group
from fewshot_jax.segmentation.masks import Mask, Outline, working_copy
from fewshot_jax.segmentation.matching import Marked
from fewshot_jax.segmentation.network import build_cosegnet
from fewshot_jax.segmentation.pipeline import Cut, Pipeline
from fewshot_jax.storage.models import MODEL_FILE
from fewshot_jax.threads import map_ahead

_READY = "coseg"

MOST_PHOTOS = 2000  # Without examples, since all are then held at once.
_PREVIEW_SIDE = 320

OnError = Callable[[UserError], object] | None


@dataclasses.dataclass(frozen=True, eq=False)
class Segmentation:
    """One photo's result. What is as large as the photo is made only when it is asked for.

    Attributes:
        index: the photo's position among those that were given.
        source: the photo as it was given.
        size: its width and height when upright.
        preview: a small copy of it.
        confidence: from 0 to 1. Look first at the masks where it is lowest.
        subject: which of the photos' subjects it shows, from 0 for the largest. None if it shows none, and
            with examples.
    """

    index: int
    source: ImageLike
    size: tuple[int, int]
    preview: Image.Image
    confidence: float
    subject: int | None
    outline: Outline = dataclasses.field(repr=False)
    legend: Legend = dataclasses.field(repr=False)

    @property
    def found(self) -> bool:
        """False, with an empty mask, if the photo does not hold the object."""
        return bool(self.outline.levels)

    @functools.cached_property
    def image(self) -> Image.Image:
        """The photo, upright and at its own size."""
        return read_image(self.source)

    @functools.cached_property
    def mask(self) -> Mask:
        """True on the object, whatever its label."""
        return self.outline.draw(self.size) > 0

    @property
    def labels(self) -> np.ndarray:
        """`mask` if the examples have one label. Otherwise each pixel's number or colour, as the examples have them."""
        return self.legend.as_array(self.outline.draw(self.size))

    def cutout(self) -> Image.Image:
        """The object on a transparent ground."""
        with self.opened_cutout() as cut:
            return cut

    @contextmanager
    def opened_cutout(self) -> Iterator[Image.Image]:
        """`cutout` for threads: until the block ends, others wait if their photos would fill the memory."""
        with opened(self.source) as picture:
            cut = picture if picture.mode == "RGB" else picture.convert("RGB")
            cut.putalpha(Image.fromarray(self.outline.draw(self.size) > 0))
            yield cut


class CoSegmenter:
    """Gives a mask for each photo.

    Args:
        model: a co-segmentation run's folder, or the ready model.
        precision: of a frozen encoder's large products. By default a run has its own, and the ready model "int8".

    Example:
        >>> CoSegmenter("omniglot")
        Traceback (most recent call last):
        fewshot_jax.errors.UserError: omniglot is a prototype model, and does not segment.
    """

    def __init__(self, model: str | Path = _READY, precision: str | None = None) -> None:
        stored = load_model(model)
        if stored.config.method != "cosegment":
            raise UserError(f"{model} is a {stored.config.method} model, and does not segment.")
        stored.refuse_other_weights(stored.config)
        if precision is None and model == _READY and not Path(_READY, MODEL_FILE).is_file():  # A run may have its name.
            precision = "int8"
        asked = {"model.precision": precision} if precision else {}
        config = updated(stored.config, asked)
        usage.refuse_idle(config, list(asked))
        self._data = config.data
        self._pipeline = Pipeline(build_cosegnet(config), stored.variables, self._data.size)

    def segment(self, images: Iterable[ImageLike], examples: Iterable[Example] = ()) -> list[np.ndarray]:
        """Cuts out what the examples mark or, without any, the object that the photos share.

        Args:
            images: paths, PIL images or arrays. Without examples there must be two or more.
            examples: pairs of a photo and its mask, or of a photo and a box (left, top, right, bottom) in pixels.

        Returns:
            Each photo's `Segmentation.labels`, at its own size and as it is seen upright: a boolean array unless the
            examples have several labels.
        """
        return [each.labels for each in self.stream(images, examples)]

    def stream(
        self, images: Iterable[ImageLike], examples: Iterable[Example] = (), on_error: OnError = None
    ) -> Iterator[Segmentation]:
        """As `segment`, with more detail and one photo at a time.

        Args:
            images: as for `segment`. Without examples, all are read before the first result is given.
            examples: as for `segment`.
            on_error: if given, it gets the error of each photo that cannot be read, and the others go on.

        Returns:
            The results, in order.
        """
        sources, (given, legend) = image_list(images), read_examples(examples)
        if not given:
            return self._shared(sources, legend, on_error)
        wanted = Examples(self._pipeline, len(legend.values))
        for photo, labels in given:
            wanted.add(photo, labels)

        def one(index: int) -> Segmentation:
            return _finish(index, sources[index], legend, lambda photo: (wanted.cut(photo), None))

        return (result for _, result in _each(one, range(len(sources)), "Segmenting", on_error))

    def _shared(self, sources: list[ImageLike], legend: Legend, on_error: OnError) -> Iterator[Segmentation]:
        def described(index: int) -> Marked:
            return self._pipeline.describe(read_pixels(sources[index], self._data, describe(sources[index], index)))

        _check_count(len(sources))
        images = dict(_each(described, range(len(sources)), "Encoding", on_error))
        _check_count(len(images))
        group, places = Group(self._pipeline, list(images.values())), {index: n for n, index in enumerate(images)}

        def one(index: int) -> Segmentation:
            return _finish(index, sources[index], legend, functools.partial(group.cut, places[index]))

        return (result for _, result in _each(one, images, "Segmenting", on_error))


def _check_count(count: int) -> None:
    if not 2 <= count <= MOST_PHOTOS:
        raise UserError(
            f"Co-segmentation takes from 2 to {MOST_PHOTOS:,} photos, not {count:,}. Examples lift both limits."
        )


def _each[Output](
    work: Callable[[int], Output], indices: Iterable[int], title: str, on_error: OnError
) -> Iterator[tuple[int, Output]]:
    """Works on all cores. A photo that cannot be read is an error in its turn."""

    def attempt(index: int) -> Output | UserError:
        try:
            return work(index)
        except UserError as error:
            return error

    indices = list(indices)
    for index, result in zip(indices, track(map_ahead(attempt, indices), len(indices), title), strict=True):
        if not isinstance(result, UserError):
            yield index, result
        elif on_error:
            on_error(result)
        else:
            raise result


def _finish(
    index: int, source: ImageLike, legend: Legend, cut: Callable[[Image.Image], tuple[Cut, int | None]]
) -> Segmentation:
    with opened(source, name=describe(source, index)) as picture:
        size, photo = picture.size, working_copy(picture)
    del picture
    (outline, confidence), subject = cut(photo)
    preview = photo.reduce(max(max(photo.size) // _PREVIEW_SIDE, 1))
    return Segmentation(index, source, size, preview, confidence, subject, outline, legend)
