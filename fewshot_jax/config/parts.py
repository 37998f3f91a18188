"""How an encoder, a head or an objective declares the settings that it reads: as its fields."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, TypeVar

from fewshot_jax.config.schema import Config

Built = TypeVar("Built")

_KEY, _SUPPLIED = "setting", "supplied"
_FLAX_FIELDS = ("parent", "name")


class Part:
    """A field made by `setting` reads a shared key. Any other field of the part `NAME` is its own key, `NAME.field`."""

    def idle_settings(self) -> Mapping[str, str]:
        """The keys that it declares but does not read as it is set now, each with the reason."""
        return {}


def setting(key: str) -> Any:
    """A field that takes its value, and its default, from a shared key such as `model.width` or a whole section."""
    return dataclasses.field(default=value_of(Config.model_construct(), key), metadata={_KEY: key})


def supplied(default: Any = None) -> Any:
    """A field that is no setting: whoever builds the part fills it in."""
    return dataclasses.field(default=default, metadata={_SUPPLIED: True})


def value_of(config: Config, key: str) -> Any:
    return functools.reduce(getattr, key.split("."), config)


def shared_keys(part: Any) -> dict[str, str]:
    """The key behind each field that was made by `setting`."""
    return {field.name: field.metadata[_KEY] for field in dataclasses.fields(part) if _KEY in field.metadata}


def own_fields(part: Any) -> list[dataclasses.Field[Any]]:
    return [field for field in dataclasses.fields(part) if not field.metadata and field.name not in _FLAX_FIELDS]


def build(kind: type[Built], name: str, config: Config, **given: Any) -> Built:
    """The part called `name`, with its fields filled from the config and from `given`."""
    shared = {field: value_of(config, key) for field, key in shared_keys(kind).items()}
    section = (config.model_extra or {}).get(name, {})
    own = {field.name: section[field.name] for field in own_fields(kind) if field.name in section}
    return kind(**shared | own | given)
