"""A run from start to finish: check everything, train, score and plot."""

import json
from contextlib import ExitStack, closing
from pathlib import Path

import jax
import numpy as np

from fewshot_jax.config import Config, updated
from fewshot_jax.console import console
from fewshot_jax.data.cache import digest
from fewshot_jax.data.provenance import TrainedOn
from fewshot_jax.data.sources import resolve_source
from fewshot_jax.files import write_whole
from fewshot_jax.methods import build_method
from fewshot_jax.methods.base import Result
from fewshot_jax.methods.scoring import scorer
from fewshot_jax.models.stored import StoredModel
from fewshot_jax.training import devices, run_folder
from fewshot_jax.training.feed import Feed
from fewshot_jax.training.loop import Loop
from fewshot_jax.training.records import Records, read_lines
from fewshot_jax.training.step import init_state


def train(config: Config, workdir: str | Path) -> Result:
    """Trains in `workdir`, or resumes there, and returns what `result.json` holds."""
    folder, mesh = Path(workdir).expanduser(), devices.episode_mesh(config.train.episodes_per_step)
    with ExitStack() as stack:
        with devices.failing_together():
            config = updated(config, {"data.source": resolve_source(config.data.source)})
            method = build_method(config)
            splits = method.load_splits(config.episode.ways)
            feed, trained_on = Feed(config, splits.train, mesh), TrainedOn.of(splits)
            settings = config.eval.model_copy(
                update={"split": "validation", "episodes": config.train.validation_episodes}
            )
            validate = splits.validation and method.evaluator(splits.validation, settings, quick=True)
            score = scorer(method, splits, trained_on)

            untrained = state = devices.to_host(init_state(method, splits.train.images))
            records, seconds = None, 0.0
            if jax.process_index() == 0:
                stack.enter_context(run_folder.claim(folder, config, digest(splits.all.digests)))
                records = stack.enter_context(closing(Records(folder, config, trained_on, untrained)))
                state, seconds = records.state, records.seconds
                start = f"Resuming from step {state.step:,}" if state.step else "Training"
                console.print(
                    f"{start} in {folder}, on {mesh.size} of {jax.device_count()} {jax.default_backend()} devices."
                )

        state = jax.tree.map(np.asarray, devices.from_first_host(state))
        state = Loop(method, mesh, feed, validate, records, seconds).run(state)
        result = score(StoredModel(config, state.variables, trained_on, int(state.step)))
        if records:
            from fewshot_jax.evaluation.curves import plot_curves  # Matplotlib would delay the first step.

            logs = (read_lines(folder / name) for name in (run_folder.METRICS_FILE, run_folder.VALIDATION_FILE))
            plot_curves(folder / run_folder.PLOTS / "curves.png", *logs)
            method.plot(
                folder / run_folder.PLOTS, untrained.variables, state.variables, getattr(splits, config.eval.split)
            )
            write_whole(folder / run_folder.RESULT_FILE, json.dumps(result).encode() + b"\n")
    return result
