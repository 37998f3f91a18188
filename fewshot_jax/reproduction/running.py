"""Training a table's runs and measuring its cells. Whatever is finished is not done again."""

import json
from pathlib import Path

from fewshot_jax.config import Config, load_config
from fewshot_jax.console import console
from fewshot_jax.files import write_whole
from fewshot_jax.inference.studies import shifted_accuracy
from fewshot_jax.inference.testing import evaluate
from fewshot_jax.methods.base import Result
from fewshot_jax.reproduction.tables import Cell, Run, Table
from fewshot_jax.training import run_folder, train
from fewshot_jax.training.run import with_absolute_paths

# For each row and column: for each finished seed, the result of each fold.
Measurements = dict[str, list[list[list[Result]]]]

_MEASUREMENTS_FILE = "measurements.json"


def run_table(table: Table, root: Path, seeds: int, steps: int | None = None, only: str = "") -> Measurements:
    """Trains the unfinished runs whose names contain `only`. `steps` shortens the longer runs to that."""

    def finished_folder(run: Run, seed: int) -> Path | None:
        config, folder = _config(run, seed, steps), root / run.name / f"seed{seed}"
        if (folder / run_folder.RESULT_FILE).exists():
            run_folder.refuse_other_config(folder, config)
            if json.loads((folder / run_folder.RESULT_FILE).read_bytes())["steps"] == config.train.steps:
                return folder
        if only not in run.name:
            return None
        console.print(f"{run.name}, seed {seed}")
        train(config, folder)
        return folder

    def measure(cell: Cell) -> list[list[Result]]:
        by_seed = ([finished_folder(run, seed) for run in cell.runs] for seed in range(seeds))
        return [[_measure(folder, cell) for folder in folders if folder] for folders in by_seed if all(folders)]

    return {label: [measure(cell) for cell in cells] for label, cells in table.rows.items()}


def _config(run: Run, seed: int, steps: int | None) -> Config:
    full_length = load_config(run.preset).train.steps
    settings = {**run.overrides, "seed": seed, "train.steps": min(steps or full_length, full_length)}
    return with_absolute_paths(load_config(run.preset, settings))


def _measure(folder: Path, cell: Cell) -> Result:
    own = json.loads((folder / run_folder.RESULT_FILE).read_bytes())
    if not (cell.test or cell.direction):
        return own
    file, key = folder / _MEASUREMENTS_FILE, json.dumps([own["steps"], cell.test, cell.direction])
    stored = json.loads(file.read_bytes()) if file.exists() else {}
    if key not in stored:
        result = own | shifted_accuracy(folder, cell.direction) if cell.direction else evaluate(folder, cell.test)
        stored[key] = result
        write_whole(file, json.dumps(stored).encode())
    return stored[key]
