"""The curves of a run."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from fewshot_jax.plots.figures import panels

Lines = Sequence[Mapping[str, float]]

_TRAINING_PANELS = {
    "Loss": ["loss"],
    "Training accuracy": ["accuracy"],
    "Margin": ["margin"],
    "KL term": ["kl"],
    "Shares of triplets": ["active_share", "best_share", "worst_share"],
}
_VALIDATION_PANELS = {
    "Validation accuracy": ["accuracy"],
    "Validation AUC": ["auc"],
    "Validation masks": ["jaccard", "precision"],
}


def plot_curves(path: Path, training: Lines, validation: Lines) -> None:
    present = [
        (title, lines, names)
        for lines, wanted in ((training, _TRAINING_PANELS), (validation, _VALIDATION_PANELS))
        for title, names in wanted.items()
        if any(names[0] in line for line in lines)
    ]
    if not present:
        return
    rows = math.ceil(len(present) / 4)
    with panels(path, rows, math.ceil(len(present) / rows)) as grid:
        for axes, (title, lines, names) in zip(grid.flat, present, strict=False):
            for name in names:
                whole = [line for line in lines if name in line]  # Damage can garble a line's keys.
                points = [line["step"] for line in whole], [line[name] for line in whole]
                axes.plot(*points, label=name.removesuffix("_share"), marker="." if len(lines) < 40 else "")
            axes.set(title=title, xlabel="step")
            if len(names) > 1:
                axes.legend()
        for axes in grid.flat[len(present) :]:
            axes.set_axis_off()
