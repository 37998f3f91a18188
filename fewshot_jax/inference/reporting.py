"""A classifier's accuracy on labelled photos that it has never seen."""

import itertools
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import scipy

from fewshot_jax.console import console
from fewshot_jax.data.identity import image_identity, without_copies
from fewshot_jax.data.images import ImageLike, describe
from fewshot_jax.errors import UserError
from fewshot_jax.threads import map_ahead

if TYPE_CHECKING:
    from fewshot_jax.inference.learner import Learner
    from fewshot_jax.inference.output import Row


def held_out(classifier: "Learner", images: Sequence[ImageLike], truths: Sequence[Hashable]) -> list[int]:
    """The positions of the images that may be scored: one of each, and none that the classifier has learned from.

    Raises:
        UserError: if none is left, or one image stands under two labels.
    """
    names = [describe(image, index) for index, image in enumerate(images)]

    def identity(index: int) -> str | None:
        try:
            return image_identity(images[index])
        except UserError:  # It is kept, and reported when it is classified.
            return None

    identities = list(map_ahead(identity, range(len(images))))
    keys = [index if each is None else each for index, each in enumerate(identities)]
    distinct = without_copies(keys, truths, names)
    readable = {index: each for index in distinct if (each := identities[index])}
    examples = set(classifier.digests_)
    is_seen = classifier.embedder_.stored.trained_on.has_seen(list(readable.values()))
    reasons = {
        "the same image as another of them": set(range(len(images))).difference(distinct),
        "one of the examples, or a copy of one": {index for index, each in readable.items() if each in examples},
        "an image that the model was trained on": set(itertools.compress(readable, is_seen)),
    }
    left_out = set().union(*reasons.values())
    found = [(f"{names[min(indices)]} is {reason}", len(indices)) for reason, indices in reasons.items() if indices]
    if readable and left_out.issuperset(readable):
        raise UserError(f"None of the labelled images is new, so a score would mean nothing: {found[-1][0]}.")
    for instance, count in found:
        console.print(f"Leaving out {count:,} of the labelled images. For example, {instance}.")
    return [index for index in distinct if index not in left_out]


def measured_accuracy(hits: Sequence[bool]) -> dict[str, float | None]:
    """The share of hits as `accuracy`, and Wilson's 95% interval as `low` and `high`."""
    if not hits:
        return dict.fromkeys(("accuracy", "low", "high"))
    interval = scipy.stats.binomtest(sum(hits), len(hits)).proportion_ci(method="wilson")
    return {"accuracy": sum(hits) / len(hits), "low": float(interval.low), "high": float(interval.high)}


def report(truths: Sequence[str], rows: Sequence["Row"], labels: Sequence[str]) -> dict[str, Any]:
    """Accuracy for each class, and what each was taken for. A class that the classifier lacks should be unknown."""
    confusion: dict[str, Counter[str]] = {truth: Counter() for truth in truths}
    unknown = Counter(truth for truth, row in zip(truths, rows, strict=True) if not row.known)
    for truth, row in zip(truths, rows, strict=True):
        confusion[truth][str(row.label)] += 1
    own = set(labels)
    classes = {
        truth: {
            "images": guesses.total(),
            "accuracy": guesses[truth] / guesses.total() if truth in own else None,
            "unknown": unknown[truth],
        }
        for truth, guesses in confusion.items()
    }
    hits = [truth == str(row.label) for truth, row in zip(truths, rows, strict=True) if truth in own]
    return measured_accuracy(hits) | {"classes": classes, "confusion": confusion}
