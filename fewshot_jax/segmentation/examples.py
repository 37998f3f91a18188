"""Segmenting by example: partners whose masks are given, with one label or several, or as boxes."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float
from PIL import Image
from scipy import ndimage

from fewshot_jax.data.masks import VOID, Labels
from fewshot_jax.segmentation.groups import PARTNERS
from fewshot_jax.segmentation.matching import Marked
from fewshot_jax.segmentation.pipeline import Coverage, Cut, FirstMask, Pipeline
from fewshot_jax.segmentation.windows import BOX, WHOLE

_HOLDS = 0.1  # Low, since most photos that are given do hold the object.
_FILLED = 0.99  # Of its box, for a region to count as one.


class Examples:
    """What is to be cut out.

    Args:
        pipeline: the network.
        count: how many labels there are.
    """

    def __init__(self, pipeline: Pipeline, count: int = 1) -> None:
        self._pipeline = pipeline
        self._partners: list[list[Marked]] = [[] for _ in range(count)]

    def add(self, photo: Image.Image, labels: Labels) -> None:
        """Takes a photo and its labels, which count from 1. A filled rectangle is a box."""
        image = self._pipeline.describe_photo(photo)
        grid = round(len(image.marking.mask) ** 0.5)
        for label in np.unique(labels[labels > 0]):
            region = labels == label
            if is_boxes(region):
                shares = self._within_boxes(photo, image, region).astype(np.float32)
            else:  # A void border could be any label's.
                shares = (region + (labels == VOID) / (len(self._partners) + 1)).astype(np.float32)
            self._partners[label - 1].append(self._pipeline.with_mask(image, _coverage(shares, grid)))

    def cut(self, photo: Image.Image) -> Cut:
        """A photo's masks. A label that it does not hold stays empty."""
        image = self._pipeline.describe_photo(photo)
        firsts = [self._pipeline.first_mask(image, _most_alike(image, each), given=True) for each in self._partners]
        if (most := max(float(first.sharing.max()) for first in firsts)) <= _HOLDS:
            return Cut.empty(most / _HOLDS)
        return self._pipeline.cut(photo, image, [first if first.sharing.max() > _HOLDS else None for first in firsts])

    def _within_boxes(self, photo: Image.Image, image: Marked, boxes: np.ndarray) -> Bool[np.ndarray, "height width"]:
        """The object in the boxes: what stands out there, and looks unlike all that is outside them."""
        salient = np.asarray(image.marking.mask)
        inside = _coverage(boxes.astype(np.float32), round(len(salient) ** 0.5))
        coverage = np.minimum(inside, salient / max((salient * inside).max(), 1e-6))
        for _ in range(2):
            partner = self._pipeline.with_mask(image, coverage)
            coverage = np.minimum(inside, self._pipeline.first_mask(image, [partner], given=True).coverage)
        outline = self._pipeline.cut(photo, image, [FirstMask(coverage, np.ones(1))]).outline
        found = boxes & (outline.draw(boxes.shape[::-1]) > 0)
        return found if found.sum() > 0.05 * boxes.sum() else boxes


def is_boxes(region: Bool[np.ndarray, "height width"]) -> bool:
    """Whether each piece of a region is a filled rectangle."""
    return all(region[box].mean() >= _FILLED for box in ndimage.find_objects(ndimage.label(region)[0]))


def _coverage(shares: Float[np.ndarray, "height width"], grid: int) -> Coverage:
    return WHOLE.view(Image.fromarray(shares), grid, BOX).ravel()


def _most_alike(image: Marked, partners: Sequence[Marked]) -> Sequence[Marked]:
    """Of many examples, those whose objects are best found in the photo, so that more of them cost no more time."""
    if len(partners) <= PARTNERS:
        return partners
    found = (np.asarray(image.image.units, np.float32) @ np.stack([each.marking.pooled for each in partners], 1)).max(0)
    return [partners[index] for index in np.argsort(-found, kind="stable")[:PARTNERS]]
