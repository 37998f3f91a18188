"""What earlier versions stored still opens. Add a folder for each new format, and never change an old one."""

import json
import shutil
from pathlib import Path

import chex
import numpy as np
import pytest
from PIL import Image

from fewshot_jax import CoSegmenter, FewShotClassifier
from fewshot_jax.config import load_config
from fewshot_jax.errors import UserError
from fewshot_jax.inference.loading import load_model
from fewshot_jax.inference.testing import evaluate
from fewshot_jax.storage import migrations
from fewshot_jax.storage.models import read_tensors, write_tensors
from fewshot_jax.training import train
from tests.helpers import pattern, read_log, weights
from tests.test_cosegmentation import scene

STORED = Path(__file__).parent / "stored"
FORMAT2 = STORED / "format2"
QUERIES = [pattern(label, 9) for label in range(4)]
each_format = pytest.mark.parametrize("folder", sorted(STORED.iterdir()), ids=lambda folder: folder.name)


def recorded(path):
    return json.loads(path.read_text())


def assert_answers(classifier, expected):
    np.testing.assert_allclose(classifier.predict_proba(QUERIES), expected["probabilities"], atol=1e-4)
    assert [each.known for each in classifier.classify(QUERIES)] == expected["known"]


def with_weights_at(folder, file, kind):
    """The fixtures name a folder that is not on this machine. This is the same file, naming `folder`."""
    header, tensors = read_tensors(file, kind)
    header.get("model", header)["config"]["model"]["encoder"] = str(folder)
    write_tensors(file, kind, header, tensors)
    return file


def write_scenes(folder):
    for group, variant in np.ndindex(12, 3):
        for kind, array in zip(("images", "ground_truth"), scene(group, variant), strict=True):
            (folder / kind / f"group{group}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(array).save(folder / kind / f"group{group}" / f"{variant}.png")
    return folder


@each_format
@pytest.mark.slow
def test_a_finished_run_resumes_from_its_own_config_to_its_own_result(folder, tmp_path):
    run = shutil.copytree(folder / "run", tmp_path / "run")
    result = train(load_config(run / "config.yaml"), run)
    assert result.steps == 20 and result.accuracy == pytest.approx(recorded(folder / "run/result.json")["accuracy"])
    chex.assert_trees_all_equal(weights(run), weights(folder / "run"))
    assert load_model(folder / "run").trained_on.names


@each_format
def test_a_stored_classifier_gives_the_answers_that_it_gave(folder):
    classifier = FewShotClassifier.load(folder / "classifier.safetensors")
    assert classifier.classes_.tolist() == ["a", "b", "é"]
    np.testing.assert_allclose(classifier.predict_proba(QUERIES[:3]), recorded(folder / "answers.json"), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["frozen_run", "triplet_run", "coseg_run"])
def test_each_kind_of_run_gives_its_result_and_trains_on_as_it_did(name, shapes, tiny_dinov2, tmp_path):
    run, expected = shutil.copytree(FORMAT2 / name, tmp_path / "run"), recorded(FORMAT2 / name / "result.json")
    places = {"data.source": write_scenes(tmp_path / "groups") if name == "coseg_run" else shapes}
    config = load_config(
        run / "config.yaml", places | ({} if name == "triplet_run" else {"model.encoder": tiny_dinov2})
    )
    result = train(config, run)
    for key in {"accuracy", "auc", "jaccard"} & expected.keys():
        assert result[key] == pytest.approx(expected[key], abs=2e-3)
    train(load_config(run / "config.yaml", {"train.steps": 22}), run)
    # Co-segmentation now draws its random triplets from another key, and they weigh a tenth.
    tolerance = 0.05 if name == "coseg_run" else 1e-3
    assert read_log(run)[-1]["loss"] == pytest.approx(
        recorded(FORMAT2 / f"{name}.json")["loss_of_steps_21_and_22"], rel=tolerance
    )


@pytest.mark.parametrize(
    ("name", "answers"), [("frozen", "frozen_run"), ("triplet", "triplet_run"), ("backbone", "backbone_classifier")]
)
def test_each_kind_of_classifier_gives_the_answers_that_it_gave(name, answers, tiny_dinov2, tmp_path):
    file = Path(shutil.copy(FORMAT2 / f"{name}_classifier.safetensors", tmp_path))
    if name != "triplet":
        with_weights_at(tiny_dinov2, file, "classifier")
    assert_answers(FewShotClassifier.load(file), recorded(FORMAT2 / f"{answers}.json"))


def test_a_stored_segmenter_gives_the_masks_that_it_gave(tiny_dinov2, tmp_path):
    file = with_weights_at(tiny_dinov2, Path(shutil.copy(FORMAT2 / "coseg_run/model.safetensors", tmp_path)), "model")
    masks = CoSegmenter(file).segment([scene(1, variant)[0] for variant in (7, 8, 9)])
    assert [mask.sum() for mask in masks] == pytest.approx(recorded(FORMAT2 / "coseg_run.json")["mask_areas"], abs=5)


def test_the_ready_model_gives_the_probabilities_that_it_gave():
    classifier = FewShotClassifier("omniglot").fit([pattern(*pair) for pair in np.ndindex(3, 2)], list("aabbcc"))
    expected = recorded(FORMAT2 / "ready_omniglot.json")["probabilities"]
    np.testing.assert_allclose(classifier.predict_proba(QUERIES), expected, atol=1e-4)


def test_a_setting_that_did_nothing_is_dropped_and_stays_out_of_another_heads_way(shapes, tiny_dinov2):
    assert load_config(FORMAT2 / "frozen_run/config.yaml").model.embedding == 32
    assert load_model(FORMAT2 / "frozen_run").config.model.embedding is None
    settings = {"head": "cosine", "model.encoder": tiny_dinov2, "data.source": shapes, "eval.split": "test"}
    assert evaluate(FORMAT2 / "frozen_run", settings).accuracy > 0.6


def test_a_newer_format_is_refused(monkeypatch):
    monkeypatch.setattr(migrations, "FORMAT_VERSION", 0)
    with pytest.raises(UserError, match="has format 1"):
        FewShotClassifier.load(STORED / "format1/classifier.safetensors")
