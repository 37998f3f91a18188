"""Small random checkpoints in the hub's layout, written without PyTorch."""

import json

import numpy as np
from safetensors.numpy import save_file

WORDS = ["<start>", "<pad>", "<unknown>", "a", "photo", "of", "cat", "dog", "red", "fox", "<end>"]


def write_tokenizer(folder):
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, "<unknown>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(["<start>", "<end>"])
    marks = [(word, WORDS.index(word)) for word in ("<start>", "<end>")]
    tokenizer.post_processor = processors.TemplateProcessing("<start> $A <end>", special_tokens=marks)
    tokenizer.save(str(folder / "tokenizer.json"))


def write_tiny_clip(folder, seed=0, width=16, depth=2, patch=7, grid=4, projection=12, activation="quick_gelu"):
    layers = {"vision_model.pre_layrnorm": (width,), "vision_model.post_layernorm": (width,)}
    layers["text_model.final_layer_norm"] = (width,)
    for tower in ("vision_model", "text_model"):
        for prefix in (f"{tower}.encoder.layers.{index}" for index in range(depth)):
            layers |= {f"{prefix}.layer_norm{number}": (width,) for number in (1, 2)}
            layers |= {f"{prefix}.self_attn.{name}_proj": (width, width) for name in ("q", "k", "v", "out")}
            layers |= {f"{prefix}.mlp.fc1": (2 * width, width), f"{prefix}.mlp.fc2": (width, 2 * width)}
    shapes = {
        "vision_model.embeddings.class_embedding": (width,),
        "vision_model.embeddings.patch_embedding.weight": (width, 3, patch, patch),
        "vision_model.embeddings.position_embedding.weight": (grid**2 + 1, width),
        "text_model.embeddings.token_embedding.weight": (len(WORDS), width),
        "text_model.embeddings.position_embedding.weight": (12, width),
        "visual_projection.weight": (projection, width),
        "text_projection.weight": (projection, width),
    }
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    rng = np.random.default_rng(seed)
    folder.mkdir(exist_ok=True)
    tensors = {name: rng.normal(0, 0.4, shape).astype(np.float32) for name, shape in shapes.items()}
    save_file(tensors, folder / "model.safetensors")
    sizes = {"num_hidden_layers": depth, "num_attention_heads": 2}
    vision = sizes | {"image_size": patch * grid, "patch_size": patch, "hidden_act": activation}
    (folder / "config.json").write_text(
        json.dumps({"model_type": "clip", "vision_config": vision, "text_config": sizes})
    )
    write_tokenizer(folder)
    return folder
