"""Reading a DINOv2 checkpoint of the Hugging Face hub, or a folder in that layout, without PyTorch."""

import dataclasses
import functools
import json
from pathlib import Path
from typing import Any

import jax
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from fewshot_jax.data.cache import digest, stamp
from fewshot_jax.encoders.transformer import PATCH, Dinov2
from fewshot_jax.errors import UserError
from fewshot_jax.models.network import Variables

HUB_NAMES = ("dinov2-small", "dinov2-base", "dinov2-large", "dinov2-giant")
_FILES = ("config.json", "model.safetensors")


@dataclasses.dataclass(frozen=True, eq=False)
class Backbone:
    module: Dinov2
    variables: Variables
    fingerprint: str  # Tells two sets of weights apart, wherever their files are.


def resolve_backbone(name: str) -> str:
    """A folder as an absolute path, so that a stored model finds it again from anywhere."""
    folder = Path(name).expanduser()
    return str(folder.resolve()) if (folder / _FILES[0]).is_file() else name


def load_backbone(name: str) -> Backbone:
    files = _locate(name)
    return _read(*files, stamp(files))


def _locate(name: str) -> tuple[Path, Path]:
    if (folder := Path(name).expanduser()).is_dir() and (folder / _FILES[0]).is_file():
        return folder / _FILES[0], folder / _FILES[1]

    import huggingface_hub as hub

    repository = f"facebook/{name}" if name in HUB_NAMES else name
    try:
        # The local copy comes first: asking the hub costs a second, and the weights must not drift.
        cached = (hub.try_to_load_from_cache(repository, file) for file in _FILES)
        config, weights = (
            Path(path if isinstance(path, str) else hub.hf_hub_download(repository, file))
            for file, path in zip(_FILES, cached, strict=True)
        )
    except Exception as error:  # The hub's client lets its HTTP library's own exceptions through.
        raise UserError(
            f"{name} is not a folder with a DINOv2 checkpoint, and could not be fetched from the Hugging Face hub"
            f" ({type(error).__name__}). Offline, give the folder that holds its {' and '.join(_FILES)}."
        ) from None
    return config, weights


@functools.lru_cache(maxsize=1)
def _read(config_file: Path, weights_file: Path, _stamp: str) -> Backbone:
    try:
        config, tensors = json.loads(config_file.read_bytes()), load_file(weights_file)
        if config.get("model_type") != "dinov2" or config["patch_size"] != PATCH:
            raise UserError(f"{config_file.parent} holds a {config.get('model_type')} model, not DINOv2.")
        depth, gated = config["num_hidden_layers"], config.get("use_swiglu_ffn", False)
        params = _convert({name: np.asarray(array, np.float32) for name, array in tensors.items()}, depth, gated)
    except (SafetensorError, json.JSONDecodeError, KeyError) as error:
        raise UserError(f"The checkpoint in {config_file.parent} is damaged or incomplete ({error}).") from None
    hidden, grid = len(params["block0"]["up"]["bias"]), len(params["positions"])
    module = Dinov2(config["hidden_size"], depth, config["num_attention_heads"], hidden, gated, grid)
    fingerprint = digest(tensors[name].ravel()[:64].tobytes() for name in sorted(tensors))
    return Backbone(module, jax.device_put({"params": params}), fingerprint)


def _convert(tensors: dict[str, np.ndarray], depth: int, gated: bool) -> dict[str, Any]:
    def dense(name: str, scale: np.ndarray | float = 1.0) -> dict[str, np.ndarray]:
        return {"kernel": tensors[f"{name}.weight"].T * scale, "bias": tensors[f"{name}.bias"] * scale}

    def norm(name: str) -> dict[str, np.ndarray]:
        return {"scale": tensors[f"{name}.weight"], "bias": tensors[f"{name}.bias"]}

    def block(name: str) -> dict[str, Any]:
        up, down = ("weights_in", "weights_out") if gated else ("fc1", "fc2")
        return {
            **{part: norm(f"{name}.{part}") for part in ("norm1", "norm2")},
            **{part: dense(f"{name}.attention.attention.{part}") for part in ("query", "key", "value")},
            "out": dense(f"{name}.attention.output.dense", tensors[f"{name}.layer_scale1.lambda1"]),
            "up": dense(f"{name}.mlp.{up}"),
            "down": dense(f"{name}.mlp.{down}", tensors[f"{name}.layer_scale2.lambda1"]),
        }

    positions, projection = tensors["embeddings.position_embeddings"][0], "embeddings.patch_embeddings.projection"
    width, grid = positions.shape[1], round((len(positions) - 1) ** 0.5)
    return {
        "patches": {
            "kernel": tensors[f"{projection}.weight"].transpose(2, 3, 1, 0).reshape(-1, width),
            "bias": tensors[f"{projection}.bias"],
        },
        "class_token": tensors["embeddings.cls_token"][0, 0] + positions[0],
        "positions": positions[1:].reshape(grid, grid, width),
        "norm": norm("layernorm"),
        **{f"block{index}": block(f"encoder.layer.{index}") for index in range(depth)},
    }
