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
from fewshot_jax.encoders.base import Variables, is_same_weights
from fewshot_jax.encoders.building import build_encoder
from fewshot_jax.errors import UserError
from fewshot_jax.storage.migrations import FORMAT_VERSION, refuse_newer_format, stored_config
from fewshot_jax.storage.outputs import Kind, write_output

MODEL_FILE = "model.safetensors"


@dataclasses.dataclass(frozen=True, eq=False)
class StoredModel:
    config: Config
    variables: Variables
    trained_on: TrainedOn
    steps: int
    threshold: float | None = None  # The logit that most images reach against one example of their class.
    backbone: str | None = None  # The fingerprint of any pretrained weights that it stands on, which it does not hold.

    def refuse_other_weights(self, config: Config) -> None:
        """`config` is this model's, or one that says where the pretrained weights have moved."""
        if self.backbone and not is_same_weights(self.backbone, build_encoder(config).fingerprint()):
            raise UserError(f"This model was trained on other weights than {config.model.encoder} now has.")

    def header(self) -> dict[str, Any]:
        settings = {"config": self.config.model_dump(), "trained_on": self.trained_on.model_dump()}
        return settings | {"steps": self.steps, "threshold": self.threshold, "backbone": self.backbone}

    @classmethod
    def from_parts(cls, header: dict[str, Any], variables: Variables) -> Self:
        config, trained_on = stored_config(header["config"]), TrainedOn(**header["trained_on"])
        return cls(config, variables, trained_on, header["steps"], header["threshold"], header.get("backbone"))

    def save(self, path: Path) -> None:
        write_tensors(path, "model", self.header(), self.variables, overwrite=True)  # Its run has claimed the folder.

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.from_parts(*read_tensors(path, "model"))


def write_tensors(
    path: Path, kind: Kind, header: dict[str, Any], tree: dict[str, Any], overwrite: bool = False
) -> None:
    tensors = {name: np.asarray(array, order="C") for name, array in flatten_dict(tree, sep="/").items()}
    metadata = {"fewshot_jax": json.dumps({"kind": kind, "format": FORMAT_VERSION, **header})}
    write_output(path, kind, save(tensors, metadata), overwrite)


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
