"""Users' labels of any hashable kind, kept as they are through arrays and files."""

import json
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from fewshot_jax.data.images import as_array
from fewshot_jax.errors import UserError


def plain_labels(labels: Iterable[Any]) -> list[Hashable]:
    """Python's own values, from a list, an array or tensor, a pandas column, or a table of one column."""
    if isinstance(labels, str | bytes) or not (isinstance(labels, Iterable) or hasattr(labels, "__array__")):
        raise UserError(f"Give a list of labels, even for one, and not {labels!r}.")
    values = np.atleast_1d(as_array(labels)) if hasattr(labels, "__array__") else labels
    return [plain_label(label, f"Label {position}") for position, label in enumerate(values)]


def plain_label(label: Any, name: str = "A label") -> Hashable:
    """A tensor is hashed by its address, so each one would be a class of its own."""
    if hasattr(label, "__array__") and (array := as_array(label)).size == 1:
        label = array.item()
    if isinstance(label, list) and len(label) == 1:
        return plain_label(label[0], name)
    if isinstance(label, tuple):
        return tuple(plain_label(part, name) for part in label)
    # NaN and pandas' NA, which stand for an empty cell, do not equal themselves.
    if hasattr(label, "__array__") or not isinstance(label, Hashable) or (label == label) is not True:
        raise UserError(f"{name} is {label!r}: give each image one label, such as a name or a number.")
    return label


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
