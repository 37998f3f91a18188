"""The nearest right spelling of a wrong name."""

import difflib
from collections.abc import Iterable


def suggestion(wrong: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest choice, to follow an error message."""
    choices = list(choices)
    same_ending = [choice for choice in choices if choice.split(".")[-1] == wrong.split(".")[-1]]
    nearest = difflib.get_close_matches(wrong, same_ending or choices, n=1, cutoff=0)
    return f" The nearest is {nearest[0]}."
