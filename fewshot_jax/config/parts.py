"""How an encoder, a head or an objective declares the settings that it reads: as its fields."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any, cast

from pydantic import TypeAdapter, ValidationError

from fewshot_jax.config.schema import Config
from fewshot_jax.errors import UserError

_KEY, _SUPPLIED = "setting", "supplied"
_FLAX_FIELDS = ("parent", "name")


class Part:
    """A field made by `setting` reads a shared key. Any other field of the part `NAME` is its own key, `NAME.field`."""

    def idle_settings(self) -> Mapping[str, str]:
        """The keys that it declares but does not read as it is set now, each with the reason."""
        return {}


def setting(key: str) -> Any:
    """A field that takes its value, and its default, from a shared key such as `model.width` or a whole section."""
    return dataclasses.field(default=value_of(Config.model_construct(), key), metadata={_KEY: key}, kw_only=True)


def supplied(default: Any = None) -> Any:
    """A field that is no setting: whoever builds the part fills it in."""
    return dataclasses.field(default=default, metadata={_SUPPLIED: True}, kw_only=True)


def value_of(config: Config, key: str) -> Any:
    return functools.reduce(getattr, key.split("."), config)


def shared_keys(part: Any) -> dict[str, str]:
    """The key behind each field that was made by `setting`."""
    return {field.name: field.metadata[_KEY] for field in dataclasses.fields(part) if _KEY in field.metadata}


def own_fields(part: Any) -> list[dataclasses.Field[Any]]:
    return [field for field in dataclasses.fields(part) if not field.metadata and field.name not in _FLAX_FIELDS]


def build[Built](kind: type[Built], name: str, config: Config, **given: Any) -> Built:
    """The part called `name`, with its fields filled from the config and from `given`."""
    shared = {field: value_of(config, key) for field, key in shared_keys(kind).items()}
    section, own = (config.model_extra or {}).get(name, {}), {}
    for field in own_fields(kind):
        if field.name in section:
            own[field.name] = checked(f"{name}.{field.name}", field, section[field.name])
        elif field.name not in given and field.default is field.default_factory is dataclasses.MISSING:
            raise UserError(f"{name}.{field.name} has no default, and must be set.")
    return kind(**shared | own | given)


def checked(key: str, field: dataclasses.Field[Any], value: Any) -> Any:
    """The value as the field's own type, within any range that its annotation gives."""
    try:
        value = TypeAdapter(cast(Any, field.type)).validate_python(value)
    except ValidationError as error:
        raise as_user_error(error, key) from None
    if isinstance(value, float) and not math.isfinite(value):
        raise UserError(f"{key} cannot be {value}: it must be a finite number.")
    return value


def as_user_error(error: ValidationError, key: str = "") -> UserError:
    first = error.errors()[0]
    if isinstance(cause := first.get("ctx", {}).get("error"), UserError):
        return cause
    problem = first["msg"].replace("Input should", "it must").removeprefix("Value error, ")
    return UserError(f"{key or '.'.join(map(str, first['loc']))} cannot be {first['input']!r}: {problem}.")
