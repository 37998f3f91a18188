"""Claiming a run's folder: one config, one dataset and one live process."""

import json
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from fewshot_jax.config import to_yaml, usage
from fewshot_jax.config.keys import flatten, settings_of
from fewshot_jax.config.schema import Config
from fewshot_jax.console import console
from fewshot_jax.errors import UserError
from fewshot_jax.files import holding, write_whole
from fewshot_jax.storage.migrations import FORMAT_VERSION, refuse_newer_format, stored_config
from fewshot_jax.storage.models import MODEL_FILE, read_tensors
from fewshot_jax.storage.outputs import is_own, write_output

RUN_FILE, CONFIG_FILE, RESULT_FILE = "run.json", "config.yaml", "result.json"
METRICS_FILE, VALIDATION_FILE = "metrics.jsonl", "validation.jsonl"
CHECKPOINTS, PLOTS, TENSORBOARD = "checkpoints", "plots", "tensorboard"
_WRITTEN = (CONFIG_FILE, RESULT_FILE, METRICS_FILE, VALIDATION_FILE, MODEL_FILE, CHECKPOINTS, PLOTS, TENSORBOARD)
_LOCK_FILE = ".lock"
_PLOTS_BEFORE_FORMAT_3 = ("class_distances.png", "curves.png", "overlays.png", "queries.png", "roc.png")

# These leave the weights as they are, so they may differ from one start to the next.
_FREE_SETTINGS = ("eval.", "data.stream", "train.log_every", "train.checkpoint_every", "train.validat")
# These may be paths, which differ between hosts and change when a folder moves. `Inputs` says what they hold.
PLACES = ("data.source", "model.encoder")
_ELSEWHERE = "Choose another folder with --workdir."


class Inputs(NamedTuple):
    """Digests of what a run reads. Formats 1 and 2 kept only the first."""

    data: str
    split: str
    weights: str | None


@contextmanager
def claim(folder: Path, config: Config, inputs: Inputs) -> Iterator[None]:
    """Holds the folder for this run, or refuses it and changes nothing."""
    with ExitStack() as stack:
        try:
            stack.enter_context(holding(folder / _LOCK_FILE, seconds=0))
        except TimeoutError:
            # On a file system without flock, a job that was killed on another node leaves its lock behind.
            raise UserError(
                f"{folder} is in use by a run that is still going. {_ELSEWHERE}"
                f" If that run is dead, delete {folder / _LOCK_FILE}."
            ) from None
        refuse_other_run(folder, config, inputs)
        if (folder / RUN_FILE).exists() and _read_record(folder)["format"] < 3:
            _mark_plots(folder)
        record = {"format": FORMAT_VERSION, **inputs._asdict(), "config": config.model_dump(mode="json")}
        write_whole(folder / RUN_FILE, json.dumps(record).encode())
        write_whole(folder / CONFIG_FILE, to_yaml(config))
        yield


def is_own_picture(path: Path) -> bool:
    """Whether a file among the plots is as a run drew it."""
    return is_own(path, "plot") or is_own(path, "sheet")


def _mark_plots(folder: Path) -> None:
    for plot in (folder / PLOTS / name for name in _PLOTS_BEFORE_FORMAT_3):
        if plot.is_file() and not is_own_picture(plot):
            write_output(plot, "plot", plot.read_bytes(), overwrite=True)


def refuse_other_run(folder: Path, config: Config, inputs: Inputs) -> None:
    """Raises a `UserError` unless the folder is free, or holds this run at a step from which it can go on."""
    if not (folder / RUN_FILE).exists():
        if foreign := [name for name in _WRITTEN if (folder / name).exists()]:
            raise UserError(f"{folder} is not a run's folder, and its {foreign[0]} would be overwritten. {_ELSEWHERE}")
        return
    record = _read_record(folder)
    moved = _moved_places(record, config, inputs)
    _refuse_differences(folder, record["config"], config, moved)
    if record["data"] != inputs.data or record.get("split", inputs.split) != inputs.split:
        raise UserError(f"{folder} holds a run on other images: {config.data.source} has changed. {_ELSEWHERE}")
    if record.get("weights", inputs.weights) != inputs.weights:
        raise UserError(f"{folder} holds a run on other weights than {config.model.encoder} now has. {_ELSEWHERE}")

    saved = [int(entry.name) for entry in folder.glob(f"{CHECKPOINTS}/*") if entry.name.isdecimal()]
    if model := read_model(folder):
        _refuse_differences(folder / MODEL_FILE, model.header["config"], config, PLACES)
    if (reached := max([*saved, model.steps if model else 0])) > config.train.steps:
        raise UserError(f"{folder} has reached step {reached}, past train.steps. {_ELSEWHERE}")
    if model and not saved and model.steps < config.train.steps:
        raise UserError(
            f"{folder} has no checkpoints, so its model of step {model.steps} cannot be trained further."
            f" {_ELSEWHERE} To start again in this one, move {MODEL_FILE} away."
        )


def _moved_places(record: dict[str, Any], config: Config, inputs: Inputs) -> tuple[str, ...]:
    """Those of `PLACES` that are judged by what they hold."""
    before, now = dict(flatten(record["config"])), settings_of(config)
    moved = []
    if Path(before["data.source"]).is_absolute() and Path(now["data.source"]).is_absolute():
        moved.append("data.source")
    old, new = Path(before["model.encoder"]), Path(now["model.encoder"])
    if "weights" in record:
        comparable = record["weights"] and (old.is_absolute() or new.is_absolute())
    else:  # Nothing was kept to compare with, so only a folder that has gone is taken to have moved.
        comparable = old.is_absolute() and not old.exists()
    if inputs.weights and comparable:
        moved.append("model.encoder")
    return tuple(moved)


def refuse_other_config(folder: Path, config: Config) -> None:
    """Raises a `UserError` if the run in this folder has settings that would give other weights."""
    _refuse_differences(folder, _read_record(folder)["config"], config, ())


def _refuse_differences(holder: Path, stored: dict[str, Any], config: Config, moved: tuple[str, ...]) -> None:
    free = _FREE_SETTINGS + moved + (("train.steps",) if config.train.schedule == "constant" else ())
    for key, (old, new) in differences(stored, config).items():
        if not key.startswith(free):
            why = " Its schedule depends on its length." if key == "train.steps" else ""
            raise UserError(f"{holder} holds a run with {key}={old}, not {new}.{why} {_ELSEWHERE}")


def differences(stored: dict[str, Any], config: Config) -> dict[str, tuple[Any, Any]]:
    """Each setting in which a stored config of any format differs from `config`, with both values."""
    encoder = stored["model"]["encoder"]
    if Path(encoder).is_absolute():  # The folder may have gone, and a config cannot be read without its encoder.
        stored = stored | {"model": stored["model"] | {"encoder": config.model.encoder}}
    old, new = settings_of(usage.with_own_defaults(stored_config(stored))), settings_of(config)
    old |= {"model.encoder": encoder}
    return {key: (old.get(key), new.get(key)) for key in new | old if old.get(key) != new.get(key)}


def stored_settings(folder: Path) -> dict[str, Any]:
    """Those of the run in this folder, by dotted key and as they were written. Nothing, if it holds no run."""
    return dict(flatten(_read_record(folder)["config"])) if (folder / RUN_FILE).exists() else {}


def _read_record(folder: Path) -> dict[str, Any]:
    try:
        record = json.loads((folder / RUN_FILE).read_bytes())
    except ValueError:
        record = None
    match record:
        case {"format": int(version)}:
            refuse_newer_format(folder, version)
    match record:
        case {"format": int(), "data": str(), "config": {"data": {"source": str()}, "model": {"encoder": str()}}}:
            return record
    raise UserError(f"{folder / RUN_FILE} is damaged, or is not this library's. {_ELSEWHERE}")


class SavedModel(NamedTuple):
    """A run's model as it lies in its file. Unlike a `StoredModel`, it needs no encoder to be found."""

    steps: int
    header: dict[str, Any]
    variables: Mapping[str, Any]


def read_model(folder: Path) -> SavedModel | None:
    """The model in a run's folder, or None if there is no whole one."""
    if not is_own(folder / MODEL_FILE, "model"):
        return None
    header, variables = read_tensors(folder / MODEL_FILE, "model")
    return SavedModel(header["steps"], header, variables)


def set_aside(path: Path, folder: Path, name: str, description: str) -> None:
    """Moves something damaged to a new name in the run's folder, and says so."""
    aside = folder / f"damaged-{name}-{uuid.uuid4().hex[:6]}"
    path.rename(aside)
    console.print(f"{description} is damaged, and was moved to {aside}.")
