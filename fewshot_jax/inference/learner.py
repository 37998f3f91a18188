"""A classifier from a few examples of each class: fitting, editing, predicting and saving it."""

import dataclasses
import itertools
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float

from fewshot_jax.data.identity import image_identity
from fewshot_jax.data.images import ImageLike
from fewshot_jax.data.inputs import image_list
from fewshot_jax.errors import UserError
from fewshot_jax.files import expand_path
from fewshot_jax.inference.checking import Check, Checker, Estimate
from fewshot_jax.inference.classifier_file import Contents, read_classifier, write_classifier
from fewshot_jax.inference.cross_validation import CrossValidation
from fewshot_jax.inference.deciding import QUERIES_IN_A_CALL, Decision, Rule, blocks_of
from fewshot_jax.inference.embedder import ENCODING, Embedder, Embedding, or_raise
from fewshot_jax.inference.examples import Example, Examples
from fewshot_jax.inference.known import Share, parse_threshold, summary_of, unbiased_features
from fewshot_jax.inference.labels import plain_label, plain_labels
from fewshot_jax.inference.loading import load_model
from fewshot_jax.inference.suggesting import MOST_SUGGESTIONS, Suggestion, worth_labelling
from fewshot_jax.losses.distances import unit_length
from fewshot_jax.models import build_network
from fewshot_jax.storage.models import StoredModel
from fewshot_jax.storage.outputs import fingerprint, refuse_changed, updating

Images = Iterable[ImageLike]


class Prediction(NamedTuple):
    """The answer for one image."""

    label: Any
    score: float  # The label's probability among the known classes.
    known: bool  # False if the image seems to belong to none of them.
    probabilities: Float[np.ndarray, "classes"]
    features: np.ndarray
    familiarity: float  # Higher for an image more like the examples. It is known from 0 up.


class Learner:
    """All that `FewShotClassifier` does itself. Commands use this, since scikit-learn takes a second to import."""

    def __init__(
        self,
        model: str | Path = "dinov2-small",
        size: int | None = None,
        threshold: str | float | None = None,
        head: str | None = None,
        precision: str | None = None,
        patch_share: float | None = None,
    ) -> None:
        self.model = model
        self.size = size
        self.threshold = threshold
        self.head = head
        self.precision = precision
        self.patch_share = patch_share

    def fit(self, X: Images, y: Iterable[Hashable], classes: Iterable[Hashable] | None = None) -> Self:
        """Learns the classes anew. Copies of an image count once, and one image under two labels is an error.

        Args:
            X: the examples.
            y: a label for each.
            classes: further classes that have a name and no example. They need a model that reads text.

        Returns:
            The classifier.
        """
        return self._start(X, y, classes, may_wait=False)

    def partial_fit(self, X: Images, y: Iterable[Hashable], classes: Iterable[Hashable] | None = None) -> Self:
        """Adds examples, of old classes or new ones. The earlier examples are not embedded again.

        Args:
            X: more examples. One that the classifier holds already is passed over.
            y: a label for each.
            classes: as in scikit-learn, classes that `classes_` must hold from now on. One without an example is
                recognised by its name if the model reads text, and otherwise has probability 0 until it gets one.

        Returns:
            The classifier.
        """
        if not hasattr(self, "_contents"):
            return self._start(X, y, classes, may_wait=True)
        parameters, embedder, earlier, _ = self._current()
        declared = [*earlier.declared, *([] if classes is None else plain_labels(classes))]
        later = Examples.read(embedder, *_paired(X, y)).without_copies(earlier)
        return self._learn(parameters, embedder, dataclasses.replace(earlier.followed_by(later), declared=declared))

    def remove(self, examples: Iterable[Example] = (), classes: Iterable[Hashable] = ()) -> Self:
        """Forgets examples and whole classes, with nothing embedded again.

        Args:
            examples: positions in `labels_` and `paths_`, or the images themselves. A path need no longer exist.
            classes: labels.

        Returns:
            The classifier.
        """
        parameters, embedder, held, _ = self._current()
        examples = [examples] if isinstance(examples, str | os.PathLike) else examples
        return self._learn(parameters, embedder, held.without(examples, plain_labels(classes)))

    def relabel(
        self, examples: Mapping[Example, Hashable] | None = None, classes: Mapping[Hashable, Hashable] | None = None
    ) -> Self:
        """Moves examples to other classes and renames classes, with no image embedded again.

        Args:
            examples: the new label of each, by its position or its path.
            classes: the new label of each. One that exists already merges the two.

        Returns:
            The classifier.
        """
        parameters, embedder, held, _ = self._current()
        moves = [(example, plain_label(label)) for example, label in (examples or {}).items()]
        renames = {plain_label(old): plain_label(new) for old, new in (classes or {}).items()}
        return self._learn(parameters, embedder, held.relabelled(moves, renames))

    def predict(self, X: Images) -> np.ndarray:
        """The likeliest class of each image. `classify` also says whether the image belongs to any."""
        return self.classes_[[each.probabilities.argmax() for each in map(or_raise, self.stream(X))]]

    def predict_proba(self, X: Images) -> Float[np.ndarray, "images classes"]:
        """Each image's probabilities, in the order of `classes_`."""
        rows = [each.probabilities for each in map(or_raise, self.stream(X))]
        return np.array(rows).reshape(-1, len(self.classes_))

    def classify(self, X: Images) -> list[Prediction]:
        """Each image's label, its score, and whether it is known."""
        return [or_raise(each) for each in self.stream(X)]

    def stream(self, X: Images) -> Iterator[Prediction | UserError]:
        """Predictions as they are ready, with the error in place of an image that cannot be read."""
        return self._predictions(self.embedder_.stream(image_list(X), "Classifying"))

    def score(self, X: Images, y: Iterable[Hashable], sample_weight: Sequence[float] | None = None) -> float:
        """The share of the images whose label is predicted."""
        images, labels = _paired(X, y)
        if not images:
            raise UserError("Give at least one image to score.")
        hits = [guess == label for guess, label in zip(self.predict(images).tolist(), labels, strict=True)]
        return float(np.average(hits, weights=sample_weight))

    def transform(self, X: Images) -> Float[np.ndarray, "images features"]:
        """The model's vector for each image, without the inner layers that the default head also reads."""
        _, embedder, examples, rule = self._current()
        images = image_list(X)
        features = embedder.all(images, "Embedding").features if images else examples.embedding.features[:0]
        return summary_of(unbiased_features(Embedding(features)), rule.blocks)

    def decide(self, embedding: Embedding) -> Decision:
        """The answers for what `embedder_.features` gave for a batch. It is pure JAX, so it can be exported."""
        return self._current().rule.decide(embedding)

    def nearest_example(self, prediction: Prediction) -> int | None:
        """The position of the most similar example of the predicted class, or None if that has only a name."""
        _, _, examples, rule = self._current()
        members = np.flatnonzero(examples.numbers == prediction.probabilities.argmax())
        rows = np.concatenate([prediction.features[None], examples.embedding.features[members]])
        points = unit_length(summary_of(rows.reshape(len(rows), -1), rule.blocks))
        return int(members[(points[1:] @ points[0]).argmax()]) if len(members) else None

    def estimate(self) -> Estimate:
        """The accuracy to expect, from the examples alone. Print it for one line that also says what to try next."""
        self._current()
        return self._checker.estimate

    def check(self) -> Check:
        """The estimate, with each class's accuracy, the confusions, and the examples that look misfiled or copied."""
        self._current()
        return self._checker.check

    def suggest(
        self, X: Images, count: int = 10, on_error: Callable[[UserError], object] | None = None
    ) -> list[Suggestion]:
        """The photos whose labels would teach the classifier most: ones that it doubts, and that stand for many.

        Args:
            X: unlabelled photos. Copies of an example or of each other are passed over.
            count: how many to suggest. A few at a time, with a `partial_fit` between, teaches more than many at once.
            on_error: gets the error of each photo that cannot be read, which would otherwise be raised.

        Returns:
            Up to `count` suggestions, the best first.
        """
        if not 1 <= count <= MOST_SUGGESTIONS:
            raise UserError(f"Ask for 1 to {MOST_SUGGESTIONS:,} photos to label at a time, not {count:,}.")
        _, embedder, examples, rule = self._current()
        images, readable = image_list(X), {}
        for index, result in enumerate(embedder.stream(images, "Reading photos")):
            if isinstance(result, UserError):
                (on_error or or_raise)(result)
            else:
                readable[index] = result
        positions, seen, suggestions = list(readable), set(examples.identities), []
        # A copy stands for nothing new, so it comes up only when nothing else is left.
        for each in worth_labelling(rule, examples, _stacked(readable.values()), count) if readable else ():
            if (identity := image_identity(images[positions[each.index]])) not in seen:
                seen.add(identity)
                suggestions.append(each._replace(index=positions[each.index]))
        return suggestions

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        """Writes one safetensors file with the examples' features and the model. Pretrained weights are only named.

        Args:
            path: where. An earlier classifier there is replaced, unless it changed after this one was loaded from it.
            overwrite: whether to replace any file.
        """
        contents, file = self._current(), expand_path(path)
        with updating(file):
            if not overwrite and file.resolve() in self._seen_files:
                refuse_changed(file, self._seen_files[file.resolve()])
            write_classifier(file, contents, overwrite)
            if file.resolve() in self._seen_files:
                self._seen_files[file.resolve()] = fingerprint(file)

    @classmethod
    def load(cls, path: str | Path, model: str | Path | None = None) -> Self:
        """Opens a saved classifier, which gives the answers that it gave.

        Args:
            path: its file.
            model: where its pretrained weights are now, if they have moved. Other weights are refused.

        Returns:
            The classifier.
        """
        file = expand_path(path)
        seen = fingerprint(file)
        contents = read_classifier(file, model)
        self = cls(**contents.parameters)._adopt(contents)
        self._seen_files[file.resolve()] = seen
        return self

    def export(self, path: str | Path, int8: bool = False, overwrite: bool = False) -> None:
        """Writes a program from pixels to answers that runs without this library.

        Args:
            path: ending in `.onnx` for ONNX. Any other gets a `jax.export` program, and its labels in a JSON file.
            int8: whether an ONNX file has its weights in 8 bits.
            overwrite: whether to replace a file that is not an earlier export.
        """
        from fewshot_jax.inference.export import export_classifier

        if (network := self.embedder_.model.network).head.transductive:
            raise UserError(f"The head {network.head_name} reads all queries together, so it cannot be exported.")
        export_classifier(self, expand_path(path), int8, overwrite)

    @property
    def classes_(self) -> np.ndarray:
        """The labels, sorted where they are of one kind."""
        return self._current().examples.classes

    @property
    def waiting_classes_(self) -> list[Hashable]:
        """Those of `classes_` that are never predicted, since they have no example and the model cannot read names."""
        _, _, examples, rule = self._current()
        return examples.classes[rule.likeness.metric.counts == 0].tolist() if rule.vague_names is None else []

    @property
    def labels_(self) -> list[Hashable]:
        """Each example's label, in the order given."""
        return self._current().examples.labels

    @property
    def paths_(self) -> list[str | None]:
        """Each example's absolute path, or None if it was not given as a file."""
        return self._current().examples.paths

    @property
    def digests_(self) -> list[str | None]:
        """Each example's `image_identity`. None stands for a lost image of a classifier of format 1 or 2."""
        return self._current().examples.identities

    @property
    def features_(self) -> np.ndarray:
        """Each example's features, as the head reads them."""
        return self._current().examples.embedding.features

    @property
    def embedder_(self) -> Embedder:
        """The model, with how it reads images."""
        return self._current().embedder

    def __sklearn_is_fitted__(self) -> bool:
        if not hasattr(self, "_contents"):
            return False
        fitted = self._contents.parameters
        return fitted["model"] == str(self.model) and all(fitted[name] == getattr(self, name) for name in ENCODING)

    def _parameters(self) -> dict[str, Any]:
        """As plain values, which a file can hold."""
        threshold = parse_threshold(self.threshold)
        if not (self.size is None or (isinstance(self.size, int | np.integer) and self.size > 0)):
            raise UserError(f"The size is {self.size!r}, and must be a whole number of pixels.")
        return {
            "model": str(self.model),
            "size": self.size and int(self.size),
            "threshold": self.threshold if isinstance(threshold, Share) else threshold,
            "head": self.head,
            "precision": self.precision,
            "patch_share": self.patch_share,
        }

    def _current(self) -> Contents:
        """What was learned, brought in line with any parameter that has been set since."""
        if not hasattr(self, "_contents"):
            raise _not_fitted("This classifier has no examples yet: call fit.")
        if not self.__sklearn_is_fitted__():
            raise _not_fitted(
                "The model, size, precision or patch_share has changed since the last fit: call fit again."
            )
        parameters, (fitted, embedder, examples, rule) = self._parameters(), self._contents
        if parameters["head"] != fitted["head"]:
            changed = _embedder(embedder.stored, parameters)
            self._learn(parameters, changed, _for_other_head(examples, embedder, changed))
        elif parameters != fitted:
            rule = rule.with_threshold(parse_threshold(self.threshold), embedder)
            self._adopt(Contents(parameters, embedder, examples, rule))
        return self._contents

    def _start(self, X: Images, y: Iterable[Hashable], classes: Iterable[Hashable] | None, may_wait: bool) -> Self:
        """`may_wait` says that a class which cannot be recognised by its name may get its examples later."""
        parameters, (images, labels) = self._parameters(), _paired(X, y)
        declared = [] if classes is None else plain_labels(classes)
        embedder = _embedder(load_model(self.model), parameters)
        names = Examples(Embedding(None), labels, [], [], declared).with_names(embedder).names
        if (unknowable := set(declared).difference(labels, names)) and not may_wait:
            raise UserError(
                f"The class {min(map(repr, unknowable))} has no example. A name alone is enough only for the head auto"
                " on a model that reads text, such as siglip2-base or accurate."
            )
        examples = Examples.read(embedder, images, labels).without_copies()
        return self._learn(parameters, embedder, dataclasses.replace(examples, declared=declared, names=names))

    def _learn(self, parameters: dict[str, Any], embedder: Embedder, examples: Examples) -> Self:
        examples = examples.with_names(embedder)
        rule = Rule.fit(embedder, examples).with_threshold(parse_threshold(self.threshold), embedder)
        return self._adopt(Contents(parameters, embedder, examples, rule))

    def _adopt(self, contents: Contents) -> Self:
        self._contents = contents
        validation = CrossValidation(contents.examples, contents.rule)
        self._checker = Checker(contents.embedder, validation, parse_threshold(self.threshold))
        self._seen_files: dict[Path, str | None] = getattr(self, "_seen_files", {})
        return self

    def _predictions(self, results: Iterator[Embedding | UserError]) -> Iterator[Prediction | UserError]:
        _, _, examples, rule = self._current()
        labels, together = examples.classes.tolist(), rule.model.network.head.transductive
        while batch := list(itertools.islice(results, None if together else QUERIES_IN_A_CALL)):
            readable = [each for each in batch if isinstance(each, Embedding)]
            answers = zip(*rule.decide_all(_stacked(readable)), strict=True) if readable else iter(())
            for each in batch:
                if isinstance(each, UserError):
                    yield each
                else:
                    index, score, known, chances, familiarity = next(answers)
                    yield Prediction(
                        labels[index], float(score), bool(known), np.asarray(chances), each.features, float(familiarity)
                    )


def _not_fitted(message: str) -> Exception:
    from sklearn.exceptions import NotFittedError

    return NotFittedError(message)


def _embedder(stored: StoredModel, parameters: dict[str, Any]) -> Embedder:
    """One image informs another's answer only if that was asked for by name."""
    head = parameters["head"] or ("auto" if build_network(stored.config).head.transductive else None)
    return Embedder(stored, head=head, **{name: parameters[name] for name in ENCODING})


def _for_other_head(examples: Examples, old: Embedder, new: Embedder) -> Examples:
    """With the features that the new head reads. Only if they are no part of the old ones are the files read again."""
    old_blocks, new_blocks = blocks_of(old.model), blocks_of(new.model)
    if (old.model.network.head.reads == "maps") == (new.model.network.head.reads == "maps"):
        if old_blocks == new_blocks:
            return examples
        if not new_blocks:
            features = summary_of(examples.embedding.features, old_blocks)
            return dataclasses.replace(examples, embedding=examples.embedding._replace(features=features))
    advice = f"The head {new.model.network.head_name} reads other features than this classifier holds"
    files = [path for path in examples.paths if path and Path(path).is_file()]
    if len(files) < len(examples):
        raise UserError(f"{advice}, and not all of its examples are files that are still in place. Fit it again.")
    again = Examples.read(new, files, examples.labels)
    if again.identities != examples.identities:
        raise UserError(f"{advice}, and some of its examples' files have changed. Fit it again.")
    return dataclasses.replace(examples, embedding=again.embedding)


def _stacked(embeddings: Iterable[Embedding]) -> Embedding:
    return jax.tree.map(lambda *parts: np.stack(parts), *embeddings)


def _paired(X: Images, y: Iterable[Hashable]) -> tuple[list[ImageLike], list[Hashable]]:
    labels = plain_labels(y)
    images = image_list(X, len(labels))
    if len(images) != len(labels):
        raise UserError(f"There are {len(images)} images and {len(labels)} labels: give a label for each image.")
    return images, labels
