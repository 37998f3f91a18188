"""Labelled images in memory-mapped arrays, and their division for training and testing."""

import dataclasses
import enum
import hashlib
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
from jaxtyping import Int, Shaped, UInt64

from fewshot_jax.config.schema import DataConfig
from fewshot_jax.errors import UserError

PerClass = Int[np.ndarray, "classes"]
PartCounts = Int[np.ndarray, "classes 3"]
Identities = UInt64[np.ndarray, "count"]  # The first 64 bits of each image's identity.


class Part(enum.IntEnum):
    """The parts of a split, in the order in which a class's rows hold them."""

    TRAIN = 0
    VALIDATION = 1
    TEST = 2


# What folders, lists and columns call them.
PART_NAMES = {
    **dict.fromkeys(("train", "training", "base", "meta-train", "meta_train"), Part.TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev", "meta-val", "meta_val"), Part.VALIDATION),
    **dict.fromkeys(("test", "testing", "novel", "meta-test", "meta_test"), Part.TEST),
}


@dataclasses.dataclass(frozen=True, eq=False)
class ImageSet:
    """Class i is `images[starts[i] : starts[i] + counts[i]]`. Subsets share the one array.

    A class named `group/name` belongs to that group, as a character does to its alphabet.

    Example:
        >>> counts = np.array([2, 3])
        >>> both = ImageSet(np.zeros((5, 8, 8, 1)), ["a", "b"], ["", ""], np.array([0, 2]), counts)
        >>> both.select([1]).rows.tolist(), both.part(0, 1).rows.tolist()
        ([2, 3, 4], [0, 2])
    """

    images: Shaped[np.ndarray, "rows height width channels"]
    names: Sequence[str]
    digests: Sequence[str]  # Of each whole class's pixels: a renamed copy is still the same class.
    starts: PerClass
    counts: PerClass
    fixed_episodes: Int[np.ndarray, "episodes ways 2"] | None = None  # A benchmark's own one-shot tasks.
    drawn_from: Sequence[str] = ()  # Classes that these may be, where they come without names.
    identities: Sequence[Identities] = ()  # Of each class's images, where they are known.

    def select(self, classes: Iterable[int]) -> Self:
        """Only these classes, in their present order."""
        chosen = np.array(sorted(classes), dtype=int)
        return dataclasses.replace(
            self,
            names=[self.names[index] for index in chosen],
            digests=[self.digests[index] for index in chosen],
            starts=self.starts[chosen],
            counts=self.counts[chosen],
            identities=[self.identities[index] for index in chosen] if self.identities else (),
        )

    def part(self, first: PerClass | int, count: PerClass | int) -> Self:
        """Up to `count` images of each class, from its `first` on."""
        firsts, counts = np.broadcast_arrays(first, np.minimum(self.counts - first, count))
        identities = [each[firsts[index] :][: counts[index]] for index, each in enumerate(self.identities)]
        return dataclasses.replace(self, starts=self.starts + first, counts=counts, identities=identities)

    @property
    def groups(self) -> list[str]:
        return [name.rpartition("/")[0] for name in self.names]

    @property
    def labels(self) -> Int[np.ndarray, "count"]:
        return np.repeat(np.arange(len(self.names)), self.counts)

    @property
    def rows(self) -> Int[np.ndarray, "count"]:
        """Where the images are, in the order of `labels`."""
        offsets = self.starts - (np.cumsum(self.counts) - self.counts)
        return np.arange(self.counts.sum()) + np.repeat(offsets, self.counts)

    @property
    def row_identities(self) -> Identities:
        """Each image's identity, in the order of `labels`. It is empty where they are not known."""
        return np.concatenate([np.zeros(0, np.uint64), *self.identities])


@dataclasses.dataclass(frozen=True)
class Splits:
    """A dataset's parts. There is no validation part where it is trained on too."""

    train: ImageSet
    validation: ImageSet | None
    test: ImageSet
    all: ImageSet
    shares_classes: bool = False  # The parts hold different images of the same classes.
    is_published: bool = False  # The data came with this split.


def packed_identities(identities: Iterable[str]) -> Identities:
    """Identities as a set holds them, from the hexadecimal digits that `image_identity` gives."""
    return np.array([int(identity[:16], 16) for identity in identities], np.uint64)


def shuffled_order(names: Sequence[str]) -> list[int]:
    """An order that looks random and depends on nothing but the names."""
    return sorted(range(len(names)), key=lambda index: hashlib.sha256(names[index].encode(errors="replace")).digest())


def split_classes(everything: ImageSet, validation: Iterable[int], test: Iterable[int], config: DataConfig) -> Splits:
    """The classes that are named for neither validation nor testing are for training."""
    held_back, test = set(() if config.train_on_validation else validation), set(test)
    train = set(range(len(everything.names))) - held_back - test
    return Splits(
        everything.select(train),
        everything.select(held_back) if held_back else None,
        everything.select(test),
        everything,
    )


def split_images(everything: ImageSet, validation: PerClass, test: PerClass, config: DataConfig) -> Splits:
    """Each class's last `test` images are for testing, and those before them for validation."""
    before_test = everything.counts - test
    train = before_test if config.train_on_validation else before_test - validation
    held_back = None if config.train_on_validation else everything.part(train, validation)
    return Splits(everything.part(0, train), held_back, everything.part(before_test, test), everything, True)


def split_as_published(everything: ImageSet, part_counts: PartCounts, config: DataConfig, ways: int) -> Splits:
    """The data's own parts. Of only two, the later is for testing, and a tenth of the training part validates."""
    train, validation, test = part_counts.T
    if not test.any():
        validation, test = test, validation
    shares_classes = bool(np.any((train > 0) & (test > 0)))
    if config.train_on_validation:
        train, validation = train + validation, np.zeros_like(train)
    elif not validation.any():
        order = [index for index in shuffled_order(everything.names)[::-1] if train[index]]
        is_held_back = np.isin(np.arange(len(train)), order[: max(len(order) // 10, ways)])
        validation = train // 10 if shares_classes else np.where(is_held_back, train, 0)
        train = train - validation

    def part(first: PerClass | int, counts: PerClass) -> ImageSet:
        return everything.part(first, counts).select(np.flatnonzero(counts))

    held_back = part(train, validation) if validation.any() else None
    return Splits(part(0, train), held_back, part(train + validation, test), everything, shares_classes, True)


def split_by_share(everything: ImageSet, config: DataConfig, ways: int) -> Splits:
    """For a source with no split of its own: a fifth for testing and a tenth for validation."""
    if config.split == "images":
        return split_images(everything, everything.counts // 10, everything.counts // 5, config)
    if config.split != "shuffled":
        raise UserError(f"data.split={config.split} is Omniglot's; {config.source} has shuffled and images.")
    order = shuffled_order(everything.names)[::-1]
    test = config.test_classes or max(len(order) // 5, ways)
    validation = config.validation_classes or max(len(order) // 10, ways)
    return split_classes(everything, order[test : test + validation], order[:test], config)
