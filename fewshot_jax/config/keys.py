"""Settings by their dotted keys."""

import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fewshot_jax.config import parts, registry
from fewshot_jax.config.schema import Config, Section
from fewshot_jax.config.spelling import suggestion
from fewshot_jax.errors import UserError

Settings = Mapping[str, Any]  # by dotted key


def _keys(section: type[Section], prefix: str = "") -> dict[str, Any]:
    keys = {}
    for name, field in section.model_fields.items():
        if field.exclude:
            continue
        keys[prefix + name] = field.annotation
        for kind in (field.annotation, *typing.get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Section):
                keys |= _keys(kind, f"{prefix}{name}.")
    return keys


# Each shared key, sections included, with its type.
SHARED_KEYS = _keys(Config)


def own_field(key: str) -> Any:
    """The field behind a key such as `tim.steps`, or None."""
    name, _, wanted = key.partition(".")
    fields = (field for kind in registry.classes_named(name) for field in parts.own_fields(kind))
    return next((field for field in fields if field.name == wanted), None)


def takes_text(key: str) -> bool:
    kind = SHARED_KEYS[key] if key in SHARED_KEYS else getattr(own_field(key), "type", None)
    return kind in (str, str | None)


def flatten(settings: Mapping[Any, Any], prefix: str = "") -> list[tuple[str, Any]]:
    pairs = []
    for name, value in settings.items():
        key = f"{prefix}{name}"
        is_section = isinstance(value, dict) and (key in SHARED_KEYS or registry.classes_named(key))
        pairs += flatten(value, f"{key}.") if is_section else [(key, value)]
    return pairs


def settings_of(config: Config) -> dict[str, Any]:
    return dict(flatten(config.model_dump()))


def from_pairs(pairs: list[tuple[str, Any]]) -> Config:
    """The checked config. Of two values for one key, the later counts."""
    nested: dict[str, Any] = {}
    for key, value in pairs:
        *sections, name = key.split(".")
        place = nested
        for section in sections:
            if not isinstance(place.get(section), dict):
                place[section] = {}
            place = place[section]
        place[name] = _checked(key, str(value) if isinstance(value, Path) else value)
    try:
        # A section's heading with every line under it commented out reads as None.
        return Config.model_validate({key: value for key, value in nested.items() if value is not None})
    except ValidationError as error:
        raise parts.as_user_error(error) from None


def _checked(key: str, value: Any) -> Any:
    if key in SHARED_KEYS:
        return value
    if field := own_field(key):
        return parts.checked(key, field, value)
    name = key.partition(".")[0]
    own = [f"{name}.{field.name}" for kind in registry.classes_named(name) for field in parts.own_fields(kind)]
    is_new_section = name not in SHARED_KEYS and not own and ("." in key or isinstance(value, dict))
    advice = registry.OWN_FILE_ADVICE if is_new_section else ""
    raise UserError(f"Unknown setting {key}.{suggestion(key, own or SHARED_KEYS)}{advice}")
