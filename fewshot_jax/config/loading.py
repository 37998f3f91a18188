"""From what users type to a checked `Config`, and back."""

import collections
import contextlib
import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from fewshot_jax.config import usage
from fewshot_jax.config.keys import Settings, flatten, from_pairs, settings_of, takes_text
from fewshot_jax.config.schema import Config, default_input
from fewshot_jax.config.spelling import suggestion
from fewshot_jax.errors import UserError
from fewshot_jax.files import expand_path
from fewshot_jax.presets import preset_paths

LARGEST_FILE = 100_000


class _Verbatim(SafeConstructor):
    """Leaves values as they were typed. Only its setting knows whether 2024_01 is a number or a folder."""


for _kind in ("int", "float", "bool", "timestamp"):
    _Verbatim.add_constructor(f"tag:yaml.org,2002:{_kind}", SafeConstructor.construct_scalar)


def load_config(name_or_path: str | Path, overrides: Settings | None = None) -> Config:
    """Reads and checks a config.

    Args:
        name_or_path: a YAML file, or the name of a preset.
        overrides: settings by their dotted keys, which win over the file's. A setting of the file that
            they leave with nothing to do goes back to its default.

    Returns:
        The config, with a default for all that was not given.

    Example:
        >>> load_config("quickstart", {"train.steps": 3000}).train.steps
        3000
    """
    path, presets = expand_path(name_or_path), preset_paths()
    if not path.is_file():
        if path.stem not in presets or path.parent not in (Path(), Path("configs")):
            raise UserError(f"{name_or_path} is neither a file nor a preset.{suggestion(path.stem, presets)}")
        path = presets[path.stem]
    if path.stat().st_size > LARGEST_FILE:
        raise UserError(f"{path} is too large for a config: the limit is {LARGEST_FILE:,} bytes.")
    content = _parse(path.read_bytes(), str(path), _Verbatim)
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold settings, as lines like 'seed: 0'.")
    pairs = [(key, _typed(key, value) if isinstance(value, str) else value) for key, value in flatten(content)]
    _refuse_repeats([key for key, _ in pairs], f" in {path}")
    return _overridden(pairs, overrides or {})


def updated(config: Config, overrides: Settings) -> Config:
    """Changes some settings, as `load_config` does with its overrides.

    Args:
        config: the config to start from.
        overrides: settings by their dotted keys.

    Returns:
        A new config. Where the old one read images as its encoder or dataset suggested, so does the new.

    Example:
        >>> updated(Config(), {"model.encoder": "dinov2-small"}).data.channels
        3
    """
    suggested = default_input(config.method, config.model.encoder, config.data.source)
    implied = [(f"data.{key}", value) for key, value in suggested.items()]
    return _overridden([pair for pair in settings_of(config).items() if pair not in implied], overrides)


def parse_overrides(arguments: Iterable[str]) -> dict[str, Any]:
    """Reads settings as they are typed after a command.

    Args:
        arguments: words of the form `key=value`.

    Returns:
        The values by their dotted keys, for `load_config` or `evaluate`.

    Example:
        >>> parse_overrides(["train.steps=3_000", "data.source=2024_01"])
        {'train.steps': 3000, 'data.source': '2024_01'}
    """
    pairs = []
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not (equals and text):
            raise UserError(f"'{argument}' must have the form key=value, as in train.steps=3000.")
        pairs.append((key, None if text == "null" else _typed(key, text)))
    return dict(pairs)


def to_yaml(config: Config) -> bytes:
    stream = io.BytesIO()
    YAML().dump(config.model_dump(mode="json"), stream)
    return stream.getvalue()


def _overridden(pairs: list[tuple[str, Any]], overrides: Settings) -> Config:
    changes = dict(flatten(overrides))
    config = from_pairs([*pairs, *changes.items()])
    if config.transductive and "episode.queries" in changes and "eval.queries" not in changes:
        config = from_pairs([*settings_of(config).items(), ("eval.queries", config.episode.queries)])
    moot = usage.idle_settings(config).keys() - changes.keys() if changes else set()
    if moot:  # Those that never did anything stay, to be refused.
        with contextlib.suppress(UserError):  # Without the overrides it may be no config at all.
            moot -= usage.idle_settings(from_pairs(pairs)).keys()
    return usage.without(config, moot)


def _refuse_repeats(keys: list[str], where: str) -> None:
    if repeated := [key for key, count in collections.Counter(keys).items() if count > 1]:
        raise UserError(f"{repeated[0]} is given twice{where}.")


def _typed(key: str, text: str) -> Any:
    # A path may hold '#' or ': ', which mean something else in YAML.
    if takes_text(key):
        return text
    try:
        return _parse(text, f"{key}={text}", SafeConstructor)
    except UserError:
        raise
    except ValueError:  # It looks like a date, and is none. The setting's own check names it.
        return text


def _parse(text: str | bytes, origin: str, constructor: type[SafeConstructor]) -> Any:
    reader = YAML(typ="safe", pure=True)
    reader.Constructor = constructor
    try:
        return reader.load(text)
    except MarkedYAMLError as error:
        problem = "a tab; YAML needs spaces" if "'\\t'" in error.problem else error.problem
        raise UserError(f"{origin}, line {error.problem_mark.line + 1}: {problem}.") from None
    except YAMLError as error:
        raise UserError(f"{origin} is not UTF-8 text: {str(error).splitlines()[0]}.") from None
