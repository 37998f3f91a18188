"""One trainer for every method."""

from fewshot_jax.training.run import train

__all__ = ["train"]
