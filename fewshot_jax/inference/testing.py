"""Scoring a stored model on episodes and data of the user's choice."""

from pathlib import Path
from typing import NamedTuple

from fewshot_jax.config import Config, updated
from fewshot_jax.config.loading import Settings, flatten
from fewshot_jax.config.schema import DataConfig, EvalConfig
from fewshot_jax.data.image_set import Splits
from fewshot_jax.data.sources import is_built_in, resolve_source
from fewshot_jax.errors import UserError
from fewshot_jax.inference.loading import load_model
from fewshot_jax.methods import build_method
from fewshot_jax.methods.base import Method, Result
from fewshot_jax.methods.scoring import scorer, unseen_part
from fewshot_jax.storage.models import StoredModel

_SPLIT_KEYS = ("split", "fold", "validation_classes", "test_classes", "train_on_validation")
_CHANGEABLE = (
    "model.all_orientations",
    "episode.",
    "eval.",
    "transductive",
    "data.source",
    *(f"data.{key}" for key in _SPLIT_KEYS),
)


class Trial(NamedTuple):
    """A model with the method and data that the test settings ask for."""

    model: StoredModel
    method: Method
    splits: Splits


def evaluate(model: str | Path, overrides: Settings | None = None) -> Result:
    """Scores a run or a ready model. `overrides` are settings such as `{"episode.ways": 20}`."""
    trial = set_up_trial(model, overrides or {})
    return scorer(trial.method, trial.splits, trial.model.trained_on)(trial.model)


def set_up_trial(name: str | Path, overrides: Settings) -> Trial:
    model = load_model(name)
    # The weights are fixed, so the only randomness left to seed is the episodes'.
    settings = {"eval.seed" if key == "seed" else key: value for key, value in flatten(overrides)}
    config = _test_config(model.config, settings)
    # A folder is divided as it was for training, whatever the ways now.
    splits = build_method(config).load_splits((model.config if model.steps else config).episode.ways)
    if "episode.queries" not in settings:
        spare = int(unseen_part(splits, config.eval.split, model.trained_on).counts.min()) - config.episode.shots
        spare //= config.episode.ways if config.eval.one_class else 1
        config = updated(config, {"episode.queries": max(min(config.episode.queries, spare), 1)})
    return Trial(model, build_method(config), splits)


def _test_config(trained: Config, settings: Settings) -> Config:
    config = updated(trained, settings)
    changeable = _CHANGEABLE + (("data.size",) if trained.model.has_frozen_backbone else ())
    if fixed := [key for key in settings if not key.startswith(changeable)]:
        raise UserError(f"{fixed[0]} was fixed by training. A test can change episode.*, eval.* and the data's source.")
    source = resolve_source(config.data.source)
    defaults: dict[str, object] = {"train.episode": trained.training_episode.model_dump()}
    if source != trained.data.source:
        # Nothing of a new folder was trained on, so all of it can be tested.
        defaults |= {f"data.{key}": getattr(DataConfig(), key) for key in _SPLIT_KEYS}
        defaults |= {"eval.split": EvalConfig().split if is_built_in(source) else "all", "episode.groups": None}
    return updated(trained, {**defaults, **settings, "data.source": source})
