"""A backbone sees each image once, whoever asks, and a stored model stands only on its own weights."""

import dataclasses
import json
import pickle
import shutil

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from fewshot_jax.config import updated
from fewshot_jax.data.images import read_pixels
from fewshot_jax.data.sources import load_splits
from fewshot_jax.errors import UserError
from fewshot_jax.inference.embedder import Embedder
from fewshot_jax.inference.loading import load_model, with_moved_weights
from fewshot_jax.models.frozen import CachedBackbone, network_inputs
from tests.helpers import finish, randomised, start, write_classes

SIZE = 28


@pytest.fixture
def photos(tmp_path):
    return sorted(write_classes(tmp_path / "photos", [3, 3]).glob("*/*.png"))


@pytest.fixture
def computed(tmp_path, monkeypatch):
    """Starts from an empty cache, and gives the list of the images that go through a backbone."""
    monkeypatch.setenv("FEWSHOT_JAX_CACHE", str(tmp_path / "cache"))
    images, compute = [], CachedBackbone._compute
    monkeypatch.setattr(CachedBackbone, "_compute", lambda self, batch: images.extend(batch) or compute(self, batch))
    return images


def test_another_head_name_or_split_embeds_nothing_twice(tiny_dinov2, photos, computed, tmp_path):
    stored = load_model(tiny_dinov2)
    embedder = Embedder(stored, SIZE)
    first = embedder.all(photos[:4], "").features
    summaries = Embedder(stored, SIZE, head="prototype").all([shutil.copy(photos[2], tmp_path / "x.png")], "").features
    assert len(computed) == 4
    np.testing.assert_array_equal(summaries[0], first[2, : summaries.shape[1]])

    data = updated(embedder.config, {"data.source": str(tmp_path / "photos"), "data.split": "none"}).data
    inputs = network_inputs(load_splits(data, 2).all, embedder.model.network.encoder, data)
    everything = embedder.all(photos, "").features
    assert len(computed) == 6
    assert sorted(inputs.images.tolist()) == sorted(everything.tolist())


def test_an_images_features_ignore_its_company_and_the_cache(tiny_dinov2, photos, computed, tmp_path):
    embedder = Embedder(load_model(tiny_dinov2), SIZE, precision="float32")
    embedder.frozen.batch_size = 4  # As on an accelerator.
    broken = tmp_path / "missing.png"
    together = list(embedder.stream([photos[0], broken, *photos[1:]], ""))
    assert isinstance(together.pop(1), UserError)
    shutil.rmtree(tmp_path / "cache")
    alone = [embedder.all([photo], "").features[0] for photo in photos]
    assert len(computed) == 12
    np.testing.assert_allclose([each.features for each in together], alone, atol=1e-5)
    traced = embedder.features(np.stack([read_pixels(photo, embedder.data) for photo in photos[:4]]))
    np.testing.assert_allclose(traced.features, alone[:4], atol=1e-5)


@pytest.mark.parametrize("is_native", [False, True])
def test_bfloat16_is_near_the_exact_network_and_has_a_cache_of_its_own(
    tiny_dinov2, photos, computed, monkeypatch, is_native
):
    monkeypatch.setattr("fewshot_jax.encoders.precision.multiplies_bfloat16", lambda: is_native)
    rounded, exact = (Embedder(load_model(tiny_dinov2), SIZE, precision=each) for each in (None, "float32"))
    kinds = {leaf.dtype.name for leaf in jax.tree.leaves(rounded.backbone.variables)}
    assert ("bfloat16" in kinds) == is_native
    features, wanted = (each.all(photos, "").features for each in (rounded, exact))
    traced = rounded.features(np.stack([read_pixels(photo, rounded.data) for photo in photos])).features
    assert len(computed) == 2 * len(photos)
    assert 1e-5 < np.linalg.norm(features - wanted) / np.linalg.norm(wanted) < 0.03
    assert np.linalg.norm(features - traced) / np.linalg.norm(wanted) < (0.03 if is_native else 1e-5)


@pytest.mark.parametrize("setting", [{"precision": "bfloat16"}, {"patch_share": 0.5}])
def test_a_shortcut_that_would_do_nothing_is_refused(setting):
    with pytest.raises(UserError, match=r"model\.\w+=\S+ would do nothing"):
        Embedder(load_model("omniglot"), **setting)


def test_a_trained_model_gives_the_untrained_summary_too_and_can_be_pickled(tiny_dinov2, photos):
    bare = load_model(tiny_dinov2)
    plain = Embedder(bare, SIZE, head="prototype")
    config = updated(plain.config, {"model.depth": 1})
    network = Embedder(dataclasses.replace(bare, config=config)).model.network
    inputs = np.stack(plain.frozen([read_pixels(photos[0], plain.data)]))
    variables = randomised(network.init(jax.random.key(0), inputs, method="embed"))
    embedder = Embedder(dataclasses.replace(bare, config=config, variables=variables, steps=1))
    trained, untrained = pickle.loads(pickle.dumps(embedder)).all(photos, ""), plain.all(photos, "")
    assert untrained.untrained is None
    np.testing.assert_array_equal(trained.untrained, untrained.features)
    assert np.abs(trained.features - untrained.features).max() > 0.1


def test_moved_weights_are_found_when_told_and_other_weights_are_refused(tiny_dinov2, tmp_path):
    old, new = shutil.copytree(tiny_dinov2, tmp_path / "old"), tmp_path / "new"
    stored = dataclasses.replace(load_model(old), backbone=Embedder(load_model(old)).backbone.fingerprint)
    old.rename(new)
    with pytest.raises(UserError, match="have moved"):
        Embedder(stored)
    assert Embedder(with_moved_weights(stored, new)).config.model.encoder == str(new)

    tensors = load_file(new / "model.safetensors")
    tensors["layernorm.bias"][-1] += 0.01
    save_file(tensors, new / "model.safetensors")
    with pytest.raises(UserError, match="other weights"):
        Embedder(with_moved_weights(stored, new))


@pytest.mark.slow
def test_photos_are_shared_out_among_a_hosts_devices(tiny_dinov2, photos, tmp_path):
    def scores(devices):
        words = "--model", tiny_dinov2, "--size", SIZE, "--precision", "float32", "--support", tmp_path / "photos"
        cache = str(tmp_path / f"cache{devices}")
        out, _ = finish(start("predict", *words, *others, "--json", devices=devices, FEWSHOT_JAX_CACHE=cache))
        return [json.loads(line)["score"] for line in out.splitlines()]

    others = sorted(write_classes(tmp_path / "others", [4, 3], first_variant=10).glob("*/*.png"))
    np.testing.assert_allclose(scores(3), scores(1), atol=1e-3)
