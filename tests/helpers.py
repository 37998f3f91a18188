"""Small data, configs and models that tests build for themselves."""

import json
import os
import subprocess
import sys

import jax
import numpy as np
from PIL import Image
from safetensors.numpy import save_file

from fewshot_jax.config import Config, updated
from fewshot_jax.config.loading import to_yaml
from fewshot_jax.data.image_set import ImageSet
from fewshot_jax.objectives.base import build_objective
from fewshot_jax.storage.models import StoredModel
from fewshot_jax.training.step import build_init


def pattern(label, variant, size=16):
    """A class is a random pattern of blocks; its images differ by noise."""
    blocks = np.random.default_rng(label).uniform(0, 255, (4, 4)).repeat(size // 4, 0).repeat(size // 4, 1)
    noise = np.random.default_rng([label, variant]).normal(0, 25, blocks.shape)
    return (blocks + noise).clip(0, 255).astype(np.uint8)


def write_classes(folder, counts, first_label=0, first_variant=0):
    for label, count in enumerate(counts, first_label):
        (folder / f"class{label:02}").mkdir(parents=True, exist_ok=True)
        for variant in range(first_variant, first_variant + count):
            Image.fromarray(pattern(label, variant)).save(folder / f"class{label:02}" / f"{variant}.png")
    return folder


def image_set(counts, names=None):
    counts = np.array(counts)
    names = names or [f"class{index}" for index in range(len(counts))]
    images = np.stack([pattern(label, variant) for label, count in enumerate(counts) for variant in range(count)])
    return ImageSet(images[..., None], names, names, np.cumsum(counts) - counts, counts)


def tiny_config(source, overrides=None):
    settings = {
        "data": {"source": str(source), "size": 16},
        "episode": {"ways": 3, "shots": 1, "queries": 2},
        "model": {"width": 24, "hidden": 64, "attention": False, "pooling": "plain"},
        "loss": {"compare": "softmax"},
        "train": {"steps": 60, "learning_rate": 0.01, "log_every": 10, "validation_episodes": 20},
        "train.validate_every": 30,
        "train.checkpoint_every": 20,
        "eval": {"episodes": 20},
    }
    return updated(updated(Config(), settings), overrides or {})


def config_file(folder, config):
    (folder / "tiny.yaml").write_bytes(to_yaml(config))
    return folder / "tiny.yaml"


def weights(run):
    return StoredModel.load(run / "model.safetensors").variables


def first_state(config, images):
    """A run's state at step 0, for images of this shape."""
    return jax.device_get(build_init(config, build_objective(config), images)(np.uint32(config.seed)))


def read_log(run, name="metrics.jsonl"):
    return [json.loads(line) for line in (run / name).read_text().splitlines()]


def snapshot(folder):
    """Every file's content, to show that nothing was touched."""
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def start(command, *arguments, devices=1, **environment):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)} | environment
    words = [sys.executable, "-m", f"fewshot_jax.{command}", *map(str, arguments)]
    return subprocess.Popen(words, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(process, status=0):
    try:
        out, err = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == status, err
    return out, err


def randomised(variables, seed=0):
    """Moves every variable off its initial value, so that zero gates and unit gains hide nothing."""
    rng = np.random.default_rng(seed)

    def move(path, array):
        noise = rng.normal(0, 0.1, array.shape).astype(np.float32)
        return array + (np.abs(noise) if "variance" in str(path) else noise)

    return jax.tree.map_with_path(move, jax.device_get(variables))


def write_tiny_dinov2(folder, seed=0, width=96, depth=2, grid=4):
    """Random weights in the hub's layout."""
    rng = np.random.default_rng(seed)
    shapes = {
        "embeddings.cls_token": (1, 1, width),
        "embeddings.position_embeddings": (1, grid**2 + 1, width),
    }
    layers = {"embeddings.patch_embeddings.projection": (width, 3, 14, 14), "layernorm": (width,)}
    for prefix in (f"encoder.layer.{index}" for index in range(depth)):
        shapes |= {f"{prefix}.layer_scale{number}.lambda1": (width,) for number in (1, 2)}
        layers |= {f"{prefix}.norm{number}": (width,) for number in (1, 2)}
        layers |= {f"{prefix}.attention.attention.{name}": (width, width) for name in ("query", "key", "value")}
        layers |= {f"{prefix}.attention.output.dense": (width, width)}
        layers |= {f"{prefix}.mlp.fc1": (2 * width, width), f"{prefix}.mlp.fc2": (width, 2 * width)}
    tensors = {name: rng.normal(0, 0.5, shape) for name, shape in shapes.items()}
    # No class token of its own, and no first attention: the token is then a mean over patches that
    # the first block has mixed with their positions, which tells patterns apart.
    tensors["embeddings.cls_token"] = -tensors["embeddings.position_embeddings"][:, :1]
    tensors["encoder.layer.0.layer_scale1.lambda1"] *= 0
    tensors["encoder.layer.0.layer_scale2.lambda1"] *= 20
    for name, shape in layers.items():
        spread = np.prod(shape[1:]) ** -0.5
        tensors[f"{name}.weight"] = np.ones(shape) if len(shape) == 1 else rng.normal(0, spread, shape)
        tensors[f"{name}.bias"] = np.zeros(shape[0])
    save_file({name: array.astype(np.float32) for name, array in tensors.items()}, folder / "model.safetensors")
    config = {"model_type": "dinov2", "patch_size": 14, "hidden_size": width, "num_attention_heads": 2}
    (folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": depth}))
    return folder
