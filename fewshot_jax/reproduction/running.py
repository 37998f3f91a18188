"""Training a table's runs and measuring its cells. Whatever is finished is not done again."""

import json
from pathlib import Path
from typing import Any

from fewshot_jax.config import Config, load_config
from fewshot_jax.console import console
from fewshot_jax.files import write_whole
from fewshot_jax.inference.studies import shifted_accuracy
from fewshot_jax.inference.testing import evaluate
from fewshot_jax.reproduction.tables import Cell, Run, Table
from fewshot_jax.storage.migrations import stored_result
from fewshot_jax.training import run_folder, train
from fewshot_jax.training.run import settled

Figures = dict[str, Any]  # A result, as its file holds it.
# For each row and column: for each finished seed, the result of each fold.
Measurements = dict[str, list[list[list[Figures]]]]

_MEASUREMENTS_FILE = "measurements.json"


def run_table(table: Table, root: Path, seeds: int, steps: int | None = None, only: str = "") -> Measurements:
    """Trains the unfinished runs whose names contain `only`. `steps` shortens the longer runs to that."""

    def finished_folder(run: Run, seed: int) -> Path | None:
        folder = root / run.name / f"seed{seed}"
        config = _config(run, seed, steps, folder)
        if (folder / run_folder.RESULT_FILE).exists():
            run_folder.refuse_other_config(folder, config)
            if json.loads((folder / run_folder.RESULT_FILE).read_bytes())["steps"] == config.train.steps:
                return folder
        if only not in run.name:
            return None
        console.print(f"{run.name}, seed {seed}")
        train(config, folder)
        return folder

    def measure(cell: Cell) -> list[list[Figures]]:
        by_seed = ([finished_folder(run, seed) for run in cell.runs] for seed in range(seeds))
        return [[_measure(folder, cell) for folder in folders if folder] for folders in by_seed if all(folders)]

    return {label: [measure(cell) for cell in cells] for label, cells in table.rows.items()}


def _config(run: Run, seed: int, steps: int | None, folder: Path) -> Config:
    full_length = load_config(run.preset, run.overrides).train.steps
    settings = {**run.overrides, "seed": seed, "train.steps": min(steps or full_length, full_length)}
    return settled(load_config(run.preset, settings), run_folder.stored_settings(folder))


def _measure(folder: Path, cell: Cell) -> Figures:
    own = json.loads((folder / run_folder.RESULT_FILE).read_bytes())
    if not (cell.test or cell.direction):
        return stored_result(own)
    file, key = folder / _MEASUREMENTS_FILE, json.dumps([own["steps"], cell.test, cell.direction])
    stored = json.loads(file.read_bytes()) if file.exists() else {}
    if key not in stored:
        stored[key] = (
            own | shifted_accuracy(folder, cell.direction) if cell.direction else dict(evaluate(folder, cell.test))
        )
        write_whole(file, json.dumps(stored).encode())
    return stored_result(stored[key])
