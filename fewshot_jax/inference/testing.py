"""Scoring a stored model on episodes, data and a head of the user's choice."""

from pathlib import Path
from typing import NamedTuple

from fewshot_jax.config import Config, parts, registry, updated, usage
from fewshot_jax.config.keys import Settings, flatten, settings_of
from fewshot_jax.config.schema import INPUT_KEYS, DataConfig, EvalConfig
from fewshot_jax.data.image_set import Splits
from fewshot_jax.data.sources import is_built_in, resolve_source
from fewshot_jax.encoders.building import build_encoder
from fewshot_jax.errors import UserError
from fewshot_jax.evaluation.protocols import Protocol, refuse_idle_protocol
from fewshot_jax.evaluation.results import Result
from fewshot_jax.evaluation.scoring import build_protocol, scorer, unseen_part
from fewshot_jax.inference.loading import load_model
from fewshot_jax.models import Model
from fewshot_jax.models.independence import refuse_dependence
from fewshot_jax.storage.models import StoredModel

_SPLIT_KEYS = ("split", "fold", "validation_classes", "test_classes", "train_on_validation")
_CHANGEABLE = (
    "head",
    "model.all_orientations",
    "episode.",
    "eval.",
    "transductive",
    "data.source",
    *(f"data.{key}" for key in _SPLIT_KEYS),
)


class Evaluation(NamedTuple):
    """A model with the protocol and data that the test's settings ask for."""

    model: StoredModel
    protocol: Protocol
    splits: Splits


def evaluate(model: str | Path, overrides: Settings | None = None) -> Result:
    """Scores a model on classes or images that it was not trained on.

    Args:
        model: a run's folder, or the name of a ready model.
        overrides: the test's settings, such as `{"episode.ways": 20}` or `{"head": "ridge"}`.

    Returns:
        The result, with the protocol that it was reached under.

    Example:
        >>> few = {"data.source": "glyphs", "data.test_classes": 5, "episode.ways": 5, "eval.episodes": 10}
        >>> result = evaluate("omniglot", few)
        >>> result.protocol, result["accuracy"] > 0.5
        ('inductive', True)
    """
    stored, protocol, splits = set_up_evaluation(model, overrides or {})
    return scorer(protocol, splits, stored.trained_on)(stored)


def set_up_evaluation(name: str | Path, overrides: Settings, ways: int | None = None) -> Evaluation:
    """`ways` sizes a folder's held-out parts. By default it is divided as it was for training."""
    model = load_model(name)
    # The weights are fixed, so the only randomness left to seed is the episodes'.
    settings = {"eval.seed" if key == "seed" else key: value for key, value in flatten(overrides)}
    config = _test_config(model, settings)
    model.refuse_other_weights(config)
    refuse_idle_protocol(config, model.variables)
    if registry.objective_class(config.method).default_head:
        Model.of(config, model.variables)  # Refuses a head that lacks its weights.
        refuse_dependence(config)
    splits = build_protocol(config).load_splits(ways or (model.config if model.steps else config).episode.ways)
    if config.data.source != model.config.data.source and "eval.split" not in settings:
        # Nothing of a new folder was trained on, so all of it can be tested, unless it has a test part of its own.
        has_own_split = is_built_in(config.data.source) or splits.is_published
        config = updated(config, {"eval.split": "test" if has_own_split else "all"})
    if not settings.keys() & {"episode.queries", "eval.queries"} and not config.transductive:
        config = updated(config, {"eval.queries": _affordable_queries(config, splits, model)})
    return Evaluation(model, build_protocol(config), splits)


def _affordable_queries(config: Config, splits: Splits, model: StoredModel) -> int:
    counts = unseen_part(splits, config.eval.split, model.trained_on).counts
    spare = int(counts.min(initial=10**9)) - config.episode.shots
    if config.eval.one_class:
        spare //= config.episode.ways
    elif config.eval.imbalance:  # Some class must be able to give more than its share.
        spare //= 2
    return max(min(config.test_episode.queries, spare), 1)


def _test_config(model: StoredModel, settings: Settings) -> Config:
    trained = model.config
    config = updated(trained, settings)
    _refuse_changes_to_training(model, config, settings)
    stored, source = settings_of(trained), resolve_source(config.data.source)
    defaults: dict[str, object] = {f"data.{key}": stored[f"data.{key}"] for key in INPUT_KEYS}
    defaults["train.episode"] = trained.training_episode.model_dump()
    if "episode.queries" in settings:
        defaults["eval.queries"] = settings["episode.queries"]
    if source != trained.data.source:
        defaults |= {f"data.{key}": getattr(DataConfig(), key) for key in _SPLIT_KEYS}
        defaults |= {"eval.split": EvalConfig().split, "episode.groups": None}
        if not model.trained_on.held_out_images:  # Or a moved folder would hold out other images than it did.
            defaults["data.version"] = DataConfig().version
    config = updated(trained, {**defaults, **settings, "data.source": source})
    if config.data.split == "none":
        raise UserError(
            "data.split=none holds nothing out to test on: such a run's verdict is in its result.json. Give other"
            " classes as data.source, or score new photos of the same classes with predict --report."
        )
    usage.refuse_idle(config, settings)
    return config


def _refuse_changes_to_training(model: StoredModel, config: Config, settings: Settings) -> None:
    changeable = list(_CHANGEABLE)
    if build_encoder(model.config).is_frozen:
        changeable += ["data.size", "model.precision", "model.patch_share"]
    if registry.encoder_class(model.config.model.encoder) is registry.encoder_class(config.model.encoder):
        changeable.append("model.encoder")  # Where its weights are now. Their fingerprint is checked.
    head = config.head or registry.objective_class(config.method).default_head
    if head and head not in model.variables.get("params", {}):
        changeable += [f"{head}.", *parts.shared_keys(registry.head_class(head)).values()]
    usage.refuse_idle(config, [key for key in settings if key.partition(".")[0] not in Config.model_fields])
    if fixed := [key for key in settings if not key.startswith(tuple(changeable))]:
        raise UserError(
            f"{fixed[0]} was fixed by training. A test can change the head, episode.*, eval.* and the data's source."
        )
    forgot_its_images = model.trained_on.held_out_images and not model.trained_on.images
    if forgot_its_images and model.config.data.train_on_validation and not config.data.train_on_validation:
        raise UserError("The model was trained on its validation images too, so a score on them would mean nothing.")
