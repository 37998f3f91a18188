"""Knowing an image by its own content, so that a copy counts once and is never tested on as if it were new."""

import hashlib
import os
import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from PIL import Image, ImageChops

from fewshot_jax.config.schema import DataConfig
from fewshot_jax.console import printable, track
from fewshot_jax.data.images import (
    READER_VERSION,
    ImageLike,
    Pixels,
    describe,
    is_draft,
    needed_size,
    opened,
    pixels_of,
)
from fewshot_jax.data.levels import strips
from fewshot_jax.errors import UserError
from fewshot_jax.files import cache_folder, expand_path, write_whole
from fewshot_jax.threads import map_ahead

_DIGITS = 32
# A smaller file is decoded about as quickly as its identity is looked up.
_REMEMBERED_FROM_BYTES = 200_000


def image_identity(image: ImageLike | BinaryIO, name: str = "") -> str:
    """A fingerprint of the picture at its full size, as `read_image` shows it.

    A path, a PIL image and an array of one picture agree, whatever its name, metadata or lossless format.
    A large file is decoded for this only once: its identity is kept in the cache, under the hash of its bytes.

    Args:
        image: a path, a PIL image or an array.
        name: what an error calls the image.

    Returns:
        32 hexadecimal digits.

    Raises:
        UserError: if the image cannot be read.

    Example:
        >>> grey = Image.linear_gradient("L")
        >>> image_identity(grey) == image_identity(grey.convert("RGB"))
        True
    """
    note = _note_for(image)
    with suppress(OSError, UnicodeError):
        if note and re.fullmatch(f"[0-9a-f]{{{_DIGITS}}}", remembered := note.read_text("ascii")):
            return remembered
    with opened(image, name=name) as picture:
        identity = _identity_of(picture)
    if note:
        with suppress(OSError):  # A full or read-only cache only costs time.
            write_whole(note, identity.encode())
    return identity


def image_identities(images: Sequence[ImageLike]) -> list[str]:
    """`image_identity` of each image, on all cores.

    Args:
        images: paths, PIL images or arrays.

    Returns:
        Their identities, in order.

    Example:
        >>> len(set(image_identities([Image.new("L", (4, 4), grey) for grey in (0, 9, 0)])))
        2
    """
    identities = map_ahead(
        lambda index: image_identity(images[index], describe(images[index], index)), range(len(images))
    )
    return list(track(identities, len(images), "Looking for copies"))


def read_identified(image: ImageLike | BinaryIO, config: DataConfig, name: str = "") -> tuple[Pixels, str]:
    """`read_pixels` and `image_identity` together, from one decoding where that serves both.

    Args:
        image: a path, a PIL image or an array.
        config: the size and channels to read it at.
        name: what an error calls the image.

    Returns:
        Its pixels and its identity.

    Example:
        >>> pixels, identity = read_identified(Image.linear_gradient("L"), DataConfig(size=16))
        >>> pixels.shape, len(identity)
        ((16, 16, 1), 32)
    """
    with opened(image, needed_size(config), name) as picture:
        pixels = pixels_of(picture, config)
        if not is_draft(picture):
            return pixels, _identity_of(picture)
    return pixels, image_identity(image, name)


def without_copies(identities: Sequence[Hashable], labels: Sequence[Hashable], names: Sequence[object]) -> list[int]:
    """Which images to keep so that each counts once.

    Args:
        identities: each image's identity.
        labels: each image's label.
        names: what an error calls each image, such as its path.

    Returns:
        The position of the first image of each identity, in rising order.

    Raises:
        UserError: if one image stands under two labels. The message names both.

    Example:
        >>> without_copies(["x", "y", "x"], ["cat", "dog", "cat"], ["1.jpg", "2.jpg", "3.jpg"])
        [0, 1]
    """
    firsts: dict[Hashable, int] = {}
    clashes = []
    for index, (identity, label) in enumerate(zip(identities, labels, strict=True)):
        first = firsts.setdefault(identity, index)
        if labels[first] != label:
            clashes.append((first, index))
    if clashes:
        one, other = (f"{printable(names[index])} ('{printable(labels[index])}')" for index in clashes[0])
        more = f" There are {len(clashes)} such pairs." if len(clashes) > 1 else ""
        raise UserError(f"{one} and {other} are the same image under two labels. Remove the wrong one.{more}")
    return list(firsts.values())


def _identity_of(picture: Image.Image) -> str:
    """The identity of what `opened` gave at full size."""
    hasher = hashlib.sha256(repr(picture.size).encode())
    for box in strips(picture):
        bands = picture.crop(box).split()
        # Grey is the same picture in one channel or in three.
        is_grey = not any(ImageChops.difference(bands[0], band).getbbox() for band in bands[1:])
        for band in bands[:1] if is_grey else bands:
            hasher.update(band.tobytes())
        hasher.update(bytes([is_grey]))
    return hasher.hexdigest()[:_DIGITS]


def _note_for(image: object) -> Path | None:
    """Where the identity of a large file is remembered."""
    if not isinstance(image, str | os.PathLike):
        return None
    try:
        file = expand_path(image)
        if file.stat().st_size < _REMEMBERED_FROM_BYTES:
            return None
        with file.open("rb") as stream:
            checksum = hashlib.file_digest(stream, "sha256").hexdigest()
    except (OSError, ValueError):  # The reader will name the cause.
        return None
    return cache_folder() / "identities" / str(READER_VERSION) / checksum[:2] / checksum[2:_DIGITS]
