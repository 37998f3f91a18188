"""A trained model as one safetensors file: weights, settings, and what it was trained on."""

import dataclasses
import json
from pathlib import Path
from typing import Any, Self

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from fewshot_jax.config import Config
from fewshot_jax.data.provenance import TrainedOn
from fewshot_jax.errors import UserError
from fewshot_jax.files import write_whole
from fewshot_jax.models.network import Variables

FORMAT_VERSION = 2
MODEL_FILE = "model.safetensors"


@dataclasses.dataclass(frozen=True, eq=False)
class StoredModel:
    config: Config
    variables: Variables
    trained_on: TrainedOn
    steps: int
    threshold: float | None = None  # The logit that most images reach against one example of their class.

    def header(self) -> dict[str, Any]:
        settings = {"config": self.config.model_dump(), "trained_on": self.trained_on.model_dump()}
        return settings | {"steps": self.steps, "threshold": self.threshold}

    @classmethod
    def from_parts(cls, header: dict[str, Any], variables: Variables) -> Self:
        config, trained_on = Config(**header["config"]), TrainedOn(**header["trained_on"])
        return cls(config, variables, trained_on, header["steps"], header["threshold"])

    def save(self, path: Path) -> None:
        write_tensors(path, "model", self.header(), self.variables)

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.from_parts(*read_tensors(path, "model"))


def write_tensors(path: Path, kind: str, header: dict[str, Any], tree: dict[str, Any]) -> None:
    tensors = {name: np.asarray(array, order="C") for name, array in flatten_dict(tree, sep="/").items()}
    metadata = {"fewshot_jax": json.dumps({"kind": kind, "format": FORMAT_VERSION, **header})}
    write_whole(path, save(tensors, metadata))


def read_tensors(path: Path, kind: str) -> tuple[dict[str, Any], dict[str, Any]]:
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {}).get("fewshot_jax", "{}"))
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise UserError(f"{path} cannot be read as a saved {kind}: {error}.") from None
    if header.get("kind") != kind:
        raise UserError(f"{path} is not a {kind} saved by fewshot_jax.")
    refuse_newer_format(path, header["format"])
    return header, unflatten_dict(tensors, sep="/")


def refuse_newer_format(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise UserError(f"{path} has format {version}, and this fewshot_jax reads up to {FORMAT_VERSION}. Upgrade it.")
