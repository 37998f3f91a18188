"""Each family's towers beside transformers, on published weights where they can be had and random ones otherwise."""

import functools
import json

import jax
import numpy as np
import pytest
from PIL import Image

from fewshot_jax.encoders.checkpoints import load_checkpoint
from fewshot_jax.encoders.hub import PINNED, find_source
from fewshot_jax.encoders.texts import embed_texts
from fewshot_jax.inference.embedder import Embedder
from fewshot_jax.inference.loading import load_model
from tests.checkpoints import WORDS, write_tokenizer

pytestmark = pytest.mark.slow
torch = pytest.importorskip("torch", reason="needs PyTorch")
transformers = pytest.importorskip("transformers", reason="needs transformers")

IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
SIGLIP = [0.5] * 3, [0.5] * 3
CLIP = transformers.image_utils.OPENAI_CLIP_MEAN, transformers.image_utils.OPENAI_CLIP_STD
SMALL = {"hidden_size": 24, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 40}
SMALL_VISION = SMALL | {"image_size": 40, "patch_size": 8}
SMALL_DINOV2 = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 70, "patch_size": 14}


def picture(height, width):
    blobs = Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 9, 3), np.uint8))
    return np.asarray(blobs.resize((width, height), Image.Resampling.BICUBIC))[None]


def as_input(pixels, colours):
    return torch.tensor((pixels / 255 - np.array(colours[0])) / np.array(colours[1])).float().permute(0, 3, 1, 2)


def published(name):
    repository, revision = PINNED[name]
    return transformers.AutoModel.from_pretrained(repository, revision=revision, attn_implementation="eager")


def saved_at_random(kind, config, folder, **options):
    """Every weight is moved, so that no zero bias or unit gain hides a mistake."""
    torch.manual_seed(0)
    config._attn_implementation = "eager"
    model = kind(config).eval().requires_grad_(False)
    for weights in model.parameters():
        weights += 0.2 * torch.randn_like(weights)
    model.save_pretrained(folder, **options)
    return model


def assert_close(actual, expected):
    expected = expected.detach().numpy().reshape(actual.shape)
    assert np.abs(actual - expected).max() < 1e-4 * max(np.abs(expected).max(), 1)


def ours(name, pixels):
    """The whole view, whose summary must also be that of the shorter path."""
    checkpoint = load_checkpoint(str(name))
    view = jax.jit(functools.partial(checkpoint.module.apply, layers=(1,), method="describe"))
    short = jax.jit(
        functools.partial(checkpoint.module.apply, method=lambda tower, x: tower.finish(tower.embedding(x)))
    )
    result = view(checkpoint.variables, pixels)
    np.testing.assert_allclose(short(checkpoint.variables, pixels)[0], result.summary, atol=1e-4)
    return result


def assert_same_dinov2(name, theirs, pixels):
    leading = 1 + getattr(theirs.config, "num_register_tokens", 0)
    with torch.no_grad():
        expected = theirs(as_input(pixels, IMAGENET), output_attentions=True, output_hidden_states=True)
    view = ours(name, pixels)
    assert_close(view.summary, expected.pooler_output)
    assert_close(view.patches, expected.last_hidden_state[:, leading:])
    assert_close(view.attention, expected.attentions[-1][:, :, 0, leading:])
    assert_close(view.layers[0], theirs.layernorm(expected.hidden_states[1][:, leading:]))


@pytest.mark.parametrize("name", ["dinov2-small", "dinov2-with-registers-small"])
@pytest.mark.parametrize("shape", [(224, 224), (70, 126)])
def test_published_dinov2(name, shape):
    assert_same_dinov2(name, published(name), picture(*shape))


@pytest.mark.parametrize(
    ("name", "size"),
    [("dinov2-small", 224), ("dinov2-with-registers-small", 224), ("siglip2-base", 224), ("siglip2-base", 16)],
)
def test_published_weights_bear_int8(name, size):
    """At 16 pixels there is one token, which must not take the last block's short cut past the rounded weights."""
    pixels = picture(size, size)
    expected = ours(name, pixels).summary
    rounded = Embedder(load_model(name), size, "prototype", patch_share=1).all(list(pixels), "").features
    assert 0.01 < np.linalg.norm(rounded - expected) / np.linalg.norm(expected) < 0.12


def test_the_giant_models_gated_layers(tmp_path):
    config = transformers.Dinov2Config(**SMALL_DINOV2, use_swiglu_ffn=True)
    assert_same_dinov2(tmp_path, saved_at_random(transformers.Dinov2Model, config, tmp_path), picture(56, 56))
    rounded = Embedder(load_model(tmp_path), 56, "prototype", "int8", 1).all(list(picture(56, 56)), "").features
    expected = ours(tmp_path, picture(56, 56)).summary
    assert np.linalg.norm(rounded - expected) / np.linalg.norm(expected) < 0.03


def test_a_sharded_classifier_with_registers_at_a_larger_size(tmp_path):
    kind, config = transformers.Dinov2WithRegistersForImageClassification, transformers.Dinov2WithRegistersConfig
    theirs = saved_at_random(kind, config(**SMALL_DINOV2), tmp_path, max_shard_size="40KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    assert_same_dinov2(tmp_path, theirs.base_model, picture(112, 98))


def test_published_siglip():
    theirs, pixels = published("siglip2-base"), picture(224, 224)
    with torch.no_grad():
        expected = theirs.vision_model(as_input(pixels, SIGLIP))
    view = ours("siglip2-base", pixels)
    assert_close(view.summary, expected.pooler_output)
    assert_close(view.patches, expected.last_hidden_state)

    texts, (repository, revision) = ["a photo of a Red Fox.", "rouille, 锈 " * 30], PINNED["siglip2-base"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository, revision=revision)
    options = {"padding": "max_length", "max_length": 64, "truncation": True, "return_tensors": "pt"}
    with torch.no_grad():
        expected = theirs.text_model(tokenizer([text.lower() for text in texts], **options).input_ids).pooler_output
    assert_close(embed_texts(find_source("siglip2-base"), texts), torch.nn.functional.normalize(expected))


def test_siglips_vision_tower_alone_at_another_size(tmp_path):
    theirs = saved_at_random(transformers.SiglipVisionModel, transformers.SiglipVisionConfig(**SMALL_VISION), tmp_path)
    pixels = picture(24, 56)
    expected = theirs(as_input(pixels, SIGLIP), interpolate_pos_encoding=True)
    assert_close(ours(tmp_path, pixels).summary, expected.pooler_output)


@pytest.mark.parametrize(("shape", "colours"), [((40, 40), CLIP), ((56, 32), SIGLIP)])
def test_clip(tmp_path, shape, colours):
    config = transformers.CLIPConfig(text_config=SMALL, vision_config=SMALL_VISION, projection_dim=10)
    theirs, pixels = saved_at_random(transformers.CLIPModel, config, tmp_path), picture(*shape)
    if colours != CLIP:
        preprocessor = {"image_mean": colours[0], "image_std": colours[1]}
        (tmp_path / "preprocessor_config.json").write_text(json.dumps(preprocessor))
    expected = theirs.vision_model(as_input(pixels, colours), interpolate_pos_encoding=True)
    assert_close(ours(tmp_path, pixels).summary, theirs.visual_projection(expected.pooler_output))


def test_clips_text_tower(tmp_path):
    text = SMALL | {"vocab_size": len(WORDS), "bos_token_id": 0, "eos_token_id": len(WORDS) - 1}
    config = transformers.CLIPConfig(text_config=text, vision_config=SMALL_VISION, projection_dim=10)
    theirs = saved_at_random(transformers.CLIPModel, config, tmp_path)
    write_tokenizer(tmp_path)
    for text in ("a photo of a red fox", "dog"):
        tokens = torch.tensor([[WORDS.index(word) for word in f"<start> {text} <end>".split()]])
        expected = torch.nn.functional.normalize(theirs.text_projection(theirs.text_model(tokens).pooler_output))
        assert_close(embed_texts(find_source(str(tmp_path)), [text]), expected)
