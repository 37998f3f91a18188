"""A run from start to finish: check everything, train, score and plot."""

import json
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import jax
import numpy as np

from fewshot_jax.config import Config, registry, updated, usage
from fewshot_jax.config.keys import settings_of
from fewshot_jax.config.schema import INPUT_KEYS
from fewshot_jax.console import console
from fewshot_jax.data.cache import digest
from fewshot_jax.data.episodes import class_table
from fewshot_jax.data.image_set import ImageSet, Splits
from fewshot_jax.data.provenance import TrainedOn
from fewshot_jax.data.sources import resolve_source
from fewshot_jax.encoders.base import Variables
from fewshot_jax.evaluation.protocols import Protocol, refuse_idle_protocol
from fewshot_jax.evaluation.results import Result
from fewshot_jax.evaluation.scoring import build_protocol, scorer
from fewshot_jax.files import expand_path, write_whole
from fewshot_jax.objectives.base import build_objective
from fewshot_jax.storage.models import StoredModel
from fewshot_jax.training import devices, hosts, run_folder
from fewshot_jax.training.all_examples import fitted_to_examples
from fewshot_jax.training.cross_validation import cross_validate
from fewshot_jax.training.feed import Feed
from fewshot_jax.training.loop import Loop
from fewshot_jax.training.memory import compile_within_memory
from fewshot_jax.training.records import Records, read_lines
from fewshot_jax.training.step import TrainState, build_advance, build_init, suits_loops

_INPUTS_IN_WORDS = ("their images", "how their images are split", "their pretrained weights")


def train(config: Config, workdir: str | Path) -> Result:
    """Trains a model and tests it. Called again, it resumes a run that was stopped.

    Args:
        config: the settings, as from `load_config`.
        workdir: the run's folder, which gets its checkpoints, model, logs and plots.

    Returns:
        The test's result, which `result.json` holds too. After training on all examples, it is a `Verdict`.

    Example:
        >>> from fewshot_jax.config import load_config
        >>> small = {"train.steps": 1, "model.width": 4, "data.size": 16, "eval.episodes": 2}
        >>> train(load_config("quickstart", small), "runs/first").steps
        1
    """
    folder, mesh = expand_path(workdir), devices.episode_mesh(config.train.episodes_per_step)
    first_host = jax.process_index() == 0
    with ExitStack() as stack:
        with hosts.together() as stage:
            config = settled(config, stage.from_first_host(run_folder.stored_settings(folder) if first_host else None))
            stage.refuse_differences(_without_paths(config))
            build_objective(config).check(config)
            config = fitted_to_examples(config)
            protocol = build_protocol(config)
            splits = protocol.load_splits(config.episode.ways)
            class_table(splits.train, config.training_episode, "training")
            objective, trained_on = build_objective(config, len(splits.train.names)), TrainedOn.of(splits)
            validate = protocol.validator(splits.validation) if splits.validation else None
            score = None if config.data.split == "none" else scorer(protocol, splits, trained_on)
            weights = objective.network.encoder.fingerprint()
            digests = run_folder.Inputs(digest(splits.all.digests), _split_digest(splits), weights)
            stage.refuse_differences(dict(zip(_INPUTS_IN_WORDS, digests, strict=True)))
            if first_host:
                run_folder.refuse_other_run(folder, config, digests)

            def as_model(state: TrainState) -> StoredModel:
                threshold = protocol.threshold(state.variables, splits.validation or splits.train)
                return StoredModel(config, state.variables, trained_on, int(state.step), threshold, weights)

            inputs = protocol.inputs(splits.train)
            init = build_init(config, objective, inputs.images)
            loops = suits_loops(objective, init)
            feed = Feed(config, inputs, mesh, loops)
            stage.refuse_differences({"data.stream": feed.streams})  # By default it depends on their memory.
            shapes = jax.eval_shape(init, np.uint32(config.seed))
            refuse_idle_protocol(config, shapes.variables)
            advance = build_advance(config, objective, mesh, loops)
            advance = compile_within_memory(advance, shapes, feed.take(0, 1), config, mesh)
            untrained = devices.to_host(init(np.uint32(config.seed)))
            records = None
            if first_host:
                stack.enter_context(run_folder.claim(folder, config, digests))
                records = stack.enter_context(closing(Records(folder, config, untrained, as_model)))

        state = jax.tree.map(np.asarray, devices.from_first_host(records.state if records else untrained))
        if first_host:
            start = f"Resuming from step {state.step:,}" if state.step else "Training"
            console.print(
                f"{start} in {folder}, on {mesh.size} of {jax.device_count()} {jax.default_backend()} devices."
            )
        state = Loop(config.train, objective, mesh, feed, validate, records).run(advance, state)

        def train_on(part: ImageSet) -> Variables:
            loop = Loop(config.train, objective, mesh, Feed(config, part, mesh, loops), None, None)
            return loop.run(advance, untrained).variables

        if not score:
            result: Result = cross_validate(config, splits.train, inputs, train_on)
        with hosts.together():
            if score:
                result = score(StoredModel(config, state.variables, trained_on, int(state.step)))
            if first_host:
                _plot(protocol, folder, untrained, state, splits)
                write_whole(folder / run_folder.RESULT_FILE, json.dumps(dict(result)).encode() + b"\n")
    return result


def settled(config: Config, stored: dict[str, object]) -> Config:
    """The config as its run keeps it: with absolute paths, and with every setting that counts and no other.

    `stored` are the settings that the run already has. Earlier formats kept some that did nothing.
    """
    given = settings_of(config)
    usage.refuse_idle(config, [key for key in given if key not in stored or stored[key] != given[key]])
    encoder = registry.encoder_class(config.model.encoder).locate(config.model.encoder)
    places = {"data.source": resolve_source(config.data.source), "model.encoder": encoder}
    reading = {f"data.{key}": given[f"data.{key}"] for key in INPUT_KEYS}
    version = {"data.version": stored.get("data.version", 2)} if stored else {}
    return usage.with_own_defaults(usage.without_idle(updated(config, places | reading | version)))


def _without_paths(config: Config) -> dict[str, object]:
    """Hosts may keep the same files in different places."""
    settings = settings_of(config)
    return settings | {key: "a path" for key in run_folder.PLACES if Path(settings[key]).is_absolute()}


def _split_digest(splits: Splits) -> str:
    parts = filter(None, (splits.train, splits.validation, splits.test))
    return digest((list(map(str, part.digests)), part.counts.tolist()) for part in parts)


def _plot(protocol: Protocol, folder: Path, untrained: TrainState, trained: TrainState, splits: Splits) -> None:
    from fewshot_jax.plots.curves import plot_curves  # Matplotlib would delay the first step.

    logs = [read_lines(folder / name) for name in (run_folder.METRICS_FILE, run_folder.VALIDATION_FILE)]
    # Drawn apart, so that a picture of the user's among the plots costs that one plot and not the result.
    with tempfile.TemporaryDirectory() as scratch:
        if any(logs):
            plot_curves(Path(scratch, "curves.png"), *logs)
        if (tested := getattr(splits, protocol.config.eval.split)).names:
            protocol.plot(Path(scratch), untrained.variables, trained.variables, tested)
        for drawn in sorted(Path(scratch).iterdir()):
            plot = folder / run_folder.PLOTS / drawn.name
            if plot.exists() and not run_folder.is_own_picture(plot):
                console.print(f"{plot} is not as this run drew it, so it was left as it is.")
            else:
                write_whole(plot, drawn.read_bytes())
