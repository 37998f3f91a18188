"""The training state on disk, through orbax, with a checksum that finds damage."""

import errno
import logging
import shutil
import uuid
import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from fewshot_jax.console import console
from fewshot_jax.errors import UserError
from fewshot_jax.training.step import TrainState

_KEPT = 3


class Checkpoints:
    """Only the first host uses this, on host arrays, so a run resumes on any number of devices."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._folder.mkdir(exist_ok=True)
        logging.getLogger("absl").setLevel(logging.CRITICAL)  # Failures reach the user as exceptions.
        options = ocp.CheckpointManagerOptions(
            max_to_keep=_KEPT,
            create=False,
            cleanup_tmp_directories=True,
            enable_async_checkpointing=False,
            multiprocessing_options=ocp.options.MultiprocessingOptions(active_processes={0}),
        )
        self._manager = ocp.CheckpointManager(self._folder, options=options)

    def save(self, state: TrainState, seconds: float) -> None:
        arrays = _named_arrays(state, seconds)
        try:
            # Asked first, since the storage library's threads each print a traceback when the disk fills.
            if shutil.disk_usage(self._folder).free < 2 * sum(array.nbytes for array in arrays.values()) + 2**20:
                raise OSError(errno.ENOSPC, "No space left on device")
            self._manager.save(int(state.step), args=ocp.args.StandardSave(arrays))
        except (OSError, ValueError) as error:  # The storage library reports a full disk as a ValueError.
            cause = "No space left on device" if "No space left" in str(error) else str(error).splitlines()[0]
            raise UserError(
                f"Step {state.step} could not be saved in {self._folder}: {cause}. Earlier checkpoints are"
                " whole, and the same command resumes from the newest."
            ) from None

    def restore(self, initial: TrainState) -> tuple[TrainState, float]:
        """The newest whole checkpoint and its seconds of training, or `initial` if none was saved."""
        steps = sorted(self._manager.all_steps(), reverse=True)
        for position, step in enumerate(steps):
            if restored := self._read(step, initial):
                for damaged in steps[:position]:
                    aside = self._folder.parent / f"damaged-checkpoint-{damaged}-{uuid.uuid4().hex[:6]}"
                    (self._folder / str(damaged)).rename(aside)
                    console.print(f"The checkpoint of step {damaged} is damaged, and was moved to {aside}.")
                    self._manager.reload()
                return restored
        if steps:
            raise UserError(f"Every checkpoint in {self._folder} is damaged. Move that folder away to start again.")
        return initial, 0.0

    def _read(self, step: int, like: TrainState) -> tuple[TrainState, float] | None:
        expected = _named_arrays(like, 0)
        try:
            arrays = self._manager.restore(step, args=ocp.args.StandardRestore(expected))
        except Exception:  # Damage surfaces as whatever the layer that met it raises.
            return None
        *leaves, seconds, checksum = (np.asarray(arrays[name]) for name in expected)
        if checksum != _checksum([*leaves, seconds]):
            return None
        return jax.tree.unflatten(jax.tree.structure(like), leaves), float(seconds)

    def close(self) -> None:
        self._manager.close()


def _named_arrays(state: TrainState, seconds: float) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(state)
    arrays = {jax.tree_util.keystr(path, simple=True, separator="-"): leaf for path, leaf in leaves}
    arrays["seconds"] = np.array(float(seconds))
    return arrays | {"checksum": np.array(_checksum(list(arrays.values())), np.uint32)}


def _checksum(arrays: list[np.ndarray]) -> int:
    return zlib.crc32(b"".join(array.tobytes() for array in arrays))
