import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

from fewshot_jax import FewShotClassifier
from fewshot_jax.config import Config
from fewshot_jax.data.images import read_pixels
from fewshot_jax.errors import UserError
from fewshot_jax.inference.embedder import Embedder
from fewshot_jax.inference.labels import plain_labels
from fewshot_jax.training import train
from tests.checkpoints import write_tiny_clip
from tests.helpers import pattern, write_tiny_dinov2

LABELS = [30] * 3 + [31] * 1 + [32] * 5
EXAMPLES = [pattern(label, variant) for variant, label in enumerate(LABELS)]
TRUTHS = [30, 31, 32] * 7
QUERIES = [pattern(label, 100 + variant) for variant, label in enumerate(TRUTHS)]
STRANGERS = [pattern(label, 0) for label in range(20)]


@pytest.fixture(params=["compare", "dinov2"])
def classifier(request, tiny_run, tiny_dinov2):
    return FewShotClassifier(tiny_run) if request.param == "compare" else FewShotClassifier(tiny_dinov2, size=56)


@pytest.fixture
def fitted(tiny_dinov2):
    return FewShotClassifier(tiny_dinov2, size=56).fit(EXAMPLES, LABELS)


@pytest.fixture
def files(tmp_path):
    for number, image in enumerate(EXAMPLES):
        Image.fromarray(image).save(tmp_path / f"{number}.png")
    return [tmp_path / f"{number}.png" for number in range(len(EXAMPLES))]


@pytest.fixture
def embedded_examples(monkeypatch):
    images, identified = [], Embedder.identified
    monkeypatch.setattr(Embedder, "identified", lambda *call: images.extend(call[1]) or identified(*call))
    return images


def known(classifier, images):
    return np.array([each.known for each in classifier.classify(images)])


def assert_same_answers(one, other, tolerance=1e-4):
    np.testing.assert_allclose(one.predict_proba(QUERIES), other.predict_proba(QUERIES), atol=tolerance)
    np.testing.assert_array_equal(known(one, QUERIES + STRANGERS), known(other, QUERIES + STRANGERS))


def test_it_classifies_by_scikit_learns_conventions(classifier):
    with pytest.raises(NotFittedError):
        classifier.predict(QUERIES)
    probabilities = classifier.fit(EXAMPLES, LABELS).predict_proba(QUERIES)
    assert classifier.classes_.tolist() == [30, 31, 32] and probabilities.shape == (21, 3)
    np.testing.assert_allclose(probabilities.sum(1), 1, rtol=1e-5)
    assert classifier.transform(QUERIES).shape[0] == 21 and classifier.predict([]).shape == (0,)


def test_the_score_is_the_weighted_share_of_right_labels(fitted):
    assert fitted.predict(EXAMPLES).tolist() == LABELS
    assert fitted.score(EXAMPLES[2:6], [30, 30, 32, 31]) == 0.5
    assert fitted.score(EXAMPLES[2:4], [30, 30], sample_weight=[3, 1]) == 0.75


def test_it_tells_classes_apart_under_cross_validation(tiny_dinov2):
    assert cross_val_score(FewShotClassifier(tiny_dinov2, size=56), QUERIES, TRUTHS, cv=2).mean() > 0.8


def test_the_prototype_head_is_the_nearest_mean_of_what_transform_gives(fitted):
    examples, queries = (
        each / np.linalg.norm(each, axis=1)[:, None] for each in map(fitted.transform, (EXAMPLES, QUERIES))
    )
    means = np.stack([examples[np.equal(LABELS, label)].mean(0) for label in (30, 31, 32)])
    logits = 25 * queries @ (means / np.linalg.norm(means, axis=1)[:, None]).T
    threshold = np.sort(logits.max(1))[9:11].mean()
    np.testing.assert_array_equal(known(fitted.set_params(threshold=threshold), QUERIES), logits.max(1) > threshold)
    np.testing.assert_allclose(
        fitted.set_params(head="prototype").predict_proba(QUERIES), jax.nn.softmax(logits), atol=1e-4
    )
    np.testing.assert_array_equal(known(fitted, QUERIES), logits.max(1) > threshold)


def test_paths_pil_images_and_arrays_agree(fitted, files):
    forms = [EXAMPLES[0], EXAMPLES[0] / 255, Image.fromarray(EXAMPLES[0]), files[0], str(files[0])]
    assert np.ptp([each.familiarity for each in fitted.classify(forms)]) < 1e-5


def test_a_score_is_the_same_alone_and_in_any_batch_and_nothing_recompiles(classifier, caplog):
    together = classifier.fit(EXAMPLES, LABELS).predict_proba(QUERIES * 2)
    with jax.log_compiles():
        for count in (1, 3, 17):
            np.testing.assert_allclose(classifier.predict_proba(QUERIES[-count:]), together[-count:], atol=1e-6)
    assert "Compiling" not in caplog.text


def test_adding_examples_and_classes_embeds_only_the_new_ones(classifier, embedded_examples):
    classifier.fit(EXAMPLES[6:], LABELS[6:]).partial_fit(EXAMPLES[:6], LABELS[:6])
    assert len(embedded_examples) == 9
    assert_same_answers(classifier, clone(classifier).fit(EXAMPLES, LABELS))


def test_a_copy_counts_once_and_one_image_under_two_labels_is_refused(fitted, files):
    again = clone(fitted).fit([*EXAMPLES, files[0]], [*LABELS, 30]).partial_fit([EXAMPLES[3]] * 9, [31] * 9)
    assert again.labels_ == LABELS
    with pytest.raises(UserError, match=r"Example 0 \('30'\) and .*0.png \('31'\)"):
        fitted.partial_fit(files[:1], [31])
    with pytest.raises(UserError, match=r"0.png \('30'\) and Image 1 \('31'\)"):
        fitted.fit([files[0], EXAMPLES[0]], [30, 31])


def test_classes_may_be_announced_ahead_of_their_examples(fitted):
    growing = clone(fitted).partial_fit(EXAMPLES[:4], LABELS[:4], classes=np.array([30, 31, 32]))
    assert growing.classes_.tolist() == [30, 31, 32] and growing.waiting_classes_ == [32]
    assert not growing.predict_proba(QUERIES)[:, 2].any()
    assert_same_answers(growing.partial_fit(EXAMPLES[4:], LABELS[4:]), fitted)
    with pytest.raises(UserError, match="'cat' has no example"):
        fitted.fit(EXAMPLES, LABELS, classes=["cat"])


def test_removing_and_relabelling_equal_a_fit_without_the_mistakes_and_embed_nothing(fitted, files, embedded_examples):
    labels = [30, 32, 30, "typo", 32, 32, 32, 32, 32, 32, 30, 9]
    edited = clone(fitted).fit([*files, *STRANGERS[:3]], labels)
    files[1].unlink()
    edited.relabel({files[1]: 30}, {"typo": 31}).remove([9, STRANGERS[1]], classes=[9])
    assert edited.labels_ == LABELS and len(embedded_examples) == 12
    assert_same_answers(edited, fitted)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda it: it.remove([9]), "no example 9"),
        (lambda it: it.remove(["absent.png"]), "absent.png is not one of"),
        (lambda it: it.remove(classes=[30, 31, 32]), "at least one example"),
        (lambda it: it.relabel(classes={7: 30}), "no class 7"),
        (lambda it: it.partial_fit(EXAMPLES, LABELS[1:]), "9 images and 8 labels"),
        (lambda it: it.fit([], []), "at least one"),
        (lambda it: it.partial_fit("photo.jpg", ["a"]), "list"),
        (lambda it: it.partial_fit(QUERIES[:2], "ab"), "list of labels"),
        (lambda it: it.partial_fit([QUERIES[0], "absent.png"], [0, 1]), "absent.png"),
        (lambda it: it.partial_fit([QUERIES[0], 7], [0, 1]), "Image 1"),
        (lambda it: it.partial_fit(QUERIES[:2], [1.0, np.nan]), "Label 1 is nan"),
        (lambda it: it.partial_fit(QUERIES[:2], np.eye(2)), "Label 0 is"),
    ],
)
def test_a_bad_change_is_named_and_leaves_the_classifier_as_it_was(fitted, change, message):
    with pytest.raises(UserError, match=message):
        change(fitted)
    assert fitted.labels_ == LABELS


@pytest.mark.parametrize(
    "form", [list, np.array, jnp.array, lambda y: list(jnp.array(y)), np.vstack, lambda y: [[each] for each in y], iter]
)
def test_labels_in_any_form_are_the_same_labels(form):
    labels = plain_labels(form(LABELS))
    assert labels == LABELS and set(map(type, labels)) == {int}


def test_labels_may_be_a_pandas_column():
    pandas = pytest.importorskip("pandas")
    table = pandas.DataFrame({"label": ["b", "a", "b"]}, index=[2, 0, 1])
    for column in (table, table["label"], table["label"].astype("category")):
        assert plain_labels(column) == ["b", "a", "b"]
    with pytest.raises(UserError, match="Label 1 is <NA>"):
        plain_labels(pandas.Series(["a", None], dtype="string"))


@pytest.mark.parametrize("names", [("a", 1, None), (("x", 1), ("x", 2), ("é", 0)), (0.5, 1.5, 2.5)])
def test_any_labels_survive_saving(classifier, tmp_path, names):
    classifier.fit(EXAMPLES, [names[label - 30] for label in LABELS]).save(tmp_path / "saved")
    loaded = FewShotClassifier.load(tmp_path / "saved")
    before, after = classifier.classify(QUERIES), loaded.classify(QUERIES)
    assert [(*each[:3], each.familiarity) for each in after] == [(*each[:3], each.familiarity) for each in before]
    assert {each.label for each in after} <= set(loaded.classes_.tolist()) == set(names)
    assert loaded.digests_ == classifier.digests_


def test_a_classifier_of_format_3_gives_the_answers_that_it_gave(tiny_dinov2):
    folder = Path(__file__).parent / "stored" / "format3"
    expected = json.loads((folder / "auto_classifier.json").read_text())
    answers = FewShotClassifier.load(folder / "auto_classifier.safetensors", tiny_dinov2).classify(
        QUERIES[:3] + STRANGERS[:3]
    )
    assert [each.label for each in answers] == expected["labels"]
    np.testing.assert_allclose([(each.score, each.familiarity) for each in answers], expected["figures"], atol=1e-3)


def test_a_fitted_classifier_can_be_pickled(classifier):
    assert_same_answers(pickle.loads(pickle.dumps(classifier.fit(EXAMPLES, LABELS))), classifier)


@pytest.mark.parametrize("change", [{"threshold": np.float32(1e9)}, {"threshold": "30%"}, {"head": "prototype"}])
def test_a_parameter_set_after_fitting_acts_at_once_and_is_saved(fitted, change, tmp_path):
    before = [each.familiarity for each in fitted.classify(QUERIES)]
    fitted.set_params(**change).save(tmp_path / "saved")
    loaded = FewShotClassifier.load(tmp_path / "saved")
    assert change.items() <= loaded.get_params().items()
    assert not np.allclose([each.familiarity for each in loaded.classify(QUERIES)], before)
    assert_same_answers(loaded, clone(fitted).fit(EXAMPLES, LABELS))


def test_a_head_that_needs_more_features_reads_the_files_again_or_says_that_it_cannot(fitted, files):
    plain = clone(fitted).set_params(head="prototype")
    assert_same_answers(clone(plain).fit(files, LABELS).set_params(head="auto"), fitted)
    with pytest.raises(UserError, match="Fit it again"):
        plain.fit(EXAMPLES, LABELS).set_params(head="auto").predict(QUERIES)


def test_a_saved_classifier_keeps_the_shortcuts_that_it_was_fitted_with(fitted, tmp_path):
    other = clone(fitted).set_params(precision="int8", patch_share=1).fit(EXAMPLES, LABELS)
    other.save(tmp_path / "saved")
    features = FewShotClassifier.load(tmp_path / "saved").transform(QUERIES)
    np.testing.assert_array_equal(features, other.transform(QUERIES))
    assert not np.allclose(features, fitted.transform(QUERIES), atol=0.01)
    with pytest.raises(NotFittedError, match="has changed"):
        other.set_params(patch_share=0.5).predict(QUERIES)


def test_another_model_or_size_needs_another_fit(fitted, tmp_path):
    with pytest.raises(NotFittedError, match="has changed"):
        fitted.set_params(size=28).save(tmp_path / "saved")
    assert not (tmp_path / "saved").exists() and fitted.set_params(size=56).labels_ == LABELS


def test_saving_replaces_neither_a_foreign_file_nor_someone_elses_additions(fitted, tmp_path):
    file = tmp_path / "saved"
    file.write_text("mine")
    with pytest.raises(UserError, match="overwrite"):
        fitted.save(file)
    fitted.save(file, overwrite=True)
    one, other = FewShotClassifier.load(file), FewShotClassifier.load(file)
    one.partial_fit(STRANGERS[:1], [30]).save(file)
    one.save(file)
    with pytest.raises(UserError, match="has changed since"):
        other.save(file)
    assert len(FewShotClassifier.load(file).labels_) == 10


def test_moved_weights_are_found_when_told_and_other_weights_are_refused(tiny_dinov2, fitted, tmp_path):
    shutil.copytree(tiny_dinov2, tmp_path / "old")
    FewShotClassifier(tmp_path / "old", size=56).fit(EXAMPLES, LABELS).save(tmp_path / "saved")
    (tmp_path / "old").rename(tmp_path / "new")
    assert_same_answers(FewShotClassifier.load(tmp_path / "saved", model=tmp_path / "new"), fitted)
    (tmp_path / "old").mkdir()
    write_tiny_dinov2(tmp_path / "old", seed=1)
    with pytest.raises(UserError, match="other weights"):
        FewShotClassifier.load(tmp_path / "saved")


@pytest.mark.slow
def test_an_export_gives_the_same_answers_at_any_batch_size_without_this_package(classifier, tmp_path):
    classifier.set_params(precision="float32").fit(EXAMPLES, LABELS).export(tmp_path / "model")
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


@pytest.mark.slow
def test_a_transductive_head_gets_all_queries_at_once_and_cannot_be_exported(fitted, tmp_path):
    together = fitted.set_params(head="bd_cspn").predict_proba(QUERIES * 2)
    np.testing.assert_allclose(together[:21], together[21:], atol=1e-5)
    with pytest.raises(UserError, match="all queries together"):
        fitted.export(tmp_path / "model")


@pytest.mark.slow
def test_a_class_with_only_a_name_can_be_predicted_and_needs_no_text_tower_once_saved(tmp_path):
    folder = write_tiny_clip(tmp_path / "clip")
    classifier = FewShotClassifier(folder).fit([], [], classes=["cat", "dog"])
    cosines = classifier.transform(QUERIES) @ classifier.embedder_.model.network.encoder.embed_names(["cat", "dog"]).T
    logits = 100 * cosines / np.linalg.norm(classifier.transform(QUERIES), axis=1)[:, None]
    np.testing.assert_allclose(classifier.predict_proba(QUERIES), jax.nn.softmax(logits), atol=1e-3)
    classifier.partial_fit(EXAMPLES[:4], ["fox"] * 3 + ["cat"]).save(tmp_path / "saved")
    (folder / "tokenizer.json").unlink()
    loaded = FewShotClassifier.load(tmp_path / "saved")
    assert loaded.classes_.tolist() == ["cat", "dog", "fox"] and not loaded.waiting_classes_
    assert_same_answers(loaded, classifier)


@pytest.mark.slow
def test_training_does_not_change_what_is_known(shapes, tiny_dinov2, fitted, tmp_path):
    settings = {
        "method": "prototype",
        "model": {"encoder": str(tiny_dinov2), "depth": 1, "precision": "bfloat16", "patch_share": 0.625},
        "data": {"source": str(shapes), "size": 56},
    }
    train(
        Config(
            **settings,
            train={"steps": 20, "learning_rate": 0.01, "validation_episodes": 2},
            episode={"ways": 3, "queries": 2},
            eval={"episodes": 4},
        ),
        tmp_path,
    )
    trained, untrained = (
        each.fit(EXAMPLES, LABELS) for each in (FewShotClassifier(tmp_path), fitted.set_params(head="prototype"))
    )
    assert not np.allclose(trained.transform(QUERIES), untrained.transform(QUERIES), atol=0.01)
    trained.save(tmp_path / "saved")
    one, other = (
        [each.familiarity for each in it.classify(QUERIES + STRANGERS)]
        for it in (FewShotClassifier.load(tmp_path / "saved"), untrained)
    )
    np.testing.assert_allclose(one, other, atol=1e-3)


def test_a_threshold_accepts_its_share_of_the_classes_own_images(fitted):
    more = [(pattern(label, 200 + variant), label) for variant, label in enumerate(TRUTHS * 4)]
    fitted.partial_fit(*zip(*more[:54], strict=True))
    own = QUERIES + [image for image, _ in more[54:]]
    assert known(fitted, own).mean() > 0.8 and known(fitted, STRANGERS).mean() < 0.3
    assert 0.25 < known(fitted.set_params(threshold="50%"), own).mean() < 0.75
    assert known(fitted.set_params(threshold="100%"), STRANGERS).all()


@pytest.mark.parametrize("threshold", ["90", "0%", "120%", "high%", np.nan, [1.0]])
def test_a_threshold_that_means_nothing_is_refused_before_any_image_is_read(threshold):
    with pytest.raises(UserError, match="such as '90%'"):
        FewShotClassifier(threshold=threshold).fit(["absent.png"], [0])
