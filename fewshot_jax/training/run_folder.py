"""Claiming a run's folder: one config, one dataset and one live process."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fewshot_jax.config import to_yaml, usage
from fewshot_jax.config.keys import flatten, settings_of
from fewshot_jax.config.schema import Config
from fewshot_jax.errors import UserError
from fewshot_jax.files import write_whole
from fewshot_jax.storage.migrations import FORMAT_VERSION, refuse_newer_format, stored_config
from fewshot_jax.storage.models import MODEL_FILE

RUN_FILE, CONFIG_FILE, RESULT_FILE = "run.json", "config.yaml", "result.json"
METRICS_FILE, VALIDATION_FILE = "metrics.jsonl", "validation.jsonl"
CHECKPOINTS, PLOTS, TENSORBOARD = "checkpoints", "plots", "tensorboard"
_WRITTEN = (CONFIG_FILE, RESULT_FILE, METRICS_FILE, VALIDATION_FILE, MODEL_FILE, CHECKPOINTS, PLOTS, TENSORBOARD)

# These leave the weights as they are, so they may differ from one start to the next.
_FREE_SETTINGS = ("eval.", "data.stream", "train.log_every", "train.checkpoint_every", "train.validat")
_ELSEWHERE = "Choose another folder with --workdir."


@contextmanager
def claim(folder: Path, config: Config, data_digest: str) -> Iterator[None]:
    """Holds the folder for this run, or refuses it and changes nothing."""
    refuse_other_run(folder, config, data_digest)
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise UserError(f"{folder} is in use by a run that is still going. {_ELSEWHERE}") from None
    try:
        refuse_other_run(folder, config, data_digest)  # One may have come and gone since the first look.
        saved_steps = [int(entry.name) for entry in folder.glob(f"{CHECKPOINTS}/*") if entry.name.isdigit()]
        if max(saved_steps, default=0) > config.train.steps:
            raise UserError(f"{folder} has reached step {max(saved_steps)}, past train.steps. {_ELSEWHERE}")
        record = {"format": FORMAT_VERSION, "data": data_digest, "config": config.model_dump(mode="json")}
        write_whole(folder / RUN_FILE, json.dumps(record).encode())
        write_whole(folder / CONFIG_FILE, to_yaml(config))
        yield
    finally:
        lock.release()


def refuse_other_run(folder: Path, config: Config, data_digest: str) -> None:
    if (folder / RUN_FILE).exists():
        refuse_other_config(folder, config)
        if _read_record(folder)["data"] != data_digest:
            raise UserError(f"{folder} holds a run on other images: {config.data.source} has changed. {_ELSEWHERE}")
    elif foreign := [name for name in _WRITTEN if (folder / name).exists()]:
        raise UserError(f"{folder} is not a run's folder, and its {foreign[0]} would be overwritten. {_ELSEWHERE}")


def refuse_other_config(folder: Path, config: Config) -> None:
    stored = settings_of(usage.with_own_defaults(stored_config(_read_record(folder)["config"])))
    wanted = settings_of(config)
    free = _FREE_SETTINGS + (("train.steps",) if config.train.schedule == "constant" else ())
    for key in wanted | stored:
        if stored.get(key) != wanted.get(key) and not key.startswith(free):
            why = " Its schedule depends on its length." if key == "train.steps" else ""
            raise UserError(
                f"{folder} holds a run with {key}={stored.get(key)}, not {wanted.get(key)}.{why} {_ELSEWHERE}"
            )


def stored_settings(folder: Path) -> dict[str, Any]:
    """Those of the run in this folder, by dotted key and as they were written. Nothing, if it holds no run."""
    return dict(flatten(_read_record(folder)["config"])) if (folder / RUN_FILE).exists() else {}


def _read_record(folder: Path) -> dict[str, Any]:
    try:
        record = json.loads((folder / RUN_FILE).read_bytes())
        refuse_newer_format(folder, record["format"])
    except (json.JSONDecodeError, KeyError, TypeError):
        raise UserError(f"{folder / RUN_FILE} is damaged, or is not this library's. {_ELSEWHERE}") from None
    return record
