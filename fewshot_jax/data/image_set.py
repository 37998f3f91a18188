"""Labelled images in memory-mapped arrays, and their division for training and testing."""

import dataclasses
import hashlib
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
from jaxtyping import Int, Shaped

from fewshot_jax.config.schema import DataConfig
from fewshot_jax.errors import UserError

PerClass = Int[np.ndarray, "classes"]


@dataclasses.dataclass(frozen=True, eq=False)
class ImageSet:
    """Class i is `images[starts[i] : starts[i] + counts[i]]`. Subsets share the one array.

    A class named `group/name` belongs to that group, as a character does to its alphabet.
    """

    images: Shaped[np.ndarray, "rows height width channels"]
    names: Sequence[str]
    digests: Sequence[str]  # Of each whole class's pixels: a renamed copy is still the same class.
    starts: PerClass
    counts: PerClass
    fixed_episodes: Int[np.ndarray, "episodes ways 2"] | None = None  # A benchmark's own one-shot tasks.
    drawn_from: Sequence[str] = ()  # Classes that these may be, where they come without names.

    def select(self, classes: Iterable[int]) -> Self:
        chosen = np.array(sorted(classes), dtype=int)
        return dataclasses.replace(
            self,
            names=[self.names[index] for index in chosen],
            digests=[self.digests[index] for index in chosen],
            starts=self.starts[chosen],
            counts=self.counts[chosen],
        )

    def part(self, first: PerClass | int, count: PerClass | int) -> Self:
        """Up to `count` images of each class, from its `first` on."""
        return dataclasses.replace(self, starts=self.starts + first, counts=np.minimum(self.counts - first, count))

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


@dataclasses.dataclass(frozen=True)
class Splits:
    train: ImageSet
    validation: ImageSet | None
    test: ImageSet
    all: ImageSet
    shares_classes: bool = False  # The parts hold different images of the same classes.


def shuffled_order(names: Sequence[str]) -> list[int]:
    """An order that looks random and depends on nothing but the names."""
    return sorted(range(len(names)), key=lambda index: hashlib.sha256(names[index].encode(errors="replace")).digest())


def split_classes(everything: ImageSet, validation: Iterable[int], test: Iterable[int], config: DataConfig) -> Splits:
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
