"""A checkpoint's tensors, read one at a time from its safetensors files."""

import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import ml_dtypes  # noqa: F401  It teaches NumPy bfloat16.
import numpy as np
from jaxtyping import Float
from safetensors import safe_open


@dataclasses.dataclass(frozen=True)
class Tensors:
    """The tensors under one prefix. A name that is missing raises KeyError."""

    files: dict[str, Any]  # The open file that holds each tensor.
    prefix: str = ""

    @classmethod
    def open(cls, paths: Iterable[Path]) -> Self:
        files = [safe_open(path, "numpy") for path in paths]
        return cls({name: file for file in files for name in file.keys()})  # noqa: SIM118

    def under(self, prefix: str) -> Self:
        return dataclasses.replace(self, prefix=f"{self.prefix}{prefix}.")

    def beside(self, name: str) -> Self | None:
        """Those that share a prefix with the tensor whose name ends so. A model with a task's head has a longer one."""
        prefixes = [each.removesuffix(name) for each in self.files if f".{each}".endswith(f".{name}")]
        return dataclasses.replace(self, prefix=min(prefixes, key=len)) if prefixes else None

    def names(self) -> list[str]:
        return sorted(name.removeprefix(self.prefix) for name in self.files if name.startswith(self.prefix))

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.files

    def __getitem__(self, name: str) -> np.ndarray:
        return np.asarray(self.as_stored(name), np.float32)

    def as_stored(self, name: str) -> np.ndarray:
        return self.files[self.prefix + name].get_tensor(self.prefix + name)

    def shape(self, name: str) -> list[int]:
        return self._slices(name).get_shape()

    def rows(self, name: str, indices: Sequence[int]) -> Float[np.ndarray, "indices width"]:
        """Some rows of a table, without reading the rest."""
        table = self._slices(name)
        return np.concatenate([table[index : index + 1] for index in indices]).astype(np.float32)

    def _slices(self, name: str) -> Any:
        return self.files[self.prefix + name].get_slice(self.prefix + name)
