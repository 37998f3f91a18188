"""A run's curves for TensorBoard.

The ready writers do not serve. If their thread meets a full disk, the next write waits for ever, and tensorboardX
imports PyTorch wherever that is installed, which takes longer than all of our other imports.
"""

import time
from collections.abc import Mapping
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter


class Board:
    """A new file of events. TensorBoard forgets what earlier files hold of the steps after `step`."""

    def __init__(self, folder: Path, step: int) -> None:
        folder.mkdir(exist_ok=True)
        # TensorBoard reads the files in the order of their names.
        self._writer = RecordWriter((folder / f"events.out.tfevents.{time.time():.6f}").open("xb"))
        self._write(0, file_version="brain.Event:2")
        self._write(step + 1 if step else 0, session_log=SessionLog(status=SessionLog.START))

    def log(self, section: str, step: int, figures: Mapping[str, float]) -> None:
        values = [Summary.Value(tag=f"{section}/{name}", simple_value=value) for name, value in figures.items()]
        self._write(step, summary=Summary(value=values))

    def _write(self, step: int, **content: object) -> None:
        self._writer.write(Event(wall_time=time.time(), step=step, **content).SerializeToString())
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
