"""Progress and notes, on standard error."""

from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, ProgressColumn, Task, TextColumn, TimeRemainingColumn
from rich.text import Text

from fewshot_jax.errors import printable


class _PlainConsole(Console):
    """Prints each string as one line of plain text, whatever names it quotes."""

    def print(self, *objects: Any, **options: Any) -> None:
        super().print(*(printable(each) if isinstance(each, str | PurePath) else each for each in objects), **options)


class _Description(ProgressColumn):
    def render(self, task: Task) -> Text:
        return Text(printable(task.description), no_wrap=True)


# Without markup, so that a file called "[bold].png" is printed as it is.
console = _PlainConsole(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def progress_bar(visible: bool = True) -> Progress:
    """A bar that shows only on a terminal or in a notebook, and vanishes when done."""
    shown = visible and (console.is_terminal or console.is_jupyter)
    return Progress(
        _Description(),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=console if shown else Console(quiet=True),  # Rich 13 ends even a hidden bar with a blank line.
        transient=True,
        refresh_per_second=2,
        redirect_stdout=False,
        disable=not shown,
    )


def track[Item](items: Iterable[Item], total: int, description: str) -> Iterator[Item]:
    """Yields `items` under a progress bar."""
    with progress_bar() as bar:
        yield from bar.track(items, total=total, description=description)
