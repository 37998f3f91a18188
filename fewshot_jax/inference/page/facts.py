"""What the page says, as plain values for its script. Classes are given by their place in `labels`."""

import itertools
import os
from collections import Counter
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fewshot_jax.console import printable
from fewshot_jax.data.identity import image_identities
from fewshot_jax.data.images import ImageLike, describe
from fewshot_jax.inference.reporting import held_out, measured_accuracy

if TYPE_CHECKING:
    from fewshot_jax.inference.checking import Check
    from fewshot_jax.inference.learner import Learner, Prediction

_MOST_EXAMPLES = 15_000  # Past this, each class shows its first ones.
_MOST_FINDINGS = 1_000  # Of suspects, and of near copies.
_LIKELIEST = 3


def gather(
    classifier: "Learner",
    images: Sequence[ImageLike],
    predictions: Sequence["Prediction"],
    truths: Sequence[Hashable] | None,
    examples: Sequence[ImageLike],
) -> tuple[dict[str, Any], list[ImageLike | None]]:
    """The facts, and the pictures that their `thumbnail` numbers stand for. The arguments are `save_page`'s."""
    check, classes = classifier.check(), classifier.classes_.tolist()
    place = {label: index for index, label in enumerate(dict.fromkeys([*classes, *(truths or ())]))}
    nearest = [classifier.nearest_example(each) for each in predictions]
    shown = _examples_to_show(classifier.labels_, check, nearest)
    folder = _common_folder(classifier.paths_)

    def example(index: int) -> dict[str, Any]:
        path, guess = classifier.paths_[index], check.guesses[index]
        return {
            "name": printable(path.removeprefix(folder)) if path else f"Example {index}",
            "thumbnail": shown[index],
            "truth": place[classifier.labels_[index]],
            "guess": None if guess is None else place[guess],
        }

    def prediction(index: int) -> dict[str, Any]:
        each = predictions[index]
        likeliest = np.argsort(-each.probabilities)[:_LIKELIEST]
        return {
            "name": describe(images[index], index),
            "thumbnail": len(shown) + index,
            "truth": place[truths[index]] if truths else None,
            "guess": place[each.label],
            "score": each.score,
            "known": each.known,
            "likeliest": [(int(label), round(float(each.probabilities[label]), 3)) for label in likeliest],
            "nearest": shown.get(nearest[index]),
        }

    if truths:
        counted = held_out(classifier, images, truths)
        pairs = [(truths[index], predictions[index].label) for index in counted]
        measured = measured_accuracy([truth == guess for truth, guess in pairs if place[truth] < len(classes)])
    else:
        counted, measured = list(range(len(images))), None
        pairs = [pair for pair in zip(classifier.labels_, check.guesses, strict=True) if pair[1] is not None]
    facts = {
        "model": printable(Path(classifier.model).name),
        "labels": [printable(label) for label in place],
        "classes": [{"count": each.examples, "accuracy": each.accuracy} for each in check.classes],
        "exampleCount": len(classifier.labels_),
        "estimate": check.estimate._asdict(),
        "measured": measured,
        "strangers": check.strangers,
        "growth": check.growth,
        "confusion": [(place[truth], place[guess], count) for (truth, guess), count in Counter(pairs).most_common()],
        "suspects": [
            {"example": shown[each.index], "resembles": place[each.resembles], "doubt": each.doubt}
            for each in check.suspects[:_MOST_FINDINGS]
        ],
        "duplicates": [(shown[each.first], shown[each.second]) for each in check.duplicates[:_MOST_FINDINGS]],
        "examples": [example(index) for index in shown],
        "predictions": [prediction(index) for index in counted],
    }
    given = dict(zip(image_identities(examples), examples, strict=True))
    pictures = [given.get(classifier.digests_[index], classifier.paths_[index]) for index in shown]
    return facts, [*pictures, *images]


def _examples_to_show(labels: Sequence[Hashable], check: "Check", nearest: Sequence[int | None]) -> dict[Any, int]:
    """For each example that gets a picture, its place on the page."""
    most = len(labels) if len(labels) <= _MOST_EXAMPLES else max(_MOST_EXAMPLES // len(check.classes), 1)
    chosen = {index for index in nearest if index is not None}
    chosen.update(each.index for each in check.suspects[:_MOST_FINDINGS])
    chosen.update(index for each in check.duplicates[:_MOST_FINDINGS] for index in (each.first, each.second))
    seen: Counter[Hashable] = Counter()
    for index, label in enumerate(labels):
        seen[label] += 1
        if seen[label] <= most:
            chosen.add(index)
    return {index: place for place, index in enumerate(sorted(chosen))}


def _common_folder(paths: Sequence[str | None]) -> str:
    """What all examples' paths begin with. A page gets passed on, and its readers have no use for that."""
    folders = [Path(path).parent.parts for path in paths if path]
    shared = itertools.takewhile(lambda names: len(set(names)) == 1, zip(*folders, strict=False))
    return f"{Path(*(names[0] for names in shared))}{os.sep}"
