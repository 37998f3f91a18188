"""The labelled sets of `benchmarks.domains`, embedded once, and classifiers of any draw from them."""

import dataclasses
import functools
import itertools
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import numpy as np

from benchmarks.common import EXACT
from fewshot_jax.config import updated
from fewshot_jax.data.folder import class_files
from fewshot_jax.inference.checking import Checker
from fewshot_jax.inference.cross_validation import CrossValidation
from fewshot_jax.inference.deciding import Decision, Rule
from fewshot_jax.inference.embedder import Embedder
from fewshot_jax.inference.examples import Examples, rows_of
from fewshot_jax.inference.loading import load_model

DOMAINS = ("aerial", "blood_cells", "groceries", "leaves", "signs", "steel", "textures")
CALTECH, LOOK_ALIKES, CHARACTERS = "caltech", "look-alikes", "characters"
_CHARACTER_COUNT = 60
_LOOK_ALIKE_GROUPS = (
    ("Leopards", "cougar_body"),
    ("chair", "wheelchair", "windsor_chair"),
    ("crab", "crocodile"),
    ("butterfly", "dragonfly", "mayfly"),
    ("gerenuk", "kangaroo", "llama", "okapi"),
    ("lotus", "sunflower"),
)
_LOOK_ALIKE_PHOTOS = 16
# The model of each, and its settings. The first is what version 0.2 did by default.
CLASSIFIERS = {
    "prototype": ("dinov2-small", EXACT | {"head": "prototype"}),
    "default": ("dinov2-small", {}),
    "default, exact": ("dinov2-small", EXACT),
    "siglip2-base": ("siglip2-base", {}),
    "accurate": ("accurate", {}),
    "accurate, exact": ("accurate", EXACT),
}

_SCRATCH = tempfile.TemporaryDirectory()


@functools.cache
def files_of(name: str) -> dict[str, list[Path]]:
    if name == LOOK_ALIKES:
        return {label: files_of(CALTECH)[label][:_LOOK_ALIKE_PHOTOS] for group in _LOOK_ALIKE_GROUPS for label in group}
    if name == CHARACTERS:
        with zipfile.ZipFile(_data() / "omniglot/images_evaluation.zip") as archive:
            drawings = sorted(each for each in archive.namelist() if each.endswith(".png"))[: 20 * _CHARACTER_COUNT]
            files = [Path(archive.extract(each, _SCRATCH.name)) for each in drawings]
        return {str(folder): list(group) for folder, group in itertools.groupby(files, lambda file: file.parent)}
    packed = "photos/caltech50.zip" if name == CALTECH else f"domains/{name}.zip"
    folder = Path(_SCRATCH.name, name)
    shutil.unpack_archive(_data() / packed, folder)
    classes = class_files(folder if name == CALTECH else folder / name)
    return {label: sorted(files) for label, files in classes.items()}


@dataclasses.dataclass(frozen=True, eq=False)
class Pool:
    """A whole set as examples. It takes the steps of `FewShotClassifier`, but reads each photo only once."""

    embedder: Embedder
    examples: Examples

    @classmethod
    @functools.cache
    def of(cls, classifier: str, name: str, exact: bool) -> Self:
        embedder, classes = _embedder(classifier, exact), files_of(name)
        files, labels = zip(*((file, label) for label, files in classes.items() for file in files), strict=True)
        return cls(embedder, Examples.read(embedder, files, list(labels)).with_names(embedder))

    @property
    def labels(self) -> np.ndarray:
        return self.examples.numbers

    @property
    def ways(self) -> int:
        return len(self.examples.classes)

    def shuffled_classes(self, draws: int) -> Iterator[tuple[list[np.ndarray], np.random.Generator]]:
        """For each draw, each class's rows in a random order. Every classifier gets the same draws."""
        for seed in range(draws):
            rng = np.random.default_rng(seed)
            yield [rng.permutation(np.flatnonzero(self.labels == label)) for label in range(self.ways)], rng

    def draws(self, shots: int, draws: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The rows of the examples, and of all the other photos."""
        for classes, _ in self.shuffled_classes(draws):
            yield joined([rows[:shots] for rows in classes]), joined([rows[shots:] for rows in classes])

    def fit(self, examples: Examples) -> Rule:
        return Rule.fit(self.embedder, examples).with_threshold(None, self.embedder)

    def checker(self, examples: Examples) -> Checker:
        return Checker(self.embedder, CrossValidation(examples, self.fit(examples)), None)

    def selected(self, rows: np.ndarray) -> Examples:
        return self.examples.selected(rows.tolist())

    def answers(self, rule: Rule, rows: np.ndarray) -> Decision:
        return rule.decide_all(rows_of(self.examples.embedding, rows))


def joined(parts: list[np.ndarray]) -> np.ndarray:
    return np.sort(np.concatenate(parts))


def _data() -> Path:
    return Path(os.environ["FEWSHOT_JAX_DATA"])


@functools.cache
def _embedder(classifier: str, exact: bool) -> Embedder:
    model, settings = CLASSIFIERS.get(classifier, (classifier, {}))
    settings = settings | EXACT if exact and classifier in CLASSIFIERS else settings
    stored = load_model(model)
    return Embedder(dataclasses.replace(stored, config=updated(stored.config, settings)))
