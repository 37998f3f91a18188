"""What all plots share. No pyplot, so no window opens and a notebook's own backend is left alone."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.text import Text

from fewshot_jax.plots.fonts import DEFAULT_FONT, legible
from fewshot_jax.storage.outputs import writing

# Class and file names are users' text: a '$' in one must not start a formula.
_STYLE: Any = {"text.parse_math": False, "text.usetex": False, "axes.spines.top": False, "axes.spines.right": False}
_UNNAMED = re.compile(r"(_child\d+|_container\d+|_nolegend_)?")
_LONGEST_TICK_LABEL = 32  # More would leave the panel no room.


class _Axes(Axes):
    def legend(self, *entries: Any, **options: Any) -> Legend:
        """Matplotlib would leave out a name that starts with an underscore."""
        if not entries and not {"handles", "labels"} & set(options):
            artists: list[Any] = [*self.lines, *self.patches, *self.collections, *self.containers]
            named = [artist for artist in artists if not _UNNAMED.fullmatch(str(artist.get_label() or ""))]
            entries = named, [artist.get_label() for artist in named]
        return super().legend(*entries, **options)


@contextmanager
def panels(
    path: Path, rows: int, columns: int, size: tuple[float, float] = (4.2, 3.2), overwrite: bool = False
) -> Iterator[np.ndarray]:
    """A grid of axes to draw on, which is saved as a PNG at the end. Any name may be drawn on it as it is.

    Args:
        path: where to save it.
        rows: the grid's height.
        columns: its width.
        size: each panel's width and height, in inches.
        overwrite: whether a file other than an earlier plot may be replaced.

    Yields:
        [rows, columns] of Matplotlib's axes.
    """
    with matplotlib.rc_context(_STYLE):
        figure = Figure((columns * size[0], rows * size[1]), layout="constrained")
        yield figure.subplots(rows, columns, squeeze=False, subplot_kw={"axes_class": _Axes})
        for text in _texts(figure):
            drawable, font = legible(text.get_text())
            text.set_text(drawable)
            _set_font(text, font)
        for axes in figure.axes:
            if axes.axison:
                _mend_ticks(axes.xaxis)
                _mend_ticks(axes.yaxis)
        with writing(path, "plot", overwrite) as stream:
            figure.savefig(stream, format="png", dpi=110)


def _texts(figure: Figure) -> Iterator[Text]:
    """All but the ticks' labels, which Matplotlib writes again as it draws."""
    yield from figure.texts
    for axes in figure.axes:
        yield from (text for text in axes.get_children() if isinstance(text, Text))
        yield from (axes.xaxis.label, axes.yaxis.label)
    for legend in filter(None, [*figure.legends, *(axes.get_legend() for axes in figure.axes)]):
        yield from legend.get_texts()


def _mend_ticks(axis: Axis) -> None:
    names = [label.get_text() for label in axis.get_majorticklabels()]
    mended = [legible(_shortened(name)) for name in names]
    if mended != [(name, DEFAULT_FONT) for name in names]:
        axis.set_ticks(axis.get_majorticklocs(), [name for name, _ in mended])
        for label, (_, font) in zip(axis.get_majorticklabels(), mended, strict=True):
            _set_font(label, font)


def _shortened(name: str) -> str:
    half = _LONGEST_TICK_LABEL // 2
    return name if len(name) <= _LONGEST_TICK_LABEL else f"{name[: half - 1]}…{name[-half:]}"


def _set_font(text: Text, font: str) -> None:
    if font != DEFAULT_FONT:
        text.get_fontproperties().set_file(font)


def show_image(axes: Axes, image: np.ndarray, title: str = "", colour: str = "black") -> None:
    """Draws pixels from 0 to 255 under a small title, without axes."""
    axes.imshow(image, cmap="gray", vmin=0, vmax=255)
    axes.set_title(title, fontsize=8, color=colour)
    axes.set_axis_off()
