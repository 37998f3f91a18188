"""What the ready models achieve on real data, and that tensorflow-datasets reads like a folder."""

import importlib.util
import itertools
import shutil
import subprocess
import sys

import chex
import numpy as np
import pytest

from fewshot_jax import FewShotClassifier
from fewshot_jax.config.schema import DataConfig
from fewshot_jax.data.folder import class_files
from fewshot_jax.data.sources import load_splits
from fewshot_jax.inference.embedder import Embedder, Embedding
from fewshot_jax.inference.loading import load_model
from fewshot_jax.inference.testing import evaluate
from tests.helpers import config_file, finish, start, tiny_config, weights

pytestmark = pytest.mark.slow


def draws(model, classes, monkeypatch):
    """Gives `trial(shots, known_classes)`: the accuracy, and the shares called known of known and other classes."""
    images = list(itertools.chain(*classes))
    features = Embedder(load_model(model)).all(images, "Embedding").features
    # Each image is embedded once; from here on, an image is its number.
    monkeypatch.setattr(Embedder, "stream", lambda _, numbers, __: map(Embedding, features[numbers]))
    monkeypatch.setattr(Embedder, "identified", lambda _, numbers, __: (Embedding(features[numbers]), numbers))
    labels, rng = np.repeat(np.arange(len(classes)), list(map(len, classes))), np.random.default_rng(0)

    def trial(shots, known_classes):
        known = rng.permutation(len(classes))[:known_classes]
        examples = np.concatenate([rng.permutation(np.flatnonzero(labels == label))[:shots] for label in known])
        queries = np.setdiff1d(np.arange(len(images)), examples)
        predictions = FewShotClassifier(model).fit(list(examples), labels[examples]).classify(list(queries))
        guesses, accepted = (np.array([each[field] for each in predictions]) for field in (0, 2))
        seen = np.isin(labels[queries], known)
        return (
            (guesses == labels[queries])[seen].mean(),
            accepted[seen].mean(),
            accepted[~seen].sum() / max((~seen).sum(), 1),
        )

    return lambda shots, known_classes: np.mean([trial(shots, known_classes) for _ in range(20)], 0)


def test_dinov2_classifies_caltech_and_knows_what_it_does_not_know(real_data, tmp_path, monkeypatch):
    shutil.unpack_archive(real_data("photos/caltech50.zip"), tmp_path)
    trial = draws("dinov2-small", list(class_files(tmp_path).values()), monkeypatch)
    five, one, half, half_one = trial(5, 50), trial(1, 50), trial(5, 25), trial(1, 25)
    print(f"Accuracy {five[0]:.3f} and {one[0]:.3f}; known {half[1:]} from five examples, {half_one[1:]} from one")
    assert five[0] >= 0.97 and one[0] >= 0.90
    assert half[1] >= 0.90 and half[2] <= 0.25


def test_unknown_works_on_icoseg_too(real_data, monkeypatch):
    from fewshot_jax.data.coseg import load_groups

    real_data("icoseg")
    groups = load_groups(DataConfig(channels=3, source="icoseg", size=224), 4).all
    largest = {groups.groups[index]: index for index in np.argsort(groups.counts) if groups.counts[index] >= 10}
    classes = [groups.images[groups.select([index]).rows[:10], ..., :3] for index in largest.values()]
    trial = draws("dinov2-small", classes, monkeypatch)
    five, one = trial(5, len(classes) // 2), trial(1, len(classes) // 2)
    print(f"{len(classes)} subjects: known {five[1:]} from five examples, {one[1:]} from one")
    assert five[1] >= 0.90 and five[2] <= 0.25


def test_the_omniglot_model_reads_either_ink_and_knows_what_it_does_not_know(real_data, monkeypatch):
    real_data("omniglot")
    characters = load_splits(DataConfig(), 5).test
    classes = [characters.images[characters.select([index]).rows] for index in range(0, 400, 8)]
    classifier = FewShotClassifier("omniglot").fit([each[0] for each in classes], range(50))
    queries = np.stack([each[1] for each in classes])
    np.testing.assert_allclose(classifier.predict_proba(255 - queries), classifier.predict_proba(queries), atol=1e-4)
    trial = draws("omniglot", classes, monkeypatch)
    five, one = trial(5, 25), trial(1, 25)
    print(f"Known {five[1:]} from five examples, {one[1:]} from one")
    assert five[1] >= 0.90 and five[2] <= 0.25


def test_the_omniglot_model_passes_the_paper_without_the_leak(real_data):
    real_data("omniglot")
    result = evaluate("omniglot", {"episode.ways": 20, "episode.shots": 1, "eval.episodes": 1000})
    assert result["protocol"] == "inductive" and result["accuracy"] > 0.9805


BUILD_TFDS = """
import pathlib, sys
import tensorflow_datasets as tfds

class Shapes(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")
    folder = pathlib.Path(sys.argv[1])

    def _info(self):
        label = tfds.features.ClassLabel(names=sorted(each.name for each in self.folder.iterdir())[::-1])
        features = tfds.features.FeaturesDict({"image": tfds.features.Image(shape=(16, 16, 1)), "label": label})
        return tfds.core.DatasetInfo(builder=self, features=features, supervised_keys=("image", "label"))

    def _split_generators(self, manager):
        return {"train": self._generate_examples("[0-3]"), "test": self._generate_examples("[4-9]")}

    def _generate_examples(self, stems):
        for file in self.folder.glob(f"*/{stems}.png"):
            yield str(file), {"image": file, "label": file.parent.name}

tfds.core.utils.gcs_utils._is_gcs_disabled = True  # It would look for a published copy first.
Shapes(data_dir=sys.argv[2]).download_and_prepare()
"""


def test_training_from_tfds_equals_training_from_a_folder_of_the_same_images(shapes, tiny_run, tmp_path):
    if not importlib.util.find_spec("tensorflow_datasets"):
        pytest.skip("needs the [tfds] extra")
    (tmp_path / "build.py").write_text(BUILD_TFDS)
    subprocess.run([sys.executable, tmp_path / "build.py", shapes, tmp_path / "data"], check=True)
    file = config_file(tmp_path, tiny_config("tfds:shapes", {"data.test_classes": 4}))  # That pools its splits.
    finish(start("train", "--config", file, "--workdir", tmp_path / "run", FEWSHOT_JAX_DATA=str(tmp_path / "data")))
    chex.assert_trees_all_equal(weights(tmp_path / "run"), weights(tiny_run))
