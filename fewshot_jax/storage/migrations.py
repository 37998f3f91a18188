"""From what earlier formats stored to what this one does. Weights and checkpoints have not changed.

Format 2 added a setting. Format 3 records a backbone's fingerprint and the images of training, orders
images by their content at any size, and holds no setting that does nothing.
"""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fewshot_jax.config import Config, parts, registry, usage
from fewshot_jax.errors import UserError

FORMAT_VERSION = 3


def refuse_newer_format(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise UserError(f"{path} has format {version}, and this fewshot_jax reads up to {FORMAT_VERSION}. Upgrade it.")


def stored_config(settings: dict[str, Any]) -> Config:
    """The config of a stored model or run of any format. Only format 3 has `data.version`."""
    # A part that is not registered is named now, before its own settings are called unknown.
    registry.objective_class(settings["method"])
    registry.encoder_class(settings["model"]["encoder"])
    registry.head_class(settings.get("head") or "prototype")
    try:
        if "version" in settings["data"]:
            return Config.model_validate(settings)
        return usage.without_idle(Config.model_validate(settings | {"data": settings["data"] | {"version": 2}}))
    except ValidationError as error:
        raise parts.as_user_error(error) from None


def stored_result(figures: dict[str, Any]) -> dict[str, Any]:
    """Before format 3, `ci95` was the interval over episodes."""
    return {"episode_ci95": figures["ci95"]} | figures if "ci95" in figures else figures
