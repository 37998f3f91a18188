"""A classifier's examples: what the model made of each, with its label and where it came from."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import jax
import numpy as np
from jaxtyping import Int

from fewshot_jax.config.spelling import suggestion
from fewshot_jax.data.identity import image_identity, without_copies
from fewshot_jax.data.images import ImageLike, describe
from fewshot_jax.errors import UserError
from fewshot_jax.files import expand_path
from fewshot_jax.inference.embedder import Embedder, Embedding
from fewshot_jax.inference.labels import class_array

Example = int | ImageLike  # A position among the examples, or the image itself.


@dataclasses.dataclass(frozen=True, eq=False)
class Examples:
    """Each change gives new examples, so one that fails leaves a classifier as it was.

    Attributes:
        embedding: a row for each example.
        paths: absolute, or None for an image that was not given as a file.
        stored_identities: None where a file of format 1 or 2 did not record one.
        declared: classes that are there by their name, with or without an example.
        names: the text tower's vector of a label.
    """

    embedding: Embedding
    labels: list[Hashable]
    paths: list[str | None]
    stored_identities: Sequence[str | None]
    declared: Sequence[Hashable] = ()
    names: Mapping[Hashable, np.ndarray] = dataclasses.field(default_factory=dict)

    @classmethod
    def read(cls, embedder: Embedder, images: Sequence[ImageLike], labels: list[Hashable]) -> Self:
        if images:
            embedding, identities = embedder.identified(images, "Reading examples")
            return cls(embedding, labels, [_path_of(each) for each in images], identities)
        data = embedder.data
        shapes = jax.eval_shape(embedder.features, np.zeros((1, data.size, data.size, data.channels), np.uint8))
        return cls(jax.tree.map(lambda part: np.zeros((0, *part.shape[1:]), part.dtype), shapes), [], [], [])

    def __len__(self) -> int:
        return len(self.labels)

    @functools.cached_property
    def classes(self) -> np.ndarray:
        return class_array([*self.labels, *self.declared])

    @functools.cached_property
    def numbers(self) -> Int[np.ndarray, "examples"]:
        """Each example's position in `classes`."""
        positions = {label: position for position, label in enumerate(self.classes.tolist())}
        return np.array([positions[label] for label in self.labels], np.int32)

    @functools.cached_property
    def identities(self) -> list[str | None]:
        """With those that an old file lacks taken from the images, where these are still in place."""
        identities = list(self.stored_identities)
        for index, path in enumerate(self.paths):
            if path and not identities[index]:
                with suppress(UserError):
                    identities[index] = image_identity(path)
        return identities

    def selected(self, rows: Sequence[int]) -> Self:
        if len(rows) == len(self):  # They rise, so these are all, and the features need no copy.
            return self
        return dataclasses.replace(
            self,
            embedding=rows_of(self.embedding, np.array(rows, int)),
            labels=[self.labels[row] for row in rows],
            paths=[self.paths[row] for row in rows],
            stored_identities=[self.stored_identities[row] for row in rows],
        )

    def without_copies(self, earlier: "Examples | None" = None) -> Self:
        """Without the images that come twice, or are among the earlier ones. One under two labels is an error."""
        # The earlier ones stay as they are, since an old file may hold an image twice.
        held = {identity: row for row, identity in enumerate(earlier.identities if earlier else ()) if identity}
        labels, places = self.labels, [path or describe(None, row) for row, path in enumerate(self.paths)]
        if earlier:
            labels = [earlier.labels[row] for row in held.values()] + labels
            places = [earlier.paths[row] or f"Example {row}" for row in held.values()] + places
        kept = without_copies([*held, *self.identities], labels, places)
        return self.selected([row - len(held) for row in kept[len(held) :]])

    def followed_by(self, later: "Examples") -> Self:
        # Formats 1 and 2 kept no untrained features.
        added = later.embedding._replace(untrained=None) if self.embedding.untrained is None else later.embedding
        return dataclasses.replace(
            self,
            embedding=jax.tree.map(lambda *parts: np.concatenate(parts), self.embedding, added),
            labels=self.labels + later.labels,
            paths=self.paths + later.paths,
            stored_identities=[*self.identities, *later.identities],
        )

    def without(self, examples: Iterable[Example], classes: Iterable[Hashable]) -> Self:
        rows, gone = {self._row_of(each) for each in examples}, {self._checked(label) for label in classes}
        kept = self.selected([row for row, label in enumerate(self.labels) if row not in rows and label not in gone])
        return dataclasses.replace(kept, declared=[label for label in self.declared if label not in gone])

    def relabelled(self, examples: Iterable[tuple[Example, Hashable]], classes: Mapping[Hashable, Hashable]) -> Self:
        """All at once, so two classes can swap names. An example's own new label outranks its class's."""
        renamed = {self._checked(old): new for old, new in classes.items()}
        labels = [renamed.get(label, label) for label in self.labels]
        for example, label in examples:
            labels[self._row_of(example)] = label
        return dataclasses.replace(self, labels=labels, declared=[renamed.get(each, each) for each in self.declared])

    def with_names(self, embedder: Embedder) -> Self:
        """With a vector for each class's name, if the head reads names and there is a text tower to make them."""
        network, classes = embedder.model.network, self.classes.tolist()
        if not network.head.reads_names:
            return dataclasses.replace(self, names={})
        names = {label: self.names[label] for label in classes if label in self.names}
        missing = [label for label in classes if label not in names]
        # Numbers say nothing to a text tower, which takes seconds to load.
        if missing and (names or any(isinstance(label, str) for label in classes)):
            vectors = network.encoder.embed_names([str(label) for label in missing])
            names |= {} if vectors is None else dict(zip(missing, vectors, strict=True))
        return dataclasses.replace(self, names=names)

    @functools.cached_property
    def name_vectors(self) -> np.ndarray | None:
        """In the order of `classes`, or None unless each has one."""
        vectors = [self.names[label] for label in self.classes.tolist() if label in self.names]
        return np.stack(vectors) if vectors and len(vectors) == len(self.classes) else None

    @functools.cached_property
    def _rows_by_path(self) -> dict[str | None, int]:
        return {path: row for row, path in enumerate(self.paths) if path}

    def _row_of(self, example: Example) -> int:
        if isinstance(example, int | np.integer):
            if not -len(self) <= example < len(self):
                raise UserError(f"There is no example {example}: they run from 0 to {len(self) - 1}.")
            return int(example) % len(self)
        path = _path_of(example)
        if path in self._rows_by_path:
            return self._rows_by_path[path]
        if (path is None or Path(path).is_file()) and (identity := image_identity(example)) in self.identities:
            return self.identities.index(identity)
        raise UserError(f"{describe(example)} is not one of the classifier's examples.")

    def _checked(self, label: Hashable) -> Hashable:
        if label not in itertools.chain(self.labels, self.declared):
            raise UserError(f"There is no class {label!r}.{suggestion(str(label), map(str, self.classes.tolist()))}")
        return label


def rows_of(embedding: Embedding, rows: Int[np.ndarray, "rows"]) -> Embedding:
    return jax.tree.map(lambda part: part[rows], embedding)


def _path_of(image: ImageLike) -> str | None:
    return str(expand_path(image).resolve()) if isinstance(image, str | os.PathLike) else None
