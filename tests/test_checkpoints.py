"""Finding and reading pretrained checkpoints, as users hold them."""

import json
import shutil
import types

import huggingface_hub
import jax
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from fewshot_jax.encoders import hub, texts
from fewshot_jax.encoders.checkpoints import load_checkpoint
from fewshot_jax.encoders.tensors import Tensors
from fewshot_jax.errors import UserError
from tests.checkpoints import write_tiny_clip

WEIGHTS = "model.safetensors"


@pytest.fixture
def copy(tiny_dinov2, tmp_path):
    return shutil.copytree(tiny_dinov2, tmp_path / "copy")


def rewrite(folder, change):
    save_file(change(load_file(folder / WEIGHTS)), folder / WEIGHTS)


def shard(folder):
    tensors = load_file(folder / WEIGHTS)
    (folder / WEIGHTS).unlink()
    places = {name: f"part{index % 2}.safetensors" for index, name in enumerate(tensors)}
    for file in set(places.values()):
        save_file({name: array for name, array in tensors.items() if places[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))


def add_a_tasks_head(folder):
    rewrite(folder, lambda tensors: {f"dinov2.{name}": each for name, each in tensors.items()} | {"head": np.ones(3)})


def largest_difference(first, second):
    leaves = (jax.tree.leaves(jax.device_get(each.variables)) for each in (first, second))
    return max(np.abs(one - other).max() / max(np.abs(one).max(), 1) for one, other in zip(*leaves, strict=True))


@pytest.mark.parametrize("repack", [shard, add_a_tasks_head])
def test_the_same_weights_in_other_files_are_the_same_checkpoint(tiny_dinov2, copy, repack):
    repack(copy)
    original, repacked = load_checkpoint(str(tiny_dinov2)), load_checkpoint(str(copy))
    assert largest_difference(original, repacked) == 0
    assert original.fingerprint == repacked.fingerprint


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_is_widened(tiny_dinov2, copy, dtype):
    rewrite(copy, lambda tensors: {name: array.astype(dtype) for name, array in tensors.items()})
    half = load_checkpoint(str(copy))
    assert {leaf.dtype.name for leaf in jax.tree.leaves(half.variables)} == {"float32"}
    assert 0 < largest_difference(load_checkpoint(str(tiny_dinov2)), half) < 0.02
    table, name = Tensors.open([copy / WEIGHTS]), "encoder.layer.0.mlp.fc1.weight"
    np.testing.assert_array_equal(table.rows(name, [5, 2, 5]), table[name][[5, 2, 5]])


def test_the_fingerprint_notices_one_changed_number_and_another_count_of_heads(copy):
    def change_the_last_number(tensors):
        tensors["encoder.layer.1.mlp.fc2.weight"][-1, -1] += 1e-3
        return tensors

    fingerprints = [load_checkpoint(str(copy)).fingerprint]
    rewrite(copy, change_the_last_number)
    fingerprints.append(load_checkpoint(str(copy)).fingerprint)
    config = json.loads((copy / "config.json").read_text())
    (copy / "config.json").write_text(json.dumps(config | {"num_attention_heads": 4}))
    fingerprints.append(load_checkpoint(str(copy)).fingerprint)
    assert len(set(fingerprints)) == 3


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / WEIGHTS).write_bytes((folder / WEIGHTS).read_bytes()[:-9]), "damaged"),
        (lambda folder: (folder / WEIGHTS).rename(folder / "pytorch_model.bin"), "save_pretrained"),
        (lambda folder: (shard(folder), (folder / "part1.safetensors").unlink()), "has no part1.safetensors"),
        (lambda folder: rewrite(folder, lambda tensors: dict(sorted(tensors.items())[:-1])), "no 'layernorm.weight'"),
        (lambda folder: (folder / "config.json").write_text("[]"), "not a JSON object"),
        (lambda folder: (folder / "config.json").write_text('{"model_type": "bert"}'), "type bert"),
        (shutil.rmtree, "have moved"),
    ],
)
def test_a_broken_checkpoint_is_refused_with_the_cause(copy, damage, message):
    damage(copy)
    with pytest.raises(UserError, match=message):
        load_checkpoint(str(copy))


@pytest.fixture
def fake_hub(monkeypatch, tiny_dinov2, tmp_path):
    """Serves `tiny_dinov2` as every repository, and gives the list of downloads."""
    snapshot, downloads = shutil.copytree(tiny_dinov2, tmp_path / "c0ffee"), []

    def download(repository, file, revision):
        downloads.append((repository, file, revision))
        return str(snapshot / file)

    def cached(repository, file, revision):
        return str(snapshot / file) if (repository, file, revision) in downloads else None

    def metadata(url):
        return types.SimpleNamespace(size=1_234_000_000 if url.endswith(WEIGHTS) else 500)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", cached)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", metadata)
    return downloads


def test_a_named_model_is_downloaded_once_at_its_commit_and_says_its_size(fake_hub, capsys):
    load_checkpoint("dinov2-base")
    load_checkpoint("facebook/dinov2-base")
    repository, commit = hub.PINNED["dinov2-base"]
    assert fake_hub == [(repository, "config.json", commit), (repository, WEIGHTS, commit)]
    out, err = capsys.readouterr()
    assert (out, err.count("Downloading"), "1,234 MB" in err) == ("", 1, True)


def test_any_other_repository_is_stored_with_its_commit(fake_hub):
    assert hub.lasting_name("someone/dinov2-tuned") == "someone/dinov2-tuned@c0ffee"
    assert hub.lasting_name("dinov2-small") == "dinov2-small"


def test_a_failed_download_says_what_to_do_offline(fake_hub, monkeypatch):
    def fail(url):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", fail)
    with pytest.raises(UserError, match="Offline, give the folder"):
        load_checkpoint("dinov2-large")


def test_any_text_is_embedded_and_a_known_one_needs_no_tower(tmp_path, monkeypatch):
    source = hub.Folder(write_tiny_clip(tmp_path))
    odd = ["cat <end> dog", "cat <end> fox", "red " * 99, "", "caf\udce9"]
    vectors = texts.embed_texts(source, ["a Cat", "a dog", *odd])
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, rtol=1e-5)
    assert len(np.unique(vectors, axis=0)) == len(vectors)
    monkeypatch.delattr(texts, "load_text_tower")
    np.testing.assert_array_equal(texts.embed_texts(source, ["a dog", "a cat", "a dog"]), vectors[[1, 0, 1]])
