"""From each family's settings and tensor names, as transformers writes them, to our towers and their weights."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from fewshot_jax.encoders.base import Variables
from fewshot_jax.encoders.hub import Source, read_json
from fewshot_jax.encoders.tensors import Tensors
from fewshot_jax.encoders.text_tower import TextTower
from fewshot_jax.encoders.transformer import ACTIVATIONS, Layout
from fewshot_jax.encoders.vision import PatchEmbedding, VisionTower
from fewshot_jax.errors import UserError

Settings = dict[str, Any]
Params = dict[str, Any]

TOKEN_TABLE = "embeddings.token_embedding.weight"
_PREPROCESSOR_FILE = "preprocessor_config.json"
_IMAGENET_COLOURS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_SIGLIP_COLOURS = (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)
_CLIP_COLOURS = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)

# A config leaves out what has its default value.
_DINOV2_DEFAULTS = {"num_hidden_layers": 12, "num_attention_heads": 12, "hidden_act": "gelu", "layer_norm_eps": 1e-6}
_SIGLIP_DEFAULTS = _DINOV2_DEFAULTS | {"hidden_act": "gelu_pytorch_tanh"}
_CLIP_DEFAULTS = _DINOV2_DEFAULTS | {"hidden_act": "quick_gelu", "layer_norm_eps": 1e-5}


class Family(NamedTuple):
    landmark: str  # A tensor that only its vision tower has.
    vision: Callable[[Tensors, Settings, Source], tuple[VisionTower, Params]]
    text: Callable[[Tensors, Settings], tuple[TextTower, Params]] | None = None


def read_weights(params: Params) -> Variables:
    """A family's `params` hold each block as a function that reads it.

    Each goes to the device as it is read, so that the host never holds all of them twice.
    """
    return {"params": {name: jax.device_put(each() if callable(each) else each) for name, each in params.items()}}


def _dinov2_vision(tensors: Tensors, config: Settings, _: Source) -> tuple[VisionTower, Params]:
    gated = config.get("use_swiglu_ffn", False)
    settings = _DINOV2_DEFAULTS | config | ({"hidden_act": "swiglu"} if gated else {})
    up, down = ("weights_in", "weights_out") if gated else ("fc1", "fc2")

    def block(layer: Tensors) -> Params:
        attention = {part: _dense(layer, f"attention.attention.{part}") for part in ("query", "key", "value")}
        attention["out"] = _dense(layer, "attention.output.dense", layer["layer_scale1.lambda1"])
        feed_forward = {
            "norm": _norm(layer, "norm2"),
            "up": _dense(layer, f"mlp.{up}"),
            "down": _dense(layer, f"mlp.{down}", layer["layer_scale2.lambda1"]),
        }
        return {"norm": _norm(layer, "norm1"), "attention": attention, "feed_forward": feed_forward}

    layout, params = _stack(tensors.under("encoder.layer"), settings, block)
    positions = tensors["embeddings.position_embeddings"][0]
    leading = tensors["embeddings.cls_token"][0] + positions[:1]
    has_registers = "embeddings.register_tokens" in tensors
    if has_registers:
        leading = np.concatenate([leading, tensors["embeddings.register_tokens"][0]])
    patches = tensors.under("embeddings.patch_embeddings.projection")
    embedding, params["embedding"] = _embedding(patches, positions[1:], leading, _IMAGENET_COLOURS)
    params["norm"] = _norm(tensors, "layernorm")
    return VisionTower(layout, embedding.clone(antialias=has_registers), parent=None), params


def _siglip_vision(tensors: Tensors, config: Settings, _: Source) -> tuple[VisionTower, Params]:
    layout, params = _clip_stack(tensors, _SIGLIP_DEFAULTS | config.get("vision_config", config), "post_layernorm")
    patches, positions = tensors.under("embeddings.patch_embedding"), tensors["embeddings.position_embedding.weight"]
    embedding, params["embedding"] = _embedding(patches, positions, None, _SIGLIP_COLOURS)

    head = tensors.under("head")
    weights, biases = (np.split(head[f"attention.in_proj_{part}"], 3) for part in ("weight", "bias"))
    attention = {
        part: {"kernel": weight.T, "bias": bias}
        for part, weight, bias in zip(("query", "key", "value"), weights, biases, strict=True)
    }
    params["pool"] = {
        "probe": head["probe"][0, 0],
        "attention": attention | {"out": _dense(head, "attention.out_proj")},
        "feed_forward": _clip_feed_forward(head, "layernorm"),
    }
    return VisionTower(layout, embedding, parent=None), params


def _clip_vision(tensors: Tensors, config: Settings, source: Source) -> tuple[VisionTower, Params]:
    layout, params = _clip_stack(tensors, _CLIP_DEFAULTS | config.get("vision_config", config), "post_layernorm")
    # Some of OpenCLIP's models were trained on other colour statistics than OpenAI's.
    preprocessor = read_json(source, _PREPROCESSOR_FILE) if source.fetch(_PREPROCESSOR_FILE) else {}
    colours = preprocessor.get("image_mean", _CLIP_COLOURS[0]), preprocessor.get("image_std", _CLIP_COLOURS[1])
    patches, positions = tensors.under("embeddings.patch_embedding"), tensors["embeddings.position_embedding.weight"]
    leading = tensors["embeddings.class_embedding"] + positions[:1]
    embedding, params["embedding"] = _embedding(patches, positions[1:], leading, colours)
    params["embedding"]["norm"] = _norm(tensors, "pre_layrnorm")  # Spelled so in every checkpoint.

    projection = None
    if whole := tensors.beside("visual_projection.weight"):
        params["project"] = {"kernel": whole["visual_projection.weight"].T}
        projection = params["project"]["kernel"].shape[1]
    return VisionTower(layout, embedding.clone(norm_epsilon=layout.epsilon), projection, parent=None), params


def _siglip_text(tensors: Tensors, config: Settings) -> tuple[TextTower, Params]:
    return _text(tensors, _SIGLIP_DEFAULTS | config.get("text_config", {}), _dense(tensors, "head"), causal=False)


def _clip_text(tensors: Tensors, config: Settings) -> tuple[TextTower, Params]:
    settings = _CLIP_DEFAULTS | {"num_attention_heads": 8} | config.get("text_config", {})
    whole = tensors.beside("text_projection.weight") or tensors
    return _text(tensors, settings, _dense(whole, "text_projection"), causal=True)


_DINOV2 = Family("embeddings.cls_token", _dinov2_vision)
_SIGLIP = Family("embeddings.patch_embedding.weight", _siglip_vision, _siglip_text)
_CLIP = Family("embeddings.class_embedding", _clip_vision, _clip_text)
# By a config's `model_type`. SigLIP 2 is "siglip", but for its NaFlex models, which are not read.
FAMILIES = {
    "dinov2": _DINOV2,
    "dinov2_with_registers": _DINOV2,
    "siglip": _SIGLIP,
    "siglip_vision_model": _SIGLIP,
    "clip": _CLIP,
    "clip_vision_model": _CLIP,
}


def _text(tensors: Tensors, settings: Settings, project: Params, causal: bool) -> tuple[TextTower, Params]:
    layout, params = _clip_stack(tensors, settings, "final_layer_norm")
    params |= {"positions": tensors["embeddings.position_embedding.weight"], "project": project}
    return TextTower(layout, len(params["positions"]), len(project["bias"]), causal, parent=None), params


def _embedding(
    patches: Tensors, positions: np.ndarray, leading: np.ndarray | None, colours: tuple[Any, Any]
) -> tuple[PatchEmbedding, Params]:
    kernel, grid = patches["weight"], math.isqrt(len(positions))
    width, patch = len(kernel), kernel.shape[-1]
    bias = patches["bias"] if "bias" in patches else np.zeros(width, np.float32)
    params: Params = {
        "patches": {"kernel": kernel.transpose(2, 3, 1, 0).reshape(3 * patch**2, width), "bias": bias},
        "positions": positions.reshape(grid, grid, width),
    }
    if leading is not None:
        params["leading"] = leading
    mean, deviation = map(tuple, colours)
    return PatchEmbedding(width, patch, grid, len(params.get("leading", ())), mean, deviation, parent=None), params


def _stack(layers: Tensors, settings: Settings, block: Callable[[Tensors], Params]) -> tuple[Layout, Params]:
    depth, activation = settings["num_hidden_layers"], settings["hidden_act"]
    if activation not in ACTIVATIONS:
        raise UserError(f"The checkpoint's activation is {activation!r}, and not one of {', '.join(ACTIVATIONS)}.")
    params = {f"blocks_{index}": functools.partial(block, layers.under(str(index))) for index in range(depth)}
    width, hidden = params["blocks_0"]()["feed_forward"]["up"]["kernel"].shape
    return Layout(width, depth, settings["num_attention_heads"], hidden, activation, settings["layer_norm_eps"]), params


def _clip_stack(tensors: Tensors, settings: Settings, last_norm: str) -> tuple[Layout, Params]:
    """Both towers of CLIP and of SigLIP name their blocks alike."""

    def block(layer: Tensors) -> Params:
        names = {"query": "q_proj", "key": "k_proj", "value": "v_proj", "out": "out_proj"}
        return {
            "norm": _norm(layer, "layer_norm1"),
            "attention": {ours: _dense(layer, f"self_attn.{theirs}") for ours, theirs in names.items()},
            "feed_forward": _clip_feed_forward(layer, "layer_norm2"),
        }

    layout, params = _stack(tensors.under("encoder.layers"), settings, block)
    return layout, params | {"norm": _norm(tensors, last_norm)}


def _clip_feed_forward(layer: Tensors, norm: str) -> Params:
    return {"norm": _norm(layer, norm), "up": _dense(layer, "mlp.fc1"), "down": _dense(layer, "mlp.fc2")}


def _dense(tensors: Tensors, name: str, scale: np.ndarray | None = None) -> Params:
    kernel = tensors[f"{name}.weight"].T
    bias = tensors[f"{name}.bias"] if f"{name}.bias" in tensors else np.zeros(kernel.shape[1], np.float32)
    return {"kernel": kernel, "bias": bias} if scale is None else {"kernel": kernel * scale, "bias": bias * scale}


def _norm(tensors: Tensors, name: str) -> Params:
    return {"scale": tensors[f"{name}.weight"], "bias": tensors[f"{name}.bias"]}
