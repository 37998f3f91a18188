"""Which settings the chosen encoder, head and method read, so that none is ignored in silence."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

from fewshot_jax.config import parts, registry
from fewshot_jax.config.keys import Settings, from_pairs, settings_of
from fewshot_jax.config.schema import Config, default_input
from fewshot_jax.errors import UserError

# Every run reads these, but for the cases in `_idle_in_any_run`.
_READ_BY_ALL = ("method", "seed", "model.encoder", "data.", "episode.", "train.", "eval.")
_DEFAULTS = settings_of(Config.model_construct())


def idle_settings(config: Config) -> dict[str, str]:
    """Each setting that is off its default and would do nothing, with the reason."""
    objective = registry.objective_class(config.method).from_config(config)
    read, reasons = set(_own_settings(config, objective)), dict(_idle_in_any_run(config))
    for part in _parts_within(objective):
        idle = part.idle_settings()
        read |= set(parts.shared_keys(part).values()) - idle.keys()
        reasons |= idle
    head = f", the head {config.head or objective.default_head}" if objective.default_head else ""
    unread = f"the method {config.method}{head} and the encoder {config.model.encoder} do not read it"
    defaults = _DEFAULTS | {
        f"data.{key}": value
        for key, value in default_input(config.method, config.model.encoder, config.data.source).items()
    }

    found = {}
    for key, value in settings_of(config).items():
        section = key.partition(".")[0]
        if key in read or (key in defaults and value == defaults[key]):
            continue
        if reason := reasons.get(key) or reasons.get(section):
            found[key] = reason
        elif section not in read and not key.startswith(_READ_BY_ALL):
            found[key] = unread
    return found


def refuse_idle(config: Config, keys: Iterable[str]) -> None:
    """Raises a `UserError` if one of `keys` would do nothing."""
    idle, settings = idle_settings(config), settings_of(config)
    for key in keys:
        if key in idle:
            raise UserError(f"{key}={settings[key]} would do nothing, since {idle[key]}. Leave it out.")


def without(config: Config, keys: Iterable[str]) -> Config:
    """With these settings back at their defaults."""
    dropped = set(keys)
    return from_pairs([pair for pair in settings_of(config).items() if pair[0] not in dropped]) if dropped else config


def without_idle(config: Config) -> Config:
    return without(config, idle_settings(config))


def with_own_defaults(config: Config) -> Config:
    """With the parts' own settings spelled out, so that a stored run does not change when their defaults do."""
    own = _own_settings(config, registry.objective_class(config.method).from_config(config))
    plain = [(key, value) for key, value in own.items() if isinstance(value, bool | int | float | str | None)]
    return from_pairs([*plain, *settings_of(config).items()])


def _own_settings(config: Config, objective: Any) -> Settings:
    names = config.method, config.head or objective.default_head, config.model.encoder
    kinds = {kind: name for name in names if name for kind in registry.classes_named(name)}
    return {
        f"{kinds[type(part)]}.{field.name}": getattr(part, field.name)
        for part in _parts_within(objective)
        if type(part) in kinds
        for field in parts.own_fields(part)
        if f"{kinds[type(part)]}.{field.name}" not in part.idle_settings()
    }


def _parts_within(part: Any) -> Iterator[Any]:
    yield part
    for field in dataclasses.fields(part):
        if field.name != "parent" and isinstance(inner := getattr(part, field.name), parts.Part):
            yield from _parts_within(inner)


def _idle_in_any_run(config: Config) -> Iterator[tuple[str, str]]:
    data = config.data
    if data.train_on_validation:
        for key in ("data.validation_classes", "train.validate_every", "train.validation_episodes"):
            yield key, "data.train_on_validation leaves nothing to validate on"
    if data.split == "images":
        for key in ("data.validation_classes", "data.test_classes"):
            yield key, "data.split=images holds out images, not classes"
    if data.split == "none":
        held_out = ("data.validation_classes", "data.test_classes", "data.train_on_validation")
        for key in ("eval", *held_out, "train.validate_every", "train.validation_episodes"):
            yield key, "data.split=none trains on all examples, and cross-validates"
    if data.crop_to_ink:
        yield "data.pad", "data.crop_to_ink gives a square already"
    if data.channels == 1:
        yield "augment.colour", "grey images have no colour to change"
    if config.eval.one_class:
        yield "eval.imbalance", "eval.one_class takes all queries from one class"
