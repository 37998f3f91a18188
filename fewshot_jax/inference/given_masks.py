"""The examples that users give the segmenter, and masks written with the same labels."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from fewshot_jax.data.images import ImageLike, as_array, describe, opened
from fewshot_jax.data.masks import VOID, LabelMask, Labels, read_mask
from fewshot_jax.errors import UserError
from fewshot_jax.segmentation.masks import working_copy

Box = Sequence[float]  # Left, top, right and bottom, in pixels.
Example = tuple[ImageLike, ImageLike | Box]
Drawn = UInt8[np.ndarray, "height width"]  # 0 on the ground, and otherwise a label's place in the legend, from 1.

MOST_LABELS, MOST_EXAMPLES = 32, 100
_EXAMPLE_PIXELS = 600_000
_WHITES = {255, 65535}


class Legend(NamedTuple):
    """The examples' labels, and how they were stored."""

    values: tuple[int, ...] = (255,)
    palette: tuple[int, ...] = ()
    in_colour: bool = False

    def as_array(self, drawn: Drawn) -> np.ndarray:
        """Booleans for one label. Otherwise the examples' numbers, or their colours along a last axis."""
        if len(self.values) == 1:
            return drawn > 0
        table = np.array([0, *self.values])
        if self.in_colour:
            return np.stack([table >> 16, table >> 8, table], 1).astype(np.uint8)[drawn]
        return table.astype(np.min_scalar_type(table.max()))[drawn]

    def as_image(self, drawn: Drawn) -> Image.Image:
        """White on black for one label, and otherwise a picture of the examples' kind."""
        if len(self.values) == 1:
            return Image.fromarray(drawn * np.uint8(255))
        image = Image.fromarray(self.as_array(drawn))
        if self.palette and image.mode == "L":
            image.putpalette(self.palette)
        return image


def as_pairs(examples: Iterable[Example]) -> list[Example]:
    """The examples as a list, none of them read yet."""
    pairs = list(examples)
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise UserError("Give the examples as a list of pairs, even for one: [(photo, mask)].")
    if len(pairs) > MOST_EXAMPLES:
        raise UserError(f"The limit is {MOST_EXAMPLES} examples, not {len(pairs):,}. To use them all, train on them.")
    return pairs


def read_examples(examples: Iterable[Example]) -> tuple[list[tuple[Image.Image, Labels]], Legend]:
    """Reads and checks the examples.

    Args:
        examples: pairs of a photo and its mask or box.

    Returns:
        Each photo with its labels numbered from 1, both no larger than the segmenter needs, and what the numbers mean.

    Example:
        >>> [(photo, labels)], legend = read_examples([(Image.new("RGB", (4, 2)), (1, 0, 3, 1))])
        >>> labels.tolist()
        [[0, 1, 1, 0], [0, 0, 0, 0]]
    """
    pairs = as_pairs(examples)
    if not pairs:
        return [], Legend()
    photos, masks = zip(*(_read(number, *pair) for number, pair in enumerate(pairs, 1)), strict=True)

    found = [set(np.unique(mask.labels[mask.objects]).tolist()) for mask in masks]
    values = sorted(set().union(*found))
    # Tools store a lone object as 1, as white or in any colour.
    lone = {value for each, mask in zip(found, masks, strict=True) for value in each if not mask.in_colour} - _WHITES
    colours = {value for each, mask in zip(found, masks, strict=True) for value in each if mask.in_colour}
    if max(map(len, found)) == 1 and lone <= {1} and len(colours) <= 1:
        labels = [np.minimum(mask.labels, 1) for mask in masks]
        return list(zip(photos, labels, strict=True)), Legend()
    if len({mask.in_colour for mask in masks}) > 1:
        raise UserError("Some examples' labels are colours and others' are numbers. Store all the masks in one way.")
    if len(values) > MOST_LABELS:
        raise UserError(
            f"The examples have {len(values):,} labels, and the limit is {MOST_LABELS}. Labels tell kinds of object"
            " apart, so give all objects of one kind the same one."
        )
    labels = [np.where(mask.objects, np.searchsorted(values, mask.labels) + 1, mask.labels) for mask in masks]
    palette = max((mask.palette for mask in masks), key=len)
    return list(zip(photos, labels, strict=True)), Legend(tuple(values), palette, masks[0].in_colour)


def _read(number: int, source: ImageLike, given: Any) -> tuple[Image.Image, LabelMask]:
    def called(item: object, noun: str) -> str:
        return describe(item) if isinstance(item, str | os.PathLike) else f"{noun} of example {number}"

    with opened(source, name=called(source, "The photo")) as picture:
        size, photo = picture.size, working_copy(picture, _EXAMPLE_PIXELS)
    if not isinstance(given, str | os.PathLike | Image.Image):
        given = as_array(given)
        if given.shape == (4,) and given.dtype.kind in "iuf":
            return photo, LabelMask(_box(given, size, photo.size, called(source, "the photo")), size)
    name = called(given, "The mask")
    mask = read_mask(given, name)
    mask.check_fits(size, name)
    labels = np.asarray(Image.fromarray(mask.labels.astype(np.int32)).resize(photo.size, Image.Resampling.NEAREST))
    if not (labels > 0).any() or not (labels == 0).any():
        raise UserError(f"{name} marks {'all' if (labels > 0).any() else 'none'} of its photo, so it shows no object.")
    return photo, mask._replace(labels=labels.clip(VOID))


def _box(edges: np.ndarray, size: tuple[int, int], drawn_size: tuple[int, int], name: str) -> Labels:
    corners = edges.reshape(2, 2)
    if not ((corners[0] >= 0) & (corners[1] - corners[0] >= 1) & (corners[1] <= size)).all() or (edges <= 1).all():
        raise UserError(
            f"The box {', '.join(f'{edge:g}' for edge in edges)} does not lie in {name}, which is {size[0]}×{size[1]}."
            " Give its left, top, right and bottom edges in pixels."
        )
    (left, top), (right, bottom) = corners * np.divide(drawn_size, size)[None]
    labels = np.zeros(drawn_size[::-1], np.int32)
    labels[int(top) : int(np.ceil(bottom)), int(left) : int(np.ceil(right))] = 1
    return labels
