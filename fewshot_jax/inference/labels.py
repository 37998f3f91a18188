"""Users' labels of any hashable kind, kept as they are through arrays and files."""

import json
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from fewshot_jax.errors import UserError


def plain_labels(labels: Iterable[Any]) -> list[Hashable]:
    values = labels.tolist() if hasattr(labels, "tolist") else labels
    plain = [label.item() if isinstance(label, np.generic) else label for label in values]
    for position, label in enumerate(plain):
        if not isinstance(label, Hashable) or label != label:
            raise UserError(f"Label {position} is {label!r}: give each image one label, such as a name or a number.")
    return plain


def class_array(labels: Iterable[Hashable]) -> np.ndarray:
    """The distinct labels, sorted where they are of one kind. NumPy alone would turn 1 beside 'a' into '1'."""
    distinct: list[Any] = list(dict.fromkeys(labels))
    kinds = set(map(type, distinct))
    if len(kinds) == 1 and kinds <= {str, int, float, bool}:
        return np.array(sorted(distinct))
    return np.fromiter(distinct, object, len(distinct))


def to_json(labels: list[Hashable]) -> str:
    try:
        return json.dumps(labels)
    except TypeError as error:
        raise UserError(f"Only strings, numbers, None and tuples of them can be saved as labels: {error}.") from None


def from_json(text: str) -> list[Hashable]:
    def restore(value: Any) -> Hashable:
        return tuple(map(restore, value)) if isinstance(value, list) else value

    return [restore(value) for value in json.loads(text)]
