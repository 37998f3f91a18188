"""Everything that a run writes while it trains: logs, checkpoints and the model."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax

from fewshot_jax.config import Config
from fewshot_jax.errors import UserError
from fewshot_jax.files import write_whole
from fewshot_jax.storage.models import MODEL_FILE, StoredModel
from fewshot_jax.training import run_folder
from fewshot_jax.training.board import Board
from fewshot_jax.training.checkpoints import Checkpoints, NoCheckpointOpensError
from fewshot_jax.training.step import TrainState

_SECTIONS = {run_folder.METRICS_FILE: "train", run_folder.VALIDATION_FILE: "validation"}


def read_lines(path: Path) -> list[dict[str, float]]:
    """A log's whole lines. A kill can leave the last one unfinished, and a crash can garble any."""
    lines = []
    for text in path.read_bytes().splitlines() if path.exists() else []:
        with suppress(ValueError):
            line = json.loads(text)
            if isinstance(line, dict) and "step" in line and all(type(each) in (int, float) for each in line.values()):
                lines.append(line)
    return lines


class Records:
    """Opens a claimed folder at its newest whole checkpoint, which becomes `state` and `seconds`.

    A finished model stands in for its checkpoint, and no model is ever replaced by one of an earlier step.
    """

    def __init__(
        self, folder: Path, config: Config, initial: TrainState, as_model: Callable[[TrainState], StoredModel]
    ) -> None:
        self._folder, self._as_model = folder, as_model
        model = run_folder.read_model(folder)
        self._model_step = model.steps if model else 0
        finished = self._model_step == config.train.steps
        self._checkpoints = Checkpoints(folder / run_folder.CHECKPOINTS)
        try:
            self.state, self.seconds = self._checkpoints.restore(initial)
        except NoCheckpointOpensError:
            if not finished:
                raise
            self.state, self.seconds = initial, 0.0
        if model and finished and self.state.step < model.steps:
            if _shapes(model.variables) != _shapes(initial.variables):
                raise UserError(f"{folder / MODEL_FILE} is not the network that the code now builds.")
            variables = jax.tree.unflatten(jax.tree.structure(initial.variables), jax.tree.leaves(model.variables))
            self.state = initial._replace(step=initial.step + model.steps, variables=variables)
        step = int(self.state.step)

        # The steps after the checkpoint will be taken, and logged, again.
        for name in _SECTIONS:
            kept = [line for line in read_lines(folder / name) if step and line["step"] <= step]
            write_whole(folder / name, "".join(json.dumps(line) + "\n" for line in kept).encode())
        if not model and (folder / MODEL_FILE).exists():
            run_folder.set_aside(folder / MODEL_FILE, folder, "model", MODEL_FILE)
        # A kill can fall between a checkpoint and its model, and a model must say where its data now lies.
        if step > self._model_step or (model and run_folder.differences(model.header["config"], config)):
            self._save_model(self.state)
        self._board = Board(folder / run_folder.TENSORBOARD, step)

    def log(self, file: str, step: int, figures: Mapping[str, float]) -> None:
        """Adds a line to one of the two logs, and to TensorBoard's."""
        with (self._folder / file).open("a") as stream:
            stream.write(json.dumps({"step": step, **figures}) + "\n")
        self._board.log(_SECTIONS[file], step, figures)

    def save(self, state: TrainState, seconds: float) -> None:
        """Saves a checkpoint, and then its model."""
        if state.step > self._model_step:
            (self._folder / run_folder.RESULT_FILE).unlink(missing_ok=True)  # It scored an earlier step.
        self._checkpoints.save(state, seconds)
        self._save_model(state)

    def _save_model(self, state: TrainState) -> None:
        if state.step >= self._model_step:
            self._as_model(state).save(self._folder / MODEL_FILE)

    def close(self) -> None:
        self._board.close()
        self._checkpoints.close()


def _shapes(variables: Any) -> list[tuple[int, ...]]:
    return [leaf.shape for leaf in jax.tree.leaves(variables)]
