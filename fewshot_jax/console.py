"""Progress and notes, on standard error."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

Item = TypeVar("Item")

# Without markup, so that a file called "[bold].png" is printed as it is.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def printable(value: object) -> str:
    """Users' text with control characters escaped, so that it cannot break a line or drive the terminal."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(value))


def progress_bar(visible: bool = True) -> Progress:
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=console,
        transient=True,
        refresh_per_second=2,
        redirect_stdout=False,
        disable=not (visible and (console.is_terminal or console.is_jupyter)),
    )


def track(items: Iterable[Item], total: int, description: str) -> Iterator[Item]:
    with progress_bar() as bar:
        yield from bar.track(items, total=total, description=description)
