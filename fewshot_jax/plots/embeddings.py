"""The triplet paper's figures: the ROC curve, queries beside each class, and class distances."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int

from fewshot_jax.plots.figures import panels, show_image

Units = Float[np.ndarray, "count features"]
Labels = Int[np.ndarray, "count"]


def plot_roc(path: Path, curves: Mapping[str, tuple[np.ndarray, np.ndarray]], title: str) -> None:
    """Each curve is its false-positive rates and its recalls."""
    with panels(path, 1, 2) as ((whole, strict),):
        for name, curve in curves.items():
            for axes in (whole, strict):
                axes.plot(*curve, label=name)
                axes.set(xlabel="false-positive rate", ylabel="recall")
        strict.set(xlim=(0, 0.02), xticks=(0, 0.01, 0.02))
        whole.set_title(title)
        whole.legend()


def plot_queries(path: Path, images: np.ndarray, units: Units, labels: Labels, names: Sequence[str]) -> None:
    """For three classes, a query and its squared distance to one example of every class. A wrong nearest is red."""
    examples = np.searchsorted(labels, np.arange(len(names)))
    queries = examples[:3] + 1
    with panels(path, len(queries), len(names) + 1, (1.0, 1.25)) as grid:
        for row, query in zip(grid, queries, strict=True):
            show_image(row[0], images[query], f"query\n{names[labels[query]]}", "tab:blue")
            distances = np.square(units[examples] - units[query]).sum(1)
            for axes, example, distance in zip(row[1:], examples, distances, strict=True):
                verdict = "tab:green" if labels[example] == labels[query] else "tab:red"
                colour = verdict if distance == distances.min() else "black"
                show_image(axes, images[example], f"{names[labels[example]]}\n{distance:.2f}", colour)


def plot_class_distances(path: Path, stages: Mapping[str, Units], labels: Labels, names: Sequence[str]) -> None:
    """The mean squared distance between the images of each two classes."""
    with panels(path, 1, len(stages), (5.0, 4.4)) as (row,):
        for axes, (title, units) in zip(row, stages.items(), strict=True):
            centres = np.stack([units[labels == label].mean(0) for label in range(len(names))])
            picture = axes.imshow(2 - 2 * centres @ centres.T, vmin=0, vmax=3)
            axes.set_title(title)
            axes.set_xticks(range(len(names)), names, rotation=60, ha="right")
            axes.set_yticks(range(len(names)), names)
        axes.figure.colorbar(picture, ax=row, label="mean squared distance")
