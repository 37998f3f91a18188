"""A classifier from a few examples of each class, by scikit-learn's conventions."""

import functools
import itertools
import os
from collections.abc import Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array, Float
from PIL import Image
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fewshot_jax.data.images import ImageLike
from fewshot_jax.errors import UserError
from fewshot_jax.heads.base import State
from fewshot_jax.inference import labels as label_codec
from fewshot_jax.inference.embedder import Embedder, or_raise
from fewshot_jax.inference.loading import load_model
from fewshot_jax.inference.prototypes import calibrate, members_of
from fewshot_jax.models import Model
from fewshot_jax.models.batches import padded
from fewshot_jax.storage.models import StoredModel, read_tensors, write_tensors

_QUERIES_IN_A_CALL = 32
Images = Iterable[ImageLike]


class Prediction(NamedTuple):
    label: Any
    score: float  # The label's probability among the known classes.
    known: bool  # False if the image seems to belong to none of them.
    probabilities: Float[np.ndarray, "classes"]
    features: np.ndarray


@jax.jit
def decide(model: Model, state: State, features: Array) -> tuple[Array, Array]:
    """Each query's probabilities, and its best logit, which the threshold judges."""
    logits = model.logits(state, features)
    return jax.nn.softmax(logits), logits.max(1)


class FewShotClassifier(ClassifierMixin, TransformerMixin, BaseEstimator):
    """Images are paths, PIL images or arrays. Each is classified on its own, whatever else is in the batch.

    `model` is a run's folder, a ready model's name or a DINOv2 checkpoint. `size` is the side in
    pixels at which DINOv2 sees images, a multiple of 14; smaller is faster. `threshold` is the
    logit below which an image is not `known`; by default it is calibrated from the examples.
    """

    def __init__(
        self, model: str | Path = "dinov2-small", size: int | None = None, threshold: float | None = None
    ) -> None:
        self.model = model
        self.size = size
        self.threshold = threshold

    def fit(self, X: Images, y: Iterable[Hashable]) -> Self:
        return self._learn(None, X, y)

    def partial_fit(self, X: Images, y: Iterable[Hashable], classes: object = None) -> Self:
        """Adds examples, of old classes or new ones. The earlier examples are not embedded again."""
        return self._learn(getattr(self, "embedder_", None), X, y)

    def predict(self, X: Images) -> np.ndarray:
        """The nearest class of each image. `classify` also says whether it is near enough."""
        check_is_fitted(self)
        return self.classes_[[each.probabilities.argmax() for each in map(or_raise, self.stream(X))]]

    def predict_proba(self, X: Images) -> Float[np.ndarray, "images classes"]:
        rows = [each.probabilities for each in map(or_raise, self.stream(X))]
        return np.array(rows).reshape(-1, len(self.classes_))

    def classify(self, X: Images) -> list[Prediction]:
        return [or_raise(each) for each in self.stream(X)]

    def score(self, X: Images, y: Iterable[Hashable], sample_weight: Sequence[float] | None = None) -> float:
        images, labels = _paired(X, y)
        hits = [guess == label for guess, label in zip(self.predict(images).tolist(), labels, strict=True)]
        return float(np.average(hits, weights=sample_weight))

    def transform(self, X: Images) -> Float[np.ndarray, "images features"]:
        check_is_fitted(self)
        features = [or_raise(each) for each in self.embedder_.stream(_listed(X), "Embedding")]
        return np.array(features).reshape(-1, self.features_[0].size)

    def stream(self, X: Images) -> Iterator[Prediction | UserError]:
        """Predictions as they are ready, with the error in place of an image that cannot be read."""
        check_is_fitted(self)
        embedder, labels = self.embedder_, self.classes_.tolist()
        results = embedder.stream(_listed(X), "Classifying")
        while batch := list(itertools.islice(results, _QUERIES_IN_A_CALL)):
            readable = [self.features_[0] if isinstance(each, UserError) else each for each in batch]
            features = padded(np.stack(readable), _QUERIES_IN_A_CALL)
            decided = jax.device_get(decide(embedder.model, self.state_, features))
            for each, chances, logit in zip(batch, *decided, strict=False):
                if isinstance(each, UserError):
                    yield each
                else:
                    known = bool(logit >= self.threshold_)
                    yield Prediction(labels[chances.argmax()], float(chances.max()), known, chances, each)

    def nearest_example(self, prediction: Prediction) -> int:
        """The index, among all examples in the order given, of the most similar one of the predicted class."""
        members = self._members[prediction.probabilities.argmax()]
        examples = self.features_[members].reshape(len(members), -1)
        return int(members[(examples @ prediction.features.ravel() / np.linalg.norm(examples, axis=1)).argmax()])

    def save(self, path: str | Path) -> None:
        """One safetensors file with the examples' features and the model. DINOv2 itself is only named."""
        check_is_fitted(self)
        model, backbone = self.embedder_.stored, self.embedder_.backbone
        header = {
            "model": model.header(),
            "backbone": backbone and backbone.fingerprint,
            "parameters": self.get_params() | {"model": str(self.model)},
            "labels": label_codec.to_json(self.labels_),
            "paths": self.paths_,
            "threshold": self.threshold_,
        }
        tensors = {"features": self.features_, "model": model.variables}
        write_tensors(Path(path).expanduser(), "classifier", header, tensors)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        header, tensors = read_tensors(Path(path).expanduser(), "classifier")
        self = cls(**header["parameters"])
        embedder = Embedder(StoredModel.from_parts(header["model"], tensors.get("model", {})), self.size)
        if embedder.backbone and embedder.backbone.fingerprint != header["backbone"]:
            raise UserError(f"{path} was fitted with other weights than {embedder.config.model.encoder} now has.")
        labels = label_codec.from_json(header["labels"])
        return self._adopt(embedder, tensors["features"], labels, header["paths"], header["threshold"])

    def export(self, path: str | Path) -> None:
        """A `jax.export` program from pixels to predictions, and beside it a JSON file of the labels."""
        from fewshot_jax.inference.export import export_classifier

        check_is_fitted(self)
        score = functools.partial(decide, self.embedder_.model, self.state_)
        export_classifier(Path(path).expanduser(), self.embedder_, score, self.threshold_, self.classes_.tolist())

    def _learn(self, earlier: Embedder | None, X: Images, y: Iterable[Hashable]) -> Self:
        images, labels = _paired(X, y)
        embedder = earlier or Embedder(load_model(self.model), self.size)
        features = embedder.all(images, "Reading examples")
        paths = [
            str(Path(each).expanduser().resolve()) if isinstance(each, str | os.PathLike) else None for each in images
        ]
        if earlier:
            features, labels, paths = (
                np.concatenate([self.features_, features]),
                self.labels_ + labels,
                self.paths_ + paths,
            )
        return self._adopt(embedder, features, labels, paths, self.threshold)

    def _adopt(
        self,
        embedder: Embedder,
        features: np.ndarray,
        labels: list[Hashable],
        paths: list[str | None],
        threshold: float | None,
    ) -> Self:
        self.embedder_, self.features_, self.labels_, self.paths_ = embedder, features, labels, paths
        self.classes_ = label_codec.class_array(labels)
        index = {label: position for position, label in enumerate(self.classes_.tolist())}
        numbers = np.array([index[label] for label in labels])
        self._members = members_of(numbers)
        self.state_ = embedder.model.fit(features, numbers, len(index))
        self.threshold_ = calibrate(embedder, features, self._members) if threshold is None else threshold
        return self


def _listed(images: Images) -> list[ImageLike]:
    lone_array = isinstance(images, np.ndarray) and (images.ndim == 2 or (images.ndim == 3 and images.shape[2] <= 4))
    if isinstance(images, str | os.PathLike | Image.Image) or lone_array:
        raise UserError(
            "Give a list of images, even for one; as an array, [images, height, width] or with channels last."
        )
    return list(images)


def _paired(X: Images, y: Iterable[Hashable]) -> tuple[list[ImageLike], list[Hashable]]:
    images, labels = _listed(X), label_codec.plain_labels(y)
    if len(images) != len(labels) or not images:
        raise UserError(
            f"There are {len(images)} images and {len(labels)} labels: give at least one, and a label for each."
        )
    return images, labels
