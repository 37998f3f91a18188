"""Pictures of few-shot models: an episode, heat maps, and the effect of shifts."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int
from matplotlib.patches import Rectangle

from fewshot_jax.plots.figures import panels, show_image


def plot_episode(
    path: Path,
    examples: np.ndarray,
    queries: np.ndarray,
    labels: Int[np.ndarray, "queries"],
    scores: Float[np.ndarray, "queries ways"],
    overwrite: bool,
) -> None:
    """Classes across, queries down, and their scores between. The true class is framed; a mistake is red."""
    ways = len(examples)
    with panels(path, 1, 1, (0.5 * (ways + 1), 0.5 * (len(queries) + 1)), overwrite) as ((axes,),):
        axes.imshow(scores, cmap="Blues", vmin=0, vmax=1.6)
        for column, image in enumerate(examples):
            axes.imshow(image, cmap="gray", vmin=0, vmax=255, extent=(column - 0.45, column + 0.45, -0.55, -1.45))
        for row, (image, label) in enumerate(zip(queries, labels, strict=True)):
            axes.imshow(image, cmap="gray", vmin=0, vmax=255, extent=(-1.45, -0.55, row + 0.45, row - 0.45))
            axes.add_patch(Rectangle((label - 0.46, row - 0.46), 0.92, 0.92, fill=False))
            for column in np.flatnonzero((scores[row] >= 0.005) | (scores[row] == scores[row].max())).tolist():
                mistake = column == scores[row].argmax() != label
                style = {"color": "red", "weight": "bold"} if mistake else {}
                axes.text(column, row, f"{scores[row, column]:.2f}", ha="center", va="center", size=8, **style)
        axes.set(xlim=(-1.5, ways - 0.5), ylim=(len(queries) - 0.5, -1.5))
        axes.set_axis_off()


def plot_heat_maps(
    path: Path,
    images: Mapping[str, np.ndarray],
    maps: Mapping[str, Float[np.ndarray, "images rows columns"]],
    overwrite: bool,
) -> None:
    """A row for each model, on the same images as it reads them: the paper's Figure 6."""
    with panels(path, len(maps), max(map(len, maps.values())), (1.1, 1.3), overwrite) as grid:
        for row, (name, heats) in zip(grid, maps.items(), strict=True):
            for axes, image, heat in zip(row, images[name], heats, strict=True):
                show_image(axes, image, " ")  # Keeps a line free for the name, which may span many columns.
                axes.imshow(
                    heat, cmap="jet", alpha=0.45, vmin=0, interpolation="bicubic", extent=axes.images[0].get_extent()
                )
            row[0].text(0, 1.06, name, fontsize=9, transform=row[0].transAxes, in_layout=False)


def plot_shifts(path: Path, curves: Mapping[str, Mapping[str, Sequence[float]]], overwrite: bool) -> None:
    with panels(path, 1, 2, overwrite=overwrite) as (row,):
        for axes, key in zip(row, ("accuracy", "consistency"), strict=True):
            for name, curve in curves.items():
                axes.plot(curve["pixels"], curve[key], marker="o", label=name)
            axes.set(xlabel="pixels moved (mean of four directions)", ylabel=key, xticks=curve["pixels"])
        row[0].figure.legend(row[0].lines, list(curves), loc="outside lower center")
