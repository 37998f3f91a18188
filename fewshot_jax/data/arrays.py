"""A dataset that is held in memory: images and their labels."""

import hashlib
import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from fewshot_jax.config.schema import DataConfig
from fewshot_jax.data.cache import digest, stamp
from fewshot_jax.data.collection import LabelledImage, collect_splits, decode_classes
from fewshot_jax.data.identity import image_identity
from fewshot_jax.data.image_set import PART_NAMES, Part, Splits
from fewshot_jax.data.images import ImageLike, as_array, describe
from fewshot_jax.data.inputs import image_list
from fewshot_jax.errors import UserError
from fewshot_jax.files import expand_path


def load_arrays(images: Any, labels: Any, config: DataConfig, ways: int, parts: Any = None) -> Splits:
    """Reads and divides labelled images, as a folder of the same images would be.

    Args:
        images: a batch as an array or tensor, or any iterable of arrays, PIL images or paths.
        labels: a number or a string for each image. Classes are named by how these print.
        config: the size and channels to read them at, and how to divide them.
        ways: how many classes a held-out part should have at least.
        parts: for data with its own split, "train", "val" or "test" for each image.

    Returns:
        The training, validation and test parts, in which each image counts once.

    Raises:
        UserError: if an image is unreadable, lacks a label or stands under two.

    Example:
        >>> images = np.random.default_rng(0).integers(0, 256, (40, 16, 16), np.uint8)
        >>> splits = load_arrays(images, np.arange(40) // 4, DataConfig(source="noise", size=16), ways=2)
        >>> [len(part.names) for part in (splits.train, splits.validation, splits.test)]
        [6, 2, 2]
    """
    names = _texts(labels, "label")
    listed = image_list(images, len(names))
    places = [Part.TRAIN] * len(listed) if parts is None else [_part(each) for each in _texts(parts, "part")]
    for kind, column in (("labels", names), ("parts", places)):
        if len(column) != len(listed):
            raise UserError(f"There are {len(listed):,} images but {len(column):,} {kind}.")
    labelled = list(map(LabelledImage, listed, names, places))
    content = digest((_state(each.image, index), each.label, int(each.part)) for index, each in enumerate(labelled))
    return collect_splits(lambda: decode_classes(labelled, config), content, config.source, config, ways)


def _texts(column: Any, kind: str) -> list[str]:
    if isinstance(column, str) or not isinstance(column, Iterable):
        raise UserError(f"Give one {kind} for each image, as a list or an array.")
    texts = []
    for index, cell in enumerate(as_array(column) if hasattr(column, "__array__") else column):
        values = as_array(cell).ravel().tolist()
        if len(values) != 1 or (str(values[0]) in ("None", "nan", "<NA>", "") and not (isinstance(cell, str) and cell)):
            raise UserError(f"Image {index} needs one {kind}, not {values}.")
        value = values[0]
        texts.append(str(int(value) if isinstance(value, float) and value.is_integer() else value))
    return texts


def _part(name: str) -> Part:
    if name.lower() not in PART_NAMES:
        raise UserError(f"A part is 'train', 'val' or 'test', not {name!r}.")
    return PART_NAMES[name.lower()]


def _state(image: ImageLike, index: int) -> object:
    """Changes when the image does, and costs less than decoding it."""
    if isinstance(image, str | os.PathLike):
        return stamp([expand_path(image)])
    if isinstance(image, np.ndarray):
        return image.shape, image.dtype.str, hashlib.sha256(image.tobytes()).digest()
    return image_identity(image, describe(image, index))
