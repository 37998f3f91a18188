"""From labelled images to splits: decoded once, each counted once, and in an order that depends on content alone."""

import collections
import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import BinaryIO, NamedTuple

from fewshot_jax.config.schema import DataConfig
from fewshot_jax.console import console, track
from fewshot_jax.data.cache import StoredClass, cached_parts
from fewshot_jax.data.identity import read_identified, without_copies
from fewshot_jax.data.image_set import Part, Splits, split_as_published, split_by_share
from fewshot_jax.data.images import ImageLike, Pixels, describe, pixel_format
from fewshot_jax.errors import UserError
from fewshot_jax.threads import map_ahead

_NAMED_FAILURES = 10


class LabelledImage(NamedTuple):
    """An image that is yet to be read, with its part if the data comes divided."""

    image: ImageLike
    label: str
    part: Part = Part.TRAIN


class Decoded(NamedTuple):
    """An image as a network reads it, with what is known of it."""

    pixels: Pixels
    identity: str
    name: str
    part: Part


DecodedClasses = Iterable[tuple[str, Sequence[Decoded]]]


def decode(image: ImageLike | BinaryIO, config: DataConfig, name: str = "", part: Part = Part.TRAIN) -> Decoded:
    """Reads one image. `name` is what errors call it."""
    return Decoded(*read_identified(image, config, name), name, part)


def decode_classes(images: Sequence[LabelledImage], config: DataConfig) -> DecodedClasses:
    """Reads a class at a time, in order of name. Unreadable files are refused together, so one try finds them all."""

    def attempt(index: int) -> Decoded | UserError:
        image, _, part = images[index]
        try:
            return decode(image, config, describe(image, index), part)
        except UserError as error:
            return error

    order = sorted(range(len(images)), key=lambda index: images[index].label)
    outcomes = zip(track(map_ahead(attempt, order), len(order), "Reading images"), order, strict=True)
    failures: list[str] = []
    for label, pairs in itertools.groupby(outcomes, lambda pair: images[pair[1]].label):
        members = [outcome for outcome, _ in pairs]
        failures += [str(each) for each in members if isinstance(each, UserError)]
        if not failures:
            yield label, [each for each in members if isinstance(each, Decoded)]
    if failures:
        more = f" So it is with {len(failures) - _NAMED_FAILURES} more." if len(failures) > _NAMED_FAILURES else ""
        raise UserError(" ".join(failures[:_NAMED_FAILURES]) + more)


def without_clashes(classes: dict[str, list[Decoded]]) -> DecodedClasses:
    """For published data, which its user cannot mend: leaves out each image that stands under two labels."""
    labels = collections.Counter(identity for each in classes.values() for identity in {one.identity for one in each})
    if clashes := sum(count > 1 for count in labels.values()):
        console.print(f"Leaving out {clashes:,} images that stand under two labels.")
    for label in sorted(classes):
        if members := [each for each in classes.pop(label) if labels[each.identity] == 1]:
            yield label, members


def as_listed(label: str, members: Iterable[Decoded]) -> StoredClass:
    """A class of a benchmark whose rows are fixed."""
    members = list(members)
    return StoredClass(label, [each.pixels for each in members], [each.identity for each in members])


def collect_splits(
    classes: Callable[[], DecodedClasses], content: str, place: object, config: DataConfig, ways: int
) -> Splits:
    """Caches the classes and divides them: as they came, unless they came whole or the settings ask otherwise.

    Args:
        classes: decodes the images. It is called only if the cache lacks them.
        content: changes whenever the images, their labels or their parts do.
        place: where they lie.
        config: the pixel format, and how to divide them.
        ways: how many classes a held-out part should have at least.

    Raises:
        UserError: if one image stands under two labels.
    """
    is_pooled = bool(config.test_classes or config.validation_classes)
    everything, part_counts = cached_parts(
        [pixel_format(config), config.version, is_pooled],
        content,
        lambda: _each_once(classes(), config.version == 2, is_pooled),
        place,
    )
    if part_counts.any(0).sum() > 1:
        splits = split_as_published(everything, part_counts, config, ways)
        if config.split == "shuffled" or (config.split == "images" and splits.shares_classes):
            return splits
    return split_by_share(everything, config, ways)


def _each_once(classes: DecodedClasses, by_pixels: bool, is_pooled: bool) -> Iterator[StoredClass]:
    """The same images give the same run, whatever they are called and however they were stored."""

    def position(image: Decoded) -> tuple[int, str]:
        # Runs of data.version 2 were ordered by their resized pixels, and must find the same rows again.
        return image.part, hashlib.sha256(image.pixels.tobytes()).hexdigest() if by_pixels else image.identity

    seen: list[tuple[str, str, str]] = []
    for label, members in classes:
        seen += [(each.identity, label, each.name) for each in members]
        ordered = sorted((each._replace(part=Part.TRAIN) if is_pooled else each for each in members), key=position)
        # A copy in two parts stays in the later one, so a benchmark's test images are all tested and none trained on.
        last = {each.identity: index for index, each in enumerate(ordered)}
        kept = [ordered[index] for index in sorted(last.values())]
        yield as_listed(label, kept)._replace(
            part_counts=[sum(each.part == part for each in kept) for part in Part],
            copies=[each.pixels for index, each in enumerate(ordered) if last[each.identity] != index],
        )
    if not seen:
        raise UserError("The data holds no labelled images.")
    if copies := len(seen) - len(without_copies(*zip(*seen, strict=True))):
        console.print(f"{copies:,} of the {len(seen):,} images are copies of others. Each image counts once.")
