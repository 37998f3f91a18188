"""From what users type to a checked `Config`, and back."""

import difflib
import io
import typing
from collections.abc import Iterable, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from fewshot_jax.config.schema import Config, Section
from fewshot_jax.errors import UserError

Settings = Mapping[str, Any]  # by dotted key

LARGEST_FILE = 100_000


def preset_paths() -> dict[str, Path]:
    folder = Path(str(resources.files("fewshot_jax.presets")))
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load_config(name_or_path: str | Path, overrides: Settings | None = None) -> Config:
    """A YAML file or a preset, with `overrides` such as `{"train.steps": 3000}` on top."""
    path, presets = Path(name_or_path).expanduser(), preset_paths()
    if not path.is_file():
        if path.stem not in presets or path.parent not in (Path(), Path("configs")):
            raise UserError(f"{name_or_path} is neither a file nor a preset.{suggestion(path.stem, presets)}")
        path = presets[path.stem]
    if path.stat().st_size > LARGEST_FILE:
        raise UserError(f"{path} is too large for a config: the limit is {LARGEST_FILE:,} bytes.")
    content = _parse(path.read_bytes(), str(path))
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold settings, as lines like 'seed: 0'.")
    return _validated([*flatten(content), *flatten(overrides or {})])


def updated(config: Config, overrides: Settings) -> Config:
    return _validated([*flatten(config.model_dump()), *flatten(overrides)])


def parse_overrides(arguments: Iterable[str]) -> dict[str, Any]:
    overrides = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not (equals and text):
            raise UserError(f"'{argument}' must have the form key=value, as in train.steps=3000.")
        # A path may hold '#' or ': ', which mean something else in YAML.
        overrides[key] = text if _KEYS.get(key) is str else _parse(text, argument)
    return overrides


def to_yaml(config: Config) -> bytes:
    stream = io.BytesIO()
    YAML().dump(config.model_dump(), stream)
    return stream.getvalue()


def flatten(settings: Mapping[Any, Any], prefix: str = "") -> list[tuple[str, Any]]:
    pairs = []
    for name, value in settings.items():
        key = f"{prefix}{name}"
        pairs += flatten(value, f"{key}.") if isinstance(value, dict) and key in _KEYS else [(key, value)]
    return pairs


def suggestion(wrong: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest choice, to follow an error message."""
    choices = list(choices)
    same_ending = [choice for choice in choices if choice.split(".")[-1] == wrong.split(".")[-1]]
    nearest = difflib.get_close_matches(wrong, same_ending or choices, n=1, cutoff=0)
    return f" The nearest is {nearest[0]}."


def _parse(text: str | bytes, origin: str) -> Any:
    try:
        return YAML(typ="safe", pure=True).load(text)
    except MarkedYAMLError as error:
        problem = "a tab; YAML needs spaces" if "'\\t'" in error.problem else error.problem
        raise UserError(f"{origin}, line {error.problem_mark.line + 1}: {problem}.") from None
    except YAMLError as error:
        raise UserError(f"{origin} is not UTF-8 text: {str(error).splitlines()[0]}.") from None


def _keys(section: type[Section], prefix: str = "") -> dict[str, Any]:
    """Each dotted key, sections included, with its type."""
    keys = {}
    for name, field in section.model_fields.items():
        keys[prefix + name] = field.annotation
        for kind in (field.annotation, *typing.get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Section):
                keys |= _keys(kind, f"{prefix}{name}.")
    return keys


_KEYS = _keys(Config)


def _validated(pairs: list[tuple[str, Any]]) -> Config:
    nested: dict[str, Any] = {}
    for key, value in pairs:
        if key not in _KEYS:
            raise UserError(f"Unknown setting {key}.{suggestion(key, _KEYS)}")
        *sections, name = key.split(".")
        place = nested
        for section in sections:
            if not isinstance(place.get(section), dict):
                place[section] = {}
            place = place[section]
        place[name] = str(value) if isinstance(value, Path) else value
    try:
        # A section's heading with every line under it commented out reads as None.
        return Config.model_validate({key: value for key, value in nested.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        problem = first["msg"].replace("Input should", "it must").removeprefix("Value error, ")
        raise UserError(f"{key} cannot be {first['input']!r}: {problem}.") from None
