"""Several hosts in one run: finding each other, agreeing on the run, waiting and stopping together.

They talk through the store of JAX's coordinator. A collective operation would give up on a slow host, and could
not be interrupted.
"""

import _thread
import functools
import itertools
import json
import os
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any, NoReturn

import jax
import numpy as np
from jax._src.distributed import global_state  # JAX has no public name for the store.

from fewshot_jax.console import console
from fewshot_jax.errors import Interrupted, TrainingError, UserError
from fewshot_jax.training import devices
from fewshot_jax.training.signals import stop_requests

_SECONDS_TO_JOIN = 3600
_SECONDS_OF_PATIENCE = 10  # Before saying why nothing happens, and before a stopped host gives up telling the others.
_SECONDS_BETWEEN_LOOKS = 0.05


def join(coordinator: str | None = None, processes: int | None = None, process_id: int | None = None) -> None:
    """Finds the other hosts, if there are any. Call it before anything that uses a device.

    Within `stop_requests`, a signal that comes meanwhile is kept for `together` to pass on.

    Args:
        coordinator: `HOST:PORT`, where process 0 listens. TPU pods and Slurm jobs need no arguments.
        processes: how many processes there are. 1 runs alone, even under Slurm.
        process_id: this one's number, from 0.
    """
    if processes == 1 and not process_id:
        return
    options: dict[str, Any] = {"initialization_timeout": 2 * _SECONDS_TO_JOIN}  # JAX's own deadline is a crash.
    if (coordinator, processes, process_id) != (None, None, None):
        if coordinator is None or processes is None or process_id is None or not 0 <= process_id < processes:
            raise UserError("Several hosts need all of --coordinator, --processes and a --process-id below that.")
        host, _, port = coordinator.rpartition(":")
        if not (host and port.isdecimal() and 0 < int(port) < 2**16):
            raise UserError(f"--coordinator must be HOST:PORT, unlike {coordinator}.")
        options["cluster_detection_method"] = "deactivate"
    elif int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) == 1 and not _on_tpu_machine():
        return
    jax.config.update("jax_enable_preemption_service", False)  # It would take SIGTERM for itself.
    # In a thread, since Python answers no signal while the call waits.
    joining = ThreadPoolExecutor(1).submit(jax.distributed.initialize, coordinator, processes, process_id, **options)
    with stop_requests() as requested:
        patience = _SECONDS_OF_PATIENCE
        for second in itertools.count(1):
            try:
                if wait([joining], 1).done:
                    return joining.result()
            except KeyboardInterrupt:
                patience = 0
            if second == _SECONDS_OF_PATIENCE:
                console.print("Waiting for the other processes to start.")
            if requested() and (patience := patience - 1) <= 0:
                _leave("Stopped before the other processes came.", 128 + requested())
            if second == _SECONDS_TO_JOIN:
                _leave("error: The other processes did not come within an hour.", 1)


def _leave(message: str, status: int) -> NoReturn:
    """An ordinary exit would wait for the thread that is still joining."""
    console.print(message)
    os._exit(status)


def _on_tpu_machine() -> bool:
    """Asking JAX for its devices would start them, after which hosts can no longer be joined."""
    if hosts := os.environ.get("TPU_WORKER_HOSTNAMES"):
        return "," in hosts
    # Importing JAX sets the first where it finds TPU chips. The second marks a host with no pod to detect.
    return "TPU_ML_PLATFORM" in os.environ and "TPU_SKIP_MDS_QUERY" not in os.environ


_stage_numbers = itertools.count()


class Stage:
    """A block of `together`. Every host goes through the same stages in the same order."""

    def __init__(self) -> None:
        self._store: Any = global_state.client if jax.process_count() > 1 else None
        self._folder = f"fewshot_jax/{next(_stage_numbers)}"
        self._meetings = itertools.count()

    def from_first_host(self, value: Any) -> Any:
        """Waits for all hosts, and returns the value that the first gave. JSON must be able to hold it."""
        return self._meet(value)[0]

    def refuse_differences(self, facts: Mapping[str, Any]) -> None:
        """Waits for all hosts, and raises `UserError` on each unless all gave the same facts.

        Args:
            facts: values that JSON can hold, under the names that the message should use.
        """
        first, *others = self._meet({"the version of JAX": jax.__version__, **facts})
        for number, other in enumerate(others, 1):
            for name in first | other:
                if first.get(name) != other.get(name):
                    raise UserError(
                        f"Processes 0 and {number} differ in {name}: {first.get(name)} and {other.get(name)}. They"
                        " are one run, and need the same settings and images. Give separate runs --processes 1."
                    )

    def _meet(self, value: Any = None) -> list[Any]:
        """Every host's value, in order."""
        if not self._store:
            return [value]
        topic = f"meeting{next(self._meetings)}"
        self._post(topic, value)
        while True:
            alarm = self._alarm()  # Read first: a host that came, and failed afterwards, still counts as come.
            if len(values := self._read(topic)) == jax.process_count():
                return [values[number] for number in sorted(values)]
            if alarm:
                raise alarm
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    def _post(self, topic: str, value: Any) -> None:
        if self._store:
            self._store.key_value_set(f"{self._folder}/{topic}/{jax.process_index()}", json.dumps(value))

    def _read(self, topic: str) -> dict[int, Any]:
        entries = self._store.key_value_dir_get(f"{self._folder}/{topic}/") if self._store else []
        return {int(key.rpartition("/")[2]): json.loads(value) for key, value in entries}

    def _raise_alarm(self, error: BaseException) -> None:
        if not self._alarm():
            stop = signal.SIGINT if isinstance(error, KeyboardInterrupt) else getattr(error, "signal_number", 0)
            self._post("alarm", {"signal": stop, "mistake": isinstance(error, UserError), "message": str(error)})

    def _alarm(self) -> BaseException | None:
        """What this host should raise, if some host has stopped or failed."""
        for number, alarm in self._read("alarm").items():
            if alarm["signal"]:
                return Interrupted(f"Stopped, as process {number} was. The same command resumes.", alarm["signal"])
            kind = UserError if alarm["mistake"] else TrainingError
            return kind(f"Process {number} of this run failed: {alarm['message']}")
        return None

    @contextmanager
    def _interruptible(self) -> Iterator[None]:
        """Within it, a signal here or an alarm elsewhere raises at once."""
        over = threading.Event()

        def stop(number: int) -> None:
            if not over.is_set():
                raise self._alarm() or Interrupted("Stopped. The same command resumes.", number)

        def watch() -> None:
            while not over.wait(1):
                if self._alarm():
                    return _thread.interrupt_main(signal.SIGTERM)

        watcher = threading.Thread(target=watch, daemon=True)
        with stop_requests(stop) as requested:
            try:
                if self._store and threading.current_thread() is threading.main_thread():
                    watcher.start()
                if requested():  # It came before the block.
                    stop(requested())
                yield
                if requested():  # It came where Python drops exceptions, as in a finalizer.
                    stop(requested())
            finally:
                over.set()
                if watcher.is_alive():
                    watcher.join()


@contextmanager
def together(interruptible: bool = True) -> Iterator[Stage]:
    """A block that ends on every host or on none. The slowest is waited for, however long it takes.

    It must hold no operation that spans hosts, since the others may leave it at any moment.

    Args:
        interruptible: whether a signal or a failure on any host ends the block at once. If not, the block is
            finished first, and signals are left to the caller.

    Yields:
        The stage, through which hosts can compare what they have.

    Example:
        >>> with together() as stage:
        ...     stage.refuse_differences({"seed": 0})
    """
    stage = Stage()
    try:
        if interruptible:
            with stage._interruptible():
                yield stage
                stage._meet()
        else:
            yield stage
        stage._meet()  # No signal breaks this one, so no host goes on without the others.
    except BaseException as error:
        stage._raise_alarm(error)
        raise
    if jax.process_count() > 1:
        _connect_devices()


@functools.cache
def _connect_devices() -> None:
    """Done while all hosts are in step: a group of CPU devices has only 30 seconds for its first operation."""
    devices.from_first_host(np.zeros(()))
    devices.highest_on_any_host(0, devices.episode_mesh(1)).item()
