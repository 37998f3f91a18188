"""One trainer for every method."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fewshot_jax.training.run import train

__all__ = ["train"]


def __getattr__(name: str) -> Any:
    """Imports the trainer on first use, so that the command can answer signals while JAX loads."""
    if name != "train":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from fewshot_jax.training.run import train

    return train
