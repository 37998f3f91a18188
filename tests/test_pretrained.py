"""The encoder over pretrained checkpoints: joined, with inner layers, and with its last blocks fine-tuned."""

import functools
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest

from fewshot_jax.config import Config
from fewshot_jax.data.images import NEUTRAL
from fewshot_jax.encoders import hub
from fewshot_jax.encoders.base import is_same_weights
from fewshot_jax.encoders.building import build_encoder
from fewshot_jax.encoders.checkpoints import load_checkpoint
from fewshot_jax.encoders.selection import telling_patches
from fewshot_jax.errors import UserError
from fewshot_jax.inference.loading import load_model
from fewshot_jax.inference.ready import READY_MODELS
from tests.checkpoints import write_tiny_clip
from tests.helpers import randomised

SIZE = 56
PIXELS = np.random.default_rng(0).integers(0, 256, (2, SIZE, SIZE, 3), np.uint8)


@pytest.fixture(scope="module")
def joined(tiny_dinov2, tmp_path_factory):
    return f"{tiny_dinov2}+{write_tiny_clip(tmp_path_factory.mktemp('clip') / 'c++')}"


def encoder_of(name, inner_layers=True, size=SIZE, **model):
    config = Config(data={"size": size}, model={"encoder": str(name), "depth": 0} | model)
    return build_encoder(config, inner_layers=inner_layers)


def inputs_of(encoder):
    backbone = encoder.backbone()
    return backbone.apply(backbone.variables, PIXELS) if backbone else PIXELS.astype(np.float32) / 255


def by_block(encoder, features):
    ends = np.cumsum([block.width for block in encoder.blocks()])
    assert ends[-1] == features.shape[1]
    return dict(zip(encoder.blocks(), np.split(np.asarray(features), ends[:-1], 1), strict=True))


def test_joined_checkpoints_give_each_ones_summary_and_inner_layers(joined):
    encoder = encoder_of(joined)
    blocks = by_block(encoder, encoder.apply({}, inputs_of(encoder)))
    named = {block.name: values for block, values in blocks.items()}
    for number, checkpoint in enumerate(map(load_checkpoint, hub.split_names(joined)), 1):
        run = functools.partial(checkpoint.module.apply, method=lambda tower, x: tower.finish(tower.tokens(x)))
        summary, states = jax.device_get(jax.jit(run)(checkpoint.variables, PIXELS))
        expected = 32 * summary / np.linalg.norm(summary, axis=1, keepdims=True)
        np.testing.assert_allclose(named[f"tower {number}"], expected, atol=1e-3)

        side, patches = SIZE // checkpoint.module.patch, states[1][:, 1:]
        patches = (patches - patches.mean(2, keepdims=True)) / patches.std(2, keepdims=True)
        middle = patches.reshape(2, side, side, -1)[:, side // 4 : -side // 4, side // 4 : -side // 4]
        np.testing.assert_allclose(named[f"tower {number}, centre after block 1"], middle.mean((1, 2)), atol=1e-3)
        np.testing.assert_allclose(named[f"tower {number}, spread after block 1"], patches.std(1), atol=1e-3)

    summaries = np.hstack([values for block, values in blocks.items() if block.is_summary])
    np.testing.assert_array_equal(encoder_of(joined, inner_layers=False).apply({}, inputs_of(encoder)), summaries)
    (for_names,) = (block for block in blocks if block.matches_names)
    assert (for_names.name, for_names.width) == ("tower 2", encoder.embed_names(["cat"]).shape[1])


def test_the_middle_and_the_most_detailed_patches_are_kept_and_padding_goes_first():
    rng, grid, patch = np.random.default_rng(0), 8, 4
    strengths = rng.permutation(grid**2).reshape(grid, grid) + 1
    stripes = np.indices((grid * patch, grid * patch))[1] % 2
    pixels = np.uint8(np.kron(strengths, np.ones((patch, patch))) * stripes * 3)[..., None].repeat(3, 2)
    pixels[:patch] = pixels[-patch:] = NEUTRAL
    pixels[3 * patch : 4 * patch, 3 * patch : 4 * patch] = 0  # Plain, but in the middle.

    ranks = (pixels.reshape(grid, patch, grid, patch, 3).std((1, 3)).sum(2) + 1) * (
        1 + np.indices((grid, grid)).sum(0) % 2
    )
    ranks[2:6, 2:6], ranks[[0, -1]] = np.inf, -np.inf
    for share in (0.25, 0.5, 0.75):
        expected = np.argsort(-ranks.ravel(), kind="stable")[: round(share * grid**2)]
        assert sorted(telling_patches(pixels[None], patch, share)[0].tolist()) == sorted(expected)


def test_with_a_share_of_the_patches_the_rest_do_not_count_and_each_keeps_its_place(tiny_dinov2):
    checkpoint, encoder = load_checkpoint(str(tiny_dinov2)), encoder_of(tiny_dinov2, patch_share=0.5)
    named = {block.name: values for block, values in by_block(encoder, inputs_of(encoder)).items()}
    kept = np.sort(telling_patches(PIXELS, 14, 0.5))
    tokens = checkpoint.module.apply(checkpoint.variables, PIXELS, method="tokens")
    tokens = np.take_along_axis(tokens, np.pad(kept + 1, [(0, 0), (1, 0)])[..., None], 1)
    summary, states = jax.device_get(checkpoint.module.apply(checkpoint.variables, tokens, method="finish"))
    np.testing.assert_allclose(named["tower 1"], summary, atol=1e-3)
    middle = states[1][:, 1:][np.isin(kept, [5, 6, 9, 10])].reshape(2, 4, -1)
    middle = (middle - middle.mean(2, keepdims=True)) / middle.std(2, keepdims=True)
    np.testing.assert_allclose(named["tower 1, centre after block 1"], middle.mean(1), atol=1e-3)


def test_names_are_read_as_words_and_need_a_text_tower_with_its_tokenizer(joined, tiny_dinov2, tmp_path):
    folder, words, other = encoder_of(joined).embed_names(["Red_fox", "red fox", "red dog"])
    assert np.array_equal(folder, words) and not np.array_equal(words, other)
    assert encoder_of(tiny_dinov2).embed_names(["cat"]) is None
    (write_tiny_clip(tmp_path) / "tokenizer.json").unlink()
    assert encoder_of(tmp_path).embed_names(["cat"]) is None


@pytest.mark.parametrize("model", [{"tuned_blocks": 1}, pytest.param({"frozen": False}, marks=pytest.mark.slow)])
def test_tuning_starts_from_the_checkpoints_and_leaves_the_untrained_blocks(joined, model):
    plain, encoder = encoder_of(joined), encoder_of(joined, **model)
    inputs, untrained = inputs_of(encoder), np.asarray(inputs_of(plain))
    variables, apply = jax.jit(encoder.init)(jax.random.key(0), inputs), jax.jit(encoder.apply)
    tuned = {"blocks_1", "norm"} | ({"embedding", "blocks_0"} if "frozen" in model else set())
    assert set(variables["params"]["tower1"]) == tuned

    trained, *others = encoder.blocks()
    assert trained.is_trained and tuple(others) == plain.blocks()
    before, after = (np.asarray(apply(each, inputs)) for each in (variables, randomised(variables)))
    np.testing.assert_allclose(before, np.hstack([plain.untrained(untrained), untrained]), atol=2e-3)
    np.testing.assert_array_equal(after[:, trained.width :], before[:, trained.width :])
    assert np.abs(after - before).max() > 0.1


@pytest.mark.parametrize(("settings", "message"), [({"size": 35}, "multiple of 14"), ({"tuned_blocks": 3}, "the 2 of")])
def test_what_the_towers_cannot_serve_is_refused(joined, settings, message):
    encoder = encoder_of(joined, **settings)
    with pytest.raises(UserError, match=message):
        encoder.input_format(Config(data={"size": encoder.size}).data)


def test_only_dinov2_alone_leaves_out_patches_by_default(tiny_dinov2, joined):
    names = "dinov2-small", tiny_dinov2, "siglip2-base", "accurate", joined
    assert [load_model(name).config.model.patch_share for name in names] == [0.625, 0.625, 1, 1, 1]


def test_a_checkpoint_is_read_at_its_own_size(tmp_path, tiny_dinov2):
    assert load_model(write_tiny_clip(tmp_path, patch=8, grid=5)).config.data.size == 40
    assert load_model(tiny_dinov2).config.data.size == 224


def test_a_short_fingerprint_of_an_earlier_format_is_honoured():
    assert is_same_weights("ab", "ab-cd") and is_same_weights("ab-cd", "ab-cd")
    assert not any(is_same_weights(stored, "ab-cd") for stored in ("a", "ab-ce", "cd"))


def test_models_are_found_by_name_and_a_mistyped_path_is_not_sought_on_the_hub(tiny_dinov2, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(hub.Repository, "fetch")
    shutil.copytree(tiny_dinov2, "runs/own")
    assert set(hub.PINNED) <= set(READY_MODELS)
    assert load_model("siglip2-base+runs/own").config.model.encoder == f"siglip2-base+{tmp_path / 'runs/own'}"
    for name, message in (("acurate", "accurate"), ("runs/dinov2_triplet", "neither"), ("other/run", "neither")):
        with pytest.raises(UserError, match=message):
            load_model(name)


def test_list_imports_no_jax():
    code = "import sys; from fewshot_jax.cli.catalogue import main; main([]); sys.exit('jax' in sys.modules)"
    assert "accurate" in subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
