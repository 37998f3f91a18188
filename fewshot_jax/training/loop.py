"""The loop around the compiled steps: logging, validation, saving and stopping."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from fewshot_jax.config.schema import TrainConfig
from fewshot_jax.console import console, progress_bar
from fewshot_jax.errors import Interrupted, TrainingError
from fewshot_jax.evaluation.protocols import Validator
from fewshot_jax.objectives.base import Objective
from fewshot_jax.training import devices, hosts
from fewshot_jax.training.feed import Feed
from fewshot_jax.training.records import Records
from fewshot_jax.training.run_folder import METRICS_FILE, VALIDATION_FILE
from fewshot_jax.training.signals import stop_requests
from fewshot_jax.training.step import Advance, History, TrainState, figure_names

# Long enough to hide the host's work, and short enough to answer Ctrl-C.
_SECONDS_IN_A_CALL = 1.0


class _Call(NamedTuple):
    """Steps that were sent to the devices, and may still be running."""

    first: int
    end: int
    history: History
    stop_signal: jax.Array | np.ndarray


class Loop:
    """`records` is None on every host but the first; `validate` where there is no validation data."""

    def __init__(
        self,
        config: TrainConfig,
        objective: Objective,
        mesh: Mesh,
        feed: Feed,
        validate: Validator | None,
        records: Records | None,
    ) -> None:
        self._config, self._objective, self._mesh = config, objective, mesh
        self._feed, self._validate, self._records = feed, validate, records
        self._origin = time.perf_counter() - (records.seconds if records else 0)
        self._upkeep_seconds = 0.0
        self._unlogged: list[np.ndarray] = []
        self._last_read = time.perf_counter()
        self._steps_in_a_call = 1
        self._log_failure: OSError | None = None

    def run(self, advance: Advance, initial: TrainState) -> TrainState:
        """Trains from a state on the host to the end, and returns the last state on the host."""
        config, step = self._config, int(initial.step)
        state = devices.replicate(initial, self._mesh)
        running: _Call | None = None
        with stop_requests() as requested, progress_bar(visible=self._records is not None) as bar:
            task = bar.add_task("Training", total=config.steps, completed=step)
            if step == 0:
                self._run_validation(initial)
            while step < config.steps:
                cadences = (config.log_every, config.validate_every, config.checkpoint_every)
                count = min(self._steps_in_a_call, config.steps - step, *(each - step % each for each in cadences))
                state, history = advance(state, self._feed.take(step, count), np.int32(count))
                sent = _Call(step, step + count, history, devices.highest_on_any_host(requested(), self._mesh))
                step += count
                # Reading the call before this one keeps the devices busy while the host waits.
                stop = self._read(running) if running else 0
                validating = step % config.validate_every == 0 or step == config.steps
                saving = step % config.checkpoint_every == 0 or step == config.steps or stop
                running = sent
                if validating or saving or self._steps_in_a_call == 1:
                    stop, running = self._read(sent) or stop, None
                if validating:
                    self._run_validation(devices.to_host(state))
                if saving or stop:
                    self._save(devices.to_host(state))
                if stop:
                    raise Interrupted(f"Stopped and saved at step {step}. The same command resumes.", stop)
                bar.update(task, completed=step)
        return devices.to_host(state)

    def _read(self, call: _Call) -> int:
        """Waits for a call, checks and logs its steps, and returns the signal that asks to stop, or 0."""
        history = devices.to_host(call.history)[: call.end - call.first]
        now = time.perf_counter()
        affordable = int(_SECONDS_IN_A_CALL * len(history) / (now - self._last_read))
        # Hosts must agree on each call's length, and their clocks do not.
        self._steps_in_a_call = (
            min(max(affordable, 1), self._feed.steps) if jax.process_count() == 1 else self._feed.steps
        )
        self._last_read = now

        if len(broken := np.flatnonzero(~np.isfinite(history).all(1))):
            raise _non_finite(call.first + int(broken[0]) + 1)
        self._unlogged.append(history)
        if call.end % self._config.log_every == 0 or call.end in (1, self._config.steps):
            means = np.concatenate(self._unlogged).mean(0).tolist()
            figures, self._unlogged = dict(zip(figure_names(self._objective), means, strict=True)), []
            if self._records:
                clocks = {"seconds": now - self._origin, "upkeep_seconds": self._upkeep_seconds}
                try:
                    self._records.log(METRICS_FILE, call.end, figures | clocks)
                except OSError as error:
                    if jax.process_count() == 1:
                        raise
                    self._log_failure = error  # Raised where the hosts next meet, or the others would wait for ever.
            self._objective.check_progress(figures)
        return int(call.stop_signal)

    def _run_validation(self, state: TrainState) -> None:
        with self._upkeep():
            if self._validate and self._records:
                figures = self._validate(state.variables)
                self._records.log(VALIDATION_FILE, int(state.step), figures)
                headline = next(iter(figures))
                console.print(
                    f"Step {state.step:,} of {self._config.steps:,}: validation {headline} {figures[headline]:.4f}"
                )

    def _save(self, state: TrainState) -> None:
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)):
            raise _non_finite(int(state.step))
        with self._upkeep():
            if self._records:
                self._records.save(state, time.perf_counter() - self._origin)

    @contextmanager
    def _upkeep(self) -> Iterator[None]:
        start = time.perf_counter()
        with hosts.together(interruptible=False):
            if self._log_failure:
                raise self._log_failure
            yield
        self._last_read = time.perf_counter()
        self._upkeep_seconds += self._last_read - start


def _non_finite(step: int) -> TrainingError:
    return TrainingError(
        f"The loss or the weights became non-finite at step {step}. The last good checkpoint is kept."
        " Try a lower train.learning_rate."
    )
