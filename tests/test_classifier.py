import subprocess
import sys

import jax
import numpy as np
import pytest
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

from fewshot_jax import FewShotClassifier
from fewshot_jax.data.images import read_pixels
from fewshot_jax.errors import UserError
from fewshot_jax.inference import embedder
from tests.helpers import pattern, write_tiny_dinov2

LABELS = [30] * 3 + [31] * 1 + [32] * 5
EXAMPLES = [pattern(label, variant) for variant, label in enumerate(LABELS)]
TRUTHS = [30, 31, 32] * 7
QUERIES = [pattern(label, 100 + variant) for variant, label in enumerate(TRUTHS)]


@pytest.fixture(params=["compare", "dinov2"])
def classifier(request, tiny_run, tiny_dinov2):
    return FewShotClassifier(tiny_run) if request.param == "compare" else FewShotClassifier(tiny_dinov2, size=56)


def test_it_classifies_by_scikit_learns_conventions(classifier):
    with pytest.raises(NotFittedError):
        classifier.predict(QUERIES)
    probabilities = classifier.fit(EXAMPLES, LABELS).predict_proba(QUERIES)
    assert classifier.classes_.tolist() == [30, 31, 32]
    assert classifier.score(QUERIES, TRUTHS) == np.mean(classifier.predict(QUERIES) == TRUTHS)
    np.testing.assert_allclose(probabilities.sum(1), 1, rtol=1e-5)
    np.testing.assert_array_equal(classifier.classes_[probabilities.argmax(1)], classifier.predict(QUERIES))
    assert classifier.transform(QUERIES).shape[0] == 21 and classifier.predict([]).shape == (0,)


def test_it_tells_classes_apart_under_cross_validation(tiny_dinov2):
    assert cross_val_score(FewShotClassifier(tiny_dinov2, size=56), QUERIES, TRUTHS, cv=2).mean() > 0.8


def test_paths_pil_images_and_arrays_agree(classifier, tmp_path):
    Image.fromarray(QUERIES[0]).save(tmp_path / "a.png")
    forms = [QUERIES[0], QUERIES[0] / 255, Image.fromarray(QUERIES[0]), tmp_path / "a.png", str(tmp_path / "a.png")]
    assert np.ptp(classifier.fit(EXAMPLES, LABELS).predict_proba(forms), axis=0).max() < 1e-6


def test_a_score_is_the_same_alone_and_in_any_batch_and_nothing_recompiles(classifier, caplog):
    together = classifier.fit(EXAMPLES, LABELS).predict_proba(QUERIES * 2)
    with jax.log_compiles():
        for count in (1, 3, 17):
            np.testing.assert_allclose(classifier.predict_proba(QUERIES[-count:]), together[-count:], atol=1e-6)
    assert "Compiling" not in caplog.text


def test_adding_examples_and_classes_embeds_only_the_new_ones(classifier, monkeypatch):
    expected = clone(classifier).fit(EXAMPLES, LABELS).predict_proba(QUERIES)
    classifier.fit(EXAMPLES[6:], LABELS[6:])
    reads = []
    monkeypatch.setattr(embedder, "read_pixels", lambda *arguments: reads.append(1) or read_pixels(*arguments))
    classifier.partial_fit(EXAMPLES[:6], LABELS[:6])
    assert len(reads) == 6
    np.testing.assert_allclose(classifier.predict_proba(QUERIES), expected, atol=1e-5)


def test_a_class_gains_nothing_from_repeating_its_examples(classifier):
    expected = classifier.fit(EXAMPLES, LABELS).predict_proba(QUERIES)
    np.testing.assert_allclose(
        classifier.partial_fit([EXAMPLES[3]] * 9, [31] * 9).predict_proba(QUERIES), expected, atol=1e-4
    )


@pytest.mark.parametrize("names", [("a", 1, None), (("x", 1), ("x", 2), ("é", 0)), (0.5, 1.5, 2.5)])
def test_any_labels_survive_saving(classifier, tmp_path, names):
    classifier.fit(EXAMPLES, [names[label - 30] for label in LABELS]).save(tmp_path / "saved")
    loaded = FewShotClassifier.load(tmp_path / "saved")
    before, after = classifier.classify(QUERIES), loaded.classify(QUERIES)
    assert [each[:3] for each in after] == [each[:3] for each in before]
    assert {each.label for each in after} <= set(loaded.classes_.tolist()) == set(names)


def test_an_export_gives_the_same_answers_at_any_batch_size_without_this_package(classifier, tmp_path):
    classifier.fit(EXAMPLES, LABELS).export(tmp_path / "model")
    reader = classifier.embedder_
    np.save(tmp_path / "pixels.npy", [read_pixels(each, reader.data) for each in QUERIES])
    program = """
import json, sys, jax, numpy as np
sys.modules["fewshot_jax"] = sys.modules["flax"] = None
call, pixels = jax.export.deserialize(open("model", "rb").read()).call, np.load("pixels.npy")
parts, labels = [call(pixels[:1]), call(pixels[1:])], json.load(open("model.json"))["labels"]
out = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
np.save("out.npy", [np.take(labels, out["index"]), out["score"], out["known"]])
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    np.testing.assert_allclose(
        np.load(tmp_path / "out.npy").T, [each[:3] for each in classifier.classify(QUERIES)], atol=1e-4
    )


def test_the_threshold_is_the_models_until_there_are_enough_examples(tiny_dinov2):
    classifier = FewShotClassifier(tiny_dinov2, size=56).fit(EXAMPLES, LABELS)
    assert classifier.threshold_ == classifier.embedder_.stored.threshold
    classifier.partial_fit([pattern(label, 200 + variant) for variant, label in enumerate(TRUTHS)], TRUTHS)
    assert np.mean([each.known for each in classifier.classify(QUERIES)]) > 0.8
    assert np.mean([each.known for each in classifier.classify([pattern(label, 0) for label in range(20)])]) < 0.5


def test_a_classifier_refuses_other_weights_under_its_backbones_name(tmp_path):
    FewShotClassifier(write_tiny_dinov2(tmp_path), size=56).fit(EXAMPLES, LABELS).save(tmp_path / "saved")
    write_tiny_dinov2(tmp_path, seed=1)
    with pytest.raises(UserError, match="other weights"):
        FewShotClassifier.load(tmp_path / "saved")


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (EXAMPLES, LABELS[1:], "9 images and 8 labels"),
        ([], [], "at least one"),
        ("photo.jpg", ["a"], "a list of images"),
        ([EXAMPLES[0], "absent.png"], [0, 1], "absent.png"),
        ([EXAMPLES[0], 7], [0, 1], "Image 1"),
        (EXAMPLES[:2], [1.0, np.nan], "Label 1 is nan"),
    ],
)
def test_bad_examples_are_named_and_leave_the_classifier_as_it_was(tiny_run, images, labels, message):
    classifier = FewShotClassifier(tiny_run).fit(EXAMPLES, LABELS)
    with pytest.raises(UserError, match=message):
        classifier.partial_fit(images, labels)
    assert classifier.labels_ == LABELS
