"""A run from start to finish: check everything, train, score and plot."""

import json
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import jax
import numpy as np

from fewshot_jax.config import Config, updated
from fewshot_jax.config.schema import EvalConfig
from fewshot_jax.console import console
from fewshot_jax.data.cache import digest
from fewshot_jax.data.episodes import class_table
from fewshot_jax.data.image_set import Splits
from fewshot_jax.data.provenance import TrainedOn
from fewshot_jax.data.sources import resolve_source
from fewshot_jax.encoders.checkpoints import resolve_backbone
from fewshot_jax.files import write_whole
from fewshot_jax.methods import build_method
from fewshot_jax.methods.base import Method, Result
from fewshot_jax.methods.scoring import scorer
from fewshot_jax.models.network import Variables
from fewshot_jax.storage.models import StoredModel
from fewshot_jax.training import devices, run_folder
from fewshot_jax.training.feed import Feed
from fewshot_jax.training.loop import Loop
from fewshot_jax.training.records import Records, read_lines
from fewshot_jax.training.step import TrainState, init_state


def train(config: Config, workdir: str | Path) -> Result:
    """Trains in `workdir`, or resumes there, and returns what `result.json` holds."""
    folder, mesh = Path(workdir).expanduser(), devices.episode_mesh(config.train.episodes_per_step)
    with ExitStack() as stack:
        with devices.failing_together():
            config = with_absolute_paths(config)
            method = build_method(config)
            splits = method.load_splits(config.episode.ways)
            class_table(splits.train, config.training_episode, "training")
            trained_on = TrainedOn.of(splits)
            validate, score = _validator(method, splits), scorer(method, splits, trained_on)
            if first_host := jax.process_index() == 0:
                stack.enter_context(run_folder.claim(folder, config, digest(splits.all.digests)))

            def as_model(state: TrainState) -> StoredModel:
                threshold = method.threshold(state.variables, splits.validation or splits.train)
                return StoredModel(config, state.variables, trained_on, int(state.step), threshold)

            inputs = method.prepare(splits.train)
            feed, untrained = Feed(config, inputs, mesh), devices.to_host(init_state(method, inputs.images))
            records = stack.enter_context(closing(Records(folder, untrained, as_model))) if first_host else None

        state = jax.tree.map(np.asarray, devices.from_first_host(records.state if records else untrained))
        if first_host:
            start = f"Resuming from step {state.step:,}" if state.step else "Training"
            console.print(
                f"{start} in {folder}, on {mesh.size} of {jax.device_count()} {jax.default_backend()} devices."
            )
        state = Loop(method, mesh, feed, validate, records).run(state)
        result = score(StoredModel(config, state.variables, trained_on, int(state.step)))
        if first_host:
            _plot(method, folder, untrained, state, splits)
            write_whole(folder / run_folder.RESULT_FILE, json.dumps(result).encode() + b"\n")
    return result


def with_absolute_paths(config: Config) -> Config:
    encoder = resolve_backbone(config.model.encoder) if config.model.has_frozen_backbone else config.model.encoder
    return updated(config, {"data.source": resolve_source(config.data.source), "model.encoder": encoder})


def _validator(method: Method, splits: Splits) -> Callable[[Variables], Result] | None:
    settings = EvalConfig(split="validation", episodes=method.config.train.validation_episodes)
    return method.evaluator(splits.validation, settings, quick=True) if splits.validation else None


def _plot(method: Method, folder: Path, untrained: TrainState, trained: TrainState, splits: Splits) -> None:
    from fewshot_jax.plots.curves import plot_curves  # Matplotlib would delay the first step.

    plots, logs = folder / run_folder.PLOTS, (run_folder.METRICS_FILE, run_folder.VALIDATION_FILE)
    plot_curves(plots / "curves.png", *(read_lines(folder / name) for name in logs))
    method.plot(plots, untrained.variables, trained.variables, getattr(splits, method.config.eval.split))
