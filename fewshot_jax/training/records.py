"""Everything that a run writes while it trains: logs, checkpoints and the model."""

import json
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary

from fewshot_jax.files import write_whole
from fewshot_jax.storage.models import MODEL_FILE, StoredModel
from fewshot_jax.training import run_folder
from fewshot_jax.training.checkpoints import Checkpoints
from fewshot_jax.training.step import TrainState

_SECTIONS = {run_folder.METRICS_FILE: "train", run_folder.VALIDATION_FILE: "validation"}


def read_lines(path: Path) -> list[dict[str, float]]:
    """A log's whole lines. A kill can leave the last one unfinished."""
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


class Records:
    """Opens a claimed folder at its newest whole checkpoint, which becomes `state` and `seconds`."""

    def __init__(self, folder: Path, initial: TrainState, as_model: Callable[[TrainState], StoredModel]) -> None:
        self._folder, self._as_model = folder, as_model
        self._checkpoints = Checkpoints(folder / run_folder.CHECKPOINTS)
        self.state, self.seconds = self._checkpoints.restore(initial)
        step = int(self.state.step)
        # The steps after the checkpoint will be taken, and logged, again.
        for name in _SECTIONS:
            kept = [line for line in read_lines(folder / name) if step and line["step"] <= step]
            write_whole(folder / name, "".join(json.dumps(line) + "\n" for line in kept).encode())
        if step:
            self._save_model(self.state)  # A kill can fall between a checkpoint and its model.
        # Not SummaryWriter: if its thread meets a full disk, the next write waits for ever.
        (folder / run_folder.TENSORBOARD).mkdir(exist_ok=True)
        self._board = EventsWriter(str(folder / run_folder.TENSORBOARD / "events"), f".{step}")
        self._write_event(step + 1 if step else 0, session_log=SessionLog(status=SessionLog.START))

    def log(self, file: str, step: int, figures: Mapping[str, float]) -> None:
        with (self._folder / file).open("a") as stream:
            stream.write(json.dumps({"step": step, **figures}) + "\n")
        values = [Summary.Value(tag=f"{_SECTIONS[file]}/{name}", simple_value=value) for name, value in figures.items()]
        self._write_event(step, summary=Summary(value=values))

    def _write_event(self, step: int, **content: object) -> None:
        self._board.write_event(Event(wall_time=time.time(), step=step, **content))
        self._board.flush()

    def save(self, state: TrainState, seconds: float) -> None:
        (self._folder / run_folder.RESULT_FILE).unlink(missing_ok=True)  # It scored an earlier step.
        self._checkpoints.save(state, seconds)
        self._save_model(state)

    def _save_model(self, state: TrainState) -> None:
        self._as_model(state).save(self._folder / MODEL_FILE)

    def close(self) -> None:
        self._board.close()
        self._checkpoints.close()
