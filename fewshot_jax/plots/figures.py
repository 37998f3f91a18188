"""What all plots share. No pyplot, so no window opens and a notebook's own backend is left alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fewshot_jax.storage.outputs import writing


@contextmanager
def panels(
    path: Path, rows: int, columns: int, size: tuple[float, float] = (4.2, 3.2), overwrite: bool = False
) -> Iterator[np.ndarray]:
    """A [rows, columns] grid of axes, each of `size` inches, saved to `path` as a PNG at the end."""
    # Class and file names are users' text: a '$' in one must not start a formula.
    with matplotlib.rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure((columns * size[0], rows * size[1]), layout="constrained")
        yield figure.subplots(rows, columns, squeeze=False)
        with writing(path, "plot", overwrite) as stream:
            figure.savefig(stream, format="png", dpi=110)


def show_image(axes: Axes, image: np.ndarray, title: str = "", colour: str = "black") -> None:
    axes.imshow(image, cmap="gray", vmin=0, vmax=255)
    axes.set_title(title, fontsize=8, color=colour)
    axes.set_axis_off()
