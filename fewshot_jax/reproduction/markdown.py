"""A measured table as Markdown, with its noise."""

from typing import NamedTuple

import numpy as np
from scipy.stats import ttest_ind_from_stats

from fewshot_jax.reproduction.running import Figures, Measurements
from fewshot_jax.reproduction.tables import Cell, Table

_AS_FRACTIONS = {"auc": 4, "jaccard": 3}  # Digits. Everything else is a percentage.


class Estimate(NamedTuple):
    mean: float
    spread: float | None  # Over seeds, the standard deviation; for one seed, the 95% interval if there is one.
    seeds: int


def estimate(cell: Cell, by_seed: list[list[Figures]]) -> Estimate | None:
    values = [
        np.average([fold[cell.key] for fold in folds], weights=[fold.get("images", 1) for fold in folds])
        for folds in by_seed
    ]
    if len(values) > 1:
        return Estimate(float(np.mean(values)), float(np.std(values, ddof=1)), len(values))
    return Estimate(values[0], by_seed[0][0]["episode_ci95"] if cell.key == "accuracy" else None, 1) if values else None


def within_noise(one: Estimate | None, other: Estimate | None) -> bool:
    if not one or not other or one.spread is None or other.spread is None:
        return False
    if min(one.seeds, other.seeds) > 1:
        return not ttest_ind_from_stats(*one, *other, equal_var=False).pvalue < 0.05
    return bool(abs(one.mean - other.mean) <= np.hypot(one.spread, other.spread))


def to_markdown(table: Table, measurements: Measurements) -> str:
    estimates = {
        label: [estimate(*pair) for pair in zip(cells, measurements[label], strict=True)]
        for label, cells in table.rows.items()
    }
    header = ["", *table.columns, "Steps", "Seeds", "Tested on", "Protocol"]
    lines = [header, ["---"] * len(header)]
    for label, cells in table.rows.items():
        controls = estimates.get(table.controls.get(label, ""), [None] * len(cells))
        texts = [
            _cell_text(cell, ours, within_noise(ours, control))
            for cell, ours, control in zip(cells, estimates[label], controls, strict=True)
        ]
        lines.append([label, *texts, *_conditions(measurements[label])])
    body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return f"### {table.title}\n\n{body}\n\n{_legend(table)}\n"


def _cell_text(cell: Cell, ours: Estimate | None, is_noise: bool) -> str:
    def number(value: float) -> str:
        return f"{value:.{_AS_FRACTIONS[cell.key]}f}" if cell.key in _AS_FRACTIONS else f"{100 * value:.2f}"

    text = "not run" if ours is None else number(ours.mean) + (f" ± {number(ours.spread)}" if ours.spread else "")
    published = f" ({number(cell.published).rstrip('0').rstrip('.')})" if cell.published else ""
    return text + (" ≈" if is_noise else "") + published


def _conditions(row: list[list[list[Figures]]]) -> list[str]:
    measured = [by_seed for by_seed in row if by_seed]

    def tested_on(folds: list[Figures]) -> str:
        unit = next(name for name in ("images", "pairs", "episodes") if name in folds[0])
        return f"{sum(fold[unit] for fold in folds):,} {unit}"

    facts = [
        [f"{by_seed[0][0]['steps']:,}" for by_seed in measured],
        [str(len(by_seed)) for by_seed in measured],
        [tested_on(by_seed[0]) for by_seed in measured],
        [by_seed[0][0]["protocol"] for by_seed in measured],
    ]
    return [", ".join(dict.fromkeys(values)) for values in facts]


def _legend(table: Table) -> str:
    legend = (
        "Percentages, but for AUC and Jaccard; published figures in brackets. ± is the standard deviation over"
        " seeds or, with one seed, the 95% interval over test episodes."
    )
    if not table.controls:
        return legend
    labels = list(table.rows)
    above = all(labels.index(row) == labels.index(control) + 1 for row, control in table.controls.items())
    against = "the row above" if above else "its control: " + " or ".join(dict.fromkeys(table.controls.values()))
    return f"{legend} ≈ marks a difference inside that noise (at the 5% level) from {against}."
