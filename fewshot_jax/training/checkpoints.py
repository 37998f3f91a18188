"""The training state on disk, through orbax, with a checksum that finds damage."""

import errno
import logging
import shutil
import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from fewshot_jax.command import is_out_of_memory
from fewshot_jax.errors import UserError
from fewshot_jax.training.run_folder import set_aside
from fewshot_jax.training.step import TrainState

_KEPT = 3


class NoCheckpointOpensError(UserError):
    """There are checkpoints, and none can be restored."""


class _Manager(ocp.CheckpointManager):
    def reached_preemption(self, step: int) -> bool:
        """The loop answers signals itself, with JAX's preemption service off. Orbax 0.11 raises if it asks that."""
        return False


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
        self._manager = _Manager(self._folder, options=options)

    def save(self, state: TrainState, seconds: float) -> None:
        """Adds a checkpoint, and removes the oldest beyond the last three."""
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
        steps, causes = sorted(self._manager.all_steps(), reverse=True), []
        for position, step in enumerate(steps):
            try:
                restored = self._read(step, initial)
            except Exception as error:  # Damage surfaces as whatever the layer that met it raises.
                if is_out_of_memory(error):
                    raise
                for file in (self._folder / str(step)).rglob("*"):
                    if file.is_file():
                        file.read_bytes()  # Raises a plain OSError if the fault is a permission's or the disk's.
                causes.append(str(error).partition("\n")[0][:200] or type(error).__name__)
                continue
            # Only now is it known that the fault lay in the newer ones, and not in how they were read.
            for damaged in steps[:position]:
                description = f"The checkpoint of step {damaged}"
                set_aside(self._folder / str(damaged), self._folder.parent, f"checkpoint-{damaged}", description)
                self._manager.reload()
            return restored
        if steps:
            raise NoCheckpointOpensError(
                f"No checkpoint in {self._folder} can be restored. Step {steps[0]} gave: {causes[0]}."
                " To start again, choose another folder with --workdir."
            )
        return initial, 0.0

    def _read(self, step: int, like: TrainState) -> tuple[TrainState, float]:
        expected = _named_arrays(like, 0)
        arrays = self._manager.restore(step, args=ocp.args.StandardRestore())
        for name in expected | arrays:
            if name not in expected or name not in arrays or np.shape(arrays[name]) != expected[name].shape:
                raise ValueError(f"it differs in {name} from the network and optimiser that the code now builds")
        *leaves, seconds, checksum = (np.asarray(arrays[name]) for name in expected)
        if checksum != _checksum([*leaves, seconds]):
            raise ValueError("it is damaged, and does not match its checksum")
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
