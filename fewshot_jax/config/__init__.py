"""Typed settings, and reading them from YAML files, presets and `key=value` arguments."""

from fewshot_jax.config.loading import load_config, parse_overrides, to_yaml, updated
from fewshot_jax.config.schema import Config

__all__ = ["Config", "load_config", "parse_overrides", "to_yaml", "updated"]
